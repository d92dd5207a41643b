import json
import shutil

import pytest
import timm
import torch
from timm.data import resolve_model_data_config

import timm_sebow
from timm_sebow.core.costs import flop_counter, measure
from timm_sebow.core.hierarchy import Hierarchy, sure_node
from timm_sebow.data.pictures import Preprocessing, data_config
from timm_sebow.looks.backbones import Look
from timm_sebow.looks.cascade import route
from timm_sebow.runs.saved.saving import save_model

# Classes 0 and 2 are one group, 1 and 3 another.
PAIRS = Hierarchy((4, 5, 4, 5, 6, 6), ("even", None, None))


@pytest.fixture(scope="module")
def images(fitted, shades):
    return torch.stack(list(map(Preprocessing(data_config(fitted.model)), sorted(shades.glob("test/*/*")))))


def load(fitted, **kwargs):
    return timm.create_model(f"local-dir:{fitted.folder / 'tree'}", pretrained=True, **kwargs).eval()


def test_the_sure_node_is_the_smallest_group_over_the_threshold():
    output = torch.tensor([[0.95, 0.01, 0.03, 0.01], [0.04, 0.5, 0.01, 0.45], [0.4, 0.3, 0.2, 0.1]]).log()
    node, inside = sure_node(output, PAIRS.layout, 0.9)
    assert node.tolist() == [0, 5, 6]
    assert inside.int().tolist() == [[1, 0, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1]]
    assert [PAIRS.title(each, "abcd") for each in (0, 4, 5, 6)] == ["a", "even", "b or d", "all classes"]


def test_a_later_look_divides_the_held_group_anew_and_leaves_the_rest():
    first = torch.tensor([[0.5, 0.01, 0.48, 0.01], [0.97, 0.01, 0.01, 0.01], [0.4, 0.3, 0.2, 0.1]]).log()
    second = torch.tensor([[0.1, 0.5, 0.3, 0.1]] * 3).log()
    output, taken = route([first, second], PAIRS.layout, 0.9, 0.95)
    assert taken.tolist() == [1, 0, 1]
    expected = [[0.98 * 0.25, 0.01, 0.98 * 0.75, 0.01], [0.97, 0.01, 0.01, 0.01], [0.1, 0.5, 0.3, 0.1]]
    torch.testing.assert_close(output.exp(), torch.tensor(expected))


def test_the_looks_shares_are_saved_and_hold_only_at_their_threshold(fitted):
    tree = load(fitted)
    assert tree.shares == fitted.metrics["looks"]["chosen"]["shares"]
    assert load(fitted, threshold=0.5).shares is None and load(fitted, num_classes=2).shares is None
    tree.set_threshold(0.5)
    assert tree.model_args()["traffic"] is None
    with pytest.raises(ValueError, match="share"):
        load(fitted, traffic={"threshold": 0.9, "shares": ["most", 0]})


@torch.no_grad()
def test_a_later_look_runs_only_on_the_images_that_need_it_and_every_form_agrees(fitted, images):
    tree = load(fitted)
    output, taken = tree.route(images)
    assert tree.inference == "single_path" and 0 < taken.sum() < len(images)
    stated = torch.tensor([path.macs for path in measure(tree, images.shape[1:])[1]])[taken].sum()
    with flop_counter() as counter:
        tree(images)
    assert counter.get_total_flops() / 2 == pytest.approx(stated.item())
    forms = [load(fitted, inference="multi_path"), torch.jit.script(tree), torch.jit.trace(tree, images[taken == 0])]
    for form in (*forms, timm_sebow.deploy(fitted.folder, precision="fp32")):
        torch.testing.assert_close(form(images).exp(), output.exp(), atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_dial_runs_from_the_first_look_to_the_last_and_is_saved(fitted, images, tmp_path):
    tree, shares = load(fitted), []
    for threshold in (0, 0.7, 0.95, 1):
        tree.set_threshold(threshold)
        shares.append(tree.route(images)[1].float().mean().item())
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)
    save_model(tree, tmp_path / "tree", None, {}, "")
    assert timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True).threshold == 1
    with pytest.raises(ValueError, match="threshold"):
        tree.set_threshold(1.5)


