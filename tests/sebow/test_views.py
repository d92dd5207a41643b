"""What a model sees of an image, and which of its classes: the defaults of `search` and `train`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

import timm_sebow
from timm_sebow.core.symmetry import harmless_views
from timm_sebow.data.augmentation import Augmentation, Request, augment, warp
from timm_sebow.data.pictures import Preprocessing, data_config
from timm_sebow.data.sources import load_data
from timm_sebow.machine import beside
from timm_sebow.runs.inputs import with_validation
from timm_sebow.sebow.planning import plan_train
from timm_sebow.sebow.settings import TrainConfig

TINY = {"width": 8, "epochs": 6, "topology": [[0]], "batch_size": 16, "precision": "fp32"}
PRETRAINED = {"model": "test_resnet.r160_in1k", "model_kwargs": {"pretrained": True}, "img_size": 32, "epochs": 1}


def write_marked(root, size, marks, count=30):
    """Grey noise, in which each class has its mark: a slice of the picture, and a colour."""
    generator = np.random.default_rng(0)
    for name, (place, colour) in marks.items():
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = generator.integers(60, 160, (*size, 3), dtype=np.uint8)
            pixels[place] = (pixels[place] + np.array(colour)).clip(0, 255)
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    """Of 8:1, with a defect at one end that is far outside the centre square."""
    marks = {"good": (np.s_[:0], 0), "bad": (np.s_[:, :32], (120, -60, -60))}
    return write_marked(tmp_path_factory.mktemp("data") / "strips", (28, 224), marks)


def test_a_strip_is_seen_whole_and_timms_transform_sees_the_same(strips):
    result = timm_sebow.train(strips, **TINY, img_size=16, validation_share=0.3)
    assert result.metrics["final"]["accuracy_single_path"] == 1
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(result.model))
    path = strips / "bad" / "0.png"
    torch.testing.assert_close(transform(Image.open(path)), Preprocessing(data_config(result.model))(path))


def planned_view(data, **settings):
    config = TrainConfig(**settings)
    plan = plan_train(config, with_validation(load_data(str(data)), config), 1)
    return plan.config["crop_mode"], plan.config["crop_pct"]


@pytest.mark.parametrize("settings", [{}, PRETRAINED, {"inherit": True, "mother": "test_resnet", "img_size": 32}])
def test_only_the_flag_crops_the_centre(strips, mothers, settings):
    assert planned_view(strips, **settings) == ("squash", 1)
    assert planned_view(strips, **settings, crop="centre")[0] == "center"


def test_a_tree_keeps_its_own_crop_until_it_learns_other_classes(strips, tree):
    assert planned_view(strips, init=tree) == ("squash", 1)
    tree.reset_classifier(2)
    tree.pretrained_cfg["label_names"] = ["bad", "good"]
    assert planned_view(strips, init=tree) == ("center", 1)


def test_a_warp_moves_the_middle_and_keeps_every_corner_in_sight():
    squares = torch.zeros(100, 1, 48, 48)
    squares[..., 22:26, 22:26] = 255
    for rows in (slice(0, 3), slice(-3, None)):
        for columns in (slice(0, 3), slice(-3, None)):
            squares[..., rows, columns] = 255
    warped = warp(squares, Request(torch.arange(100), Augmentation(False, 0, 0.35, True)), [32, 32])
    assert warped[..., ::31, ::31].min() > 200
    assert 0 < (warped[..., 16, 16] > 200).sum() < 50


def test_mirrors_and_turns_give_all_eight_views_and_turns_alone_no_mirror_image():
    images = torch.arange(4).view(1, 1, 2, 2).expand(200, -1, -1, -1)
    for flip, count in ((True, 8), (False, 4)):
        request = Request(torch.arange(200), Augmentation(flip, 0, 1, True, turns=True))
        assert len(augment(images, request, shifted=False).unique(dim=0)) == count


def test_draws_are_copied_to_mps_before_they_are_freed(monkeypatch):
    """There, a non-blocking copy may read a temporary tensor too late."""
    waits = []
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: waits.append(not non_blocking))
    for device in ("mps", "cuda"):
        beside(torch.zeros(1), SimpleNamespace(device=torch.device(device)))
    assert waits == [True, False]


def test_augmentation_follows_the_images_to_their_device():
    request = Request(torch.arange(4), Augmentation(True, 2, 0.5, True, cutout=2, turns=True))
    images = warp(torch.zeros(4, 3, 12, 12, device="meta"), request, [8, 8])
    assert augment(images, request, shifted=True).shape == (4, 3, 8, 8)


@pytest.mark.parametrize(
    ("places", "views"),
    [
        ((np.s_[:, :16], np.s_[:, 16:]), {"mirror": False, "turns": False}),
        ((np.s_[:16], np.s_[16:]), {"mirror": True, "turns": False}),
        ((np.s_[:], np.s_[:0]), {"mirror": True, "turns": True}),
    ],
    ids=["left or right", "top or bottom", "all or none"],
)
def test_pretrained_weights_train_on_the_views_that_keep_the_class(mothers, tmp_path, places, views):
    marks = {name: (place, (120, -60, -60)) for name, place in zip("ab", places, strict=True)}
    result = timm_sebow.train(write_marked(tmp_path, (32, 32), marks, count=20), **PRETRAINED)
    assert result.metrics["views"] == views


@pytest.mark.parametrize(("places", "mirror"), [((np.s_[:, :8], np.s_[:, 8:]), False), ((np.s_[:8], np.s_[8:]), True)])
def test_from_scratch_images_are_mirrored_only_if_that_keeps_their_class(tmp_path, places, mirror):
    marks = {name: (place, (120, -60, -60)) for name, place in zip("ab", places, strict=True)}
    result = timm_sebow.train(write_marked(tmp_path, (16, 16), marks, count=20), **TINY | {"epochs": 1})
    assert result.metrics["views"] == {"mirror": mirror, "turns": False}


def test_the_flag_decides_on_mirrors_and_a_rerun_may_repeat_it(sebow, colours, mothers, tmp_path):
    command = ["train", "--data", colours, "--model", "test_resnet", "--model-kwargs", "pretrained=True"]
    command += ["--img-size", 32, "--epochs", 1, "--flip", "no", "--output", tmp_path]
    assert "--flip no" in sebow(*command)
    assert "views" not in json.loads((tmp_path / "metrics.json").read_text())
    assert "finished already" in sebow(*command)


def test_rare_classes_are_learned_by_default():
    digits = load_digits()
    pictures = [Image.fromarray((15 * pixels).astype(np.uint8)) for pixels in digits.images]
    train = []
    test = []
    for label, count in enumerate((120, 120, 6, 6)):
        pairs = [(pictures[row], str(label)) for row in np.flatnonzero(digits.target == label)]
        train += pairs[:count]
        test += pairs[-30:]
    result = timm_sebow.train(train, **TINY | {"width": 16, "epochs": 4}, flip=False)
    assert timm_sebow.evaluate(result.model, test)["balanced_accuracy"] > 0.75


def test_a_weak_probe_still_finds_mirrors_harmful():
    labels = torch.arange(1200) % 20
    signal = 0.9 * torch.nn.functional.one_hot(labels).float()
    noise = torch.randn(1200, 20)
    features = {"plain": signal + noise, "mirrored": signal.roll(1, 1) + noise, "turned": signal + noise}
    assert harmless_views(features, labels, None, 20) == (False, True)
