"""When a tree says "unknown": for blank frames, and never from statistics that its weights have left behind."""

from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from timm.models._hub import save_for_hf
from timm.utils import ModelEmaV3

import timm_sebow
from timm_sebow.core.memory import contrast
from timm_sebow.core.novelty import remember_contrast
from timm_sebow.core.solver import Solver
from timm_sebow.data.pictures import Preprocessing, data_config


@pytest.fixture(scope="module")
def trained(shades, tmp_path_factory):
    settings = {"width": 8, "epochs": 2, "img_size": 16, "topology": [[0], [0, 0]], "validation_share": 0.25}
    return timm_sebow.train(shades, output=tmp_path_factory.mktemp("trained"), **settings)


@pytest.fixture(params=["trained", "fitted"])
def model(request):
    return deepcopy(request.getfixturevalue(request.param).model)


@pytest.fixture
def photos(shades):
    return sorted(shades.glob("test/*/*"))


def unknown(model, images, **settings):
    return [prediction.unknown for prediction in timm_sebow.predict(model, images, **settings)]


def take_a_step(model, photos):
    images = torch.stack([Preprocessing(data_config(model))(photo) for photo in photos[::6]])
    F.cross_entropy(model(images), torch.arange(6)).backward()
    torch.optim.SGD(model.parameters(), 0.01).step()


def walls():
    """In the colours of the classes, so that only their blankness tells them apart. One is lit from the side."""
    plain = [Image.new("RGB", (48, 40), colour) for colour in [(220, 40, 40), (40, 200, 40), (40, 40, 220)]]
    shaded = np.linspace(0.8, 1, 48)[None, :, None] * np.full((40, 1, 3), (220, 40, 40))
    return [*plain, np.uint8(shaded.round())]


def test_changed_weights_give_none_wherever_the_model_goes(model, photos, tmp_path):
    average = ModelEmaV3(model, decay=0.5)
    take_a_step(model, photos)  # In eval mode, as with frozen BatchNorm.
    average.update(model)
    save_for_hf(model, tmp_path / "tuned", safe_serialization=True)
    for stale in (model, average.module, timm_sebow.deploy(model, precision="fp32"), tmp_path / "tuned"):
        assert unknown(stale, photos[:2]) == [None, None]
    assert unknown(model, photos[:1], inference="multi_path") == [None]
    assert timm_sebow.explain(model, photos[0]).unknown is None
    assert model.first_stage().run(torch.randn(2, *data_config(model)["input_size"])).answer.unknown is None  # Exports


def test_new_batch_statistics_alone_are_a_change(model, photos):
    with torch.no_grad():
        model.train()(torch.randn(4, *data_config(model)["input_size"]))
    assert unknown(model.eval(), photos[:1]) == [None]


def test_weights_of_earlier_releases_go_stale_too(photos):
    tree = timm.create_model("sebow_a_vgg13", pretrained=True).eval()
    assert None not in unknown(tree, photos[:1])
    take_a_step(tree, photos)
    assert unknown(tree, photos[:1]) == [None]


@pytest.mark.parametrize("name", timm.list_pretrained("sebow_[a-c]*"))
def test_a_pretrained_tree_calls_noisy_walls_unknown(name):
    generator = np.random.default_rng(0)
    colours = generator.integers(20, 236, size=(20, 1, 1, 3))
    assert all(unknown(name, np.uint8(colours + generator.normal(0, 4, (20, 128, 128, 3)).clip(-19, 19))))


def test_rounding_folding_and_restoring_are_no_change(model, photos):
    expected = unknown(model, photos)
    assert None not in expected
    assert unknown(timm_sebow.deploy(model, precision="fp32"), photos) == expected
    assert None not in unknown(deepcopy(model).to(torch.bfloat16, memory_format=torch.channels_last).float(), photos)
    checkpoint = deepcopy(model.state_dict())
    take_a_step(model, photos)
    model.load_state_dict(checkpoint)
    assert unknown(model, photos) == expected


def test_calibrating_again_restores_unknown_and_changes_no_answer(model, shades, photos, tmp_path):
    take_a_step(model, photos)
    before = timm_sebow.predict(model, photos)
    timm_sebow.calibrate(model.train(), shades, validation_share=0.3)
    assert model.training
    save_for_hf(model, tmp_path / "again", safe_serialization=True)
    after = timm_sebow.predict(tmp_path / "again", photos)
    assert [answer.confidence for answer in after] == pytest.approx([answer.confidence for answer in before], abs=1e-4)
    assert sum(answer.unknown for answer in after) < len(photos) / 4
    assert all(unknown(tmp_path / "again", walls()))


def test_calibrate_refuses_what_it_cannot_do(trained, make_classes, tmp_path):
    with pytest.raises(ValueError, match="loaded tree"):
        timm_sebow.calibrate(trained.folder, tmp_path)
    with pytest.raises(ValueError, match="every class"):
        timm_sebow.calibrate(trained.model, make_classes(tmp_path / "two", {"light red": 20, "light green": 20}))


def test_blank_frames_are_unknown_even_if_their_features_are_ordinary(model, photos):
    for solver in model.solver_list():
        solver.cutoffs.fill_(-2)
    for inference in ("single_path", "multi_path"):
        assert unknown(model, [*walls(), *photos], inference=inference) == [True] * 4 + [False] * len(photos)
    assert not any(unknown(model, walls(), keep_known=1))


def test_an_exported_tree_calls_blank_frames_unknown(trained, photos, tmp_path):
    tree = deepcopy(trained.model)
    for solver in tree.solver_list():
        solver.cutoffs.fill_(-2)
    timm_sebow.export(tree, tmp_path / "fresh.onnx", routes=True)
    assert unknown(tmp_path / "fresh.onnx", [*walls(), *photos]) == [True] * 4 + [False] * len(photos)


def test_plain_images_are_not_blank_where_a_class_is_plain():
    solver = Solver(4, 2)
    water = contrast(0.01 * torch.randn(20, 3, 64, 64))
    land = contrast(torch.randn(180, 3, 64, 64))
    remember_contrast([solver], land)
    assert water.max() < solver.least_contrast < land.min()
    remember_contrast([solver], torch.cat([water, land]))
    assert 0 < solver.least_contrast < water.min()