@torch.no_grad()
def test_each_look_gets_its_own_mothers_normalisation(fitted, images):
    tree = load(fitted)
    own, theirs = resolve_model_data_config(tree), timm.models.get_pretrained_cfg(tree.looks[1].mother)
    assert own["mean"] != theirs.mean or tree.looks[0].mean == theirs.mean
    tree = timm.create_model("sebow_look_tree", looks=["resnet10t@32", "test_vit@32"])
    pixels = torch.rand(2, 3, 32, 32)
    ours, vits = (
        (pixels - torch.tensor(look.mean)[:, None, None]) / torch.tensor(look.std)[:, None, None] for look in tree.looks
    )
    assert not torch.allclose(ours, vits)
    torch.testing.assert_close(tree.shown(1, ours), vits)


@pytest.mark.parametrize("mother", ["test_resnet", "test_vit"])
def test_a_mother_at_two_sizes_is_stored_once(mother):
    once, twice = (
        timm.create_model("sebow_look_tree", looks=[f"{mother}@{size}" for size in sizes]) for sizes in ([64], [32, 64])
    )
    assert {name: each.shape for name, each in once.viewers.state_dict().items()} == {
        name: each.shape for name, each in twice.viewers.state_dict().items()
    }
    assert twice.eval()(torch.randn(1, 3, 64, 64)).shape == (1, 1000)


def test_new_classes_keep_the_mothers_and_drop_what_was_fitted(fitted):
    tree = load(fitted, num_classes=4)
    assert tree.hierarchy == Hierarchy.flat(4) and tree.answer(torch.randn(1, 3, 96, 96)).unknown is None
    torch.testing.assert_close(tree.viewers.state_dict(), fitted.model.viewers.state_dict())


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["looks", 0, "mother"], "local-dir:elsewhere", "not a registered"),
        (["looks", 0, "mother"], "sebow_look_tree", "own models"),
        (["looks", 0, "mother"], "vit_gigantic_patch14_clip_224", "parameters"),
        (["looks", 0, "size"], 10**6, "size"),
        (["looks", 0, "std"], [0, 1, 1], "std"),
        (["looks"], ["test_resnet@32"] * 9, "number of looks"),
        (["threshold"], "high", "threshold"),
        (["hierarchy", "parents", 0], 0, "hierarchy"),
        (["format_version"], 99, "upgrade"),
    ],
)
def test_a_downloaded_config_is_checked(fitted, tmp_path, path, value, message):
    folder = shutil.copytree(fitted.folder / "tree", tmp_path / "tree")
    config = json.loads((folder / "config.json").read_text())
    target = config["model_args"]
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        timm.create_model(f"local-dir:{folder}", pretrained=True)


def test_transformers_pipeline_gives_the_answers_of_predict(fitted, shades):
    from transformers import pipeline

    image = str(shades / "test" / "dark red" / "0.png")
    (best, *_), (ours,) = (
        pipeline("image-classification", str(fitted.folder / "tree"))(image),
        timm_sebow.predict(fitted.folder, image),
    )
    assert (best["label"], best["score"]) == (ours.label, pytest.approx(ours.confidence, abs=0.01))


@torch.no_grad()
def test_a_fitted_tree_runs_under_torchscript_as_it_was_loaded(fitted):
    images = torch.randn(3, *fitted.model.pretrained_cfg["input_size"])
    torch.testing.assert_close(torch.jit.script(fitted.model)(images), fitted.model(images))


def test_looks_at_several_depths_run_under_torchscript_and_leave_the_tree_as_it_is():
    looks = [Look.resolve(look).deepened().to_json() for look in ("test_vit@32", "test_resnet@64", "test_vit@64")]
    tree = timm.create_model("sebow_look_tree", looks=looks, num_classes=4, inference="single_path").eval()
    images = torch.randn(3, 3, 64, 64)
    torch.testing.assert_close(torch.jit.script(tree)(images), tree(images))
    assert tree.backbone_of == [0, 1, 0]
