import json

import pytest
import timm
import torch
import torch.nn.functional as F
from timm.layers import get_notrace_modules
from torchvision.models.feature_extraction import NodePathTracer

import timm_sebow
from timm_sebow.deployment.graphs import feeds, session, to_onnx
from timm_sebow.mothers.copied import WORK, Copy
from timm_sebow.mothers.readouts import Grid
from timm_sebow.runs import narrowing

MOTHER = "test_resnet.r160_in1k"
QUICK = {"mother": MOTHER, "inherit": True, "img_size": 64, "batch_size": 16, "train_share": 0.3}
SHORT = {"mother": "test_resnet", "learner": "copied", "cuts": ["layer1.0", "layer2.0"], "num_classes": 3, "grid": 3}
pytestmark = pytest.mark.usefixtures("mothers")


@pytest.fixture(autouse=True)
def short_wins(monkeypatch):
    """Exits are never enough, and only the probe with a grid's many features makes no errors."""
    monkeypatch.setattr(narrowing, "_errors", lambda _, probe: torch.full((9,), float(probe.weight.shape[1] < 200)))
    monkeypatch.setattr(narrowing, "AIM", 0.0)
    monkeypatch.setattr("timm_sebow.mothers.copied.MOST_SHRUNK", 0.6)  # This mother's last section is a small one.


def test_a_grids_cells_add_up_to_the_map_and_tell_places_apart():
    x = torch.zeros(1, 2, 6, 9)
    x[0, 0, 0, 0], x[0, 1, 5, 4] = 1, 1
    cells = Grid(3)(x).unflatten(1, (9, 2))
    torch.testing.assert_close(cells.sum(1), x)
    torch.testing.assert_close(cells.sum((3, 4))[0].T, F.one_hot(torch.tensor([0, 7]), 9).float())


@pytest.mark.parametrize(("size", "side"), [(112, 88), (224, 176)])
def test_a_short_resnet_keeps_as_many_pixels_as_half_the_work_allows(size, side):
    short = Copy.resolve("resnet18", size, None, None, None).shortened()
    assert (short.cuts[-1], short.shrink_to, short.channels) == ("layer3.1", side, ()) and 0.45 < short.work() <= WORK


@pytest.mark.parametrize(("mother", "sections"), [("test_vit", None), ("resnet18", 1)])
def test_tokens_and_single_sections_are_not_shortened(mother, sections):
    assert Copy.resolve(mother, 96, sections, None, None).shortened() is None


def test_the_layers_after_the_last_cut_are_no_work():
    assert Copy.resolve("resnet18", 224, None, ["layer3.1"], None).work() == pytest.approx(0.773, abs=1e-3)


def test_a_mother_ends_early_where_that_is_a_gain(colours, tmp_path):
    result = timm_sebow.search(colours, **QUICK, output=tmp_path / "run")
    steps, final = result.metrics["narrowing"], result.metrics["final"]
    assert [step["epochs"] for step in steps] == [0, 0]
    assert final["accuracy_single_path"] == 1 and final["macs_multi_path"] < 0.5 * result.metrics["probe"]["macs"]

    tree, supernet = (
        timm.create_model(f"local-dir:{tmp_path / 'run' / each}", pretrained=True) for each in ("tree", "supernet")
    )
    saved = json.loads((tmp_path / "run" / "tree" / "config.json").read_text())["model_args"]
    assert (saved["format_version"], saved["grid"], len(saved["cuts"])) == (6, 3, 3)
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(supernet.eval()(images), tree.eval().trace(images).solver_output[:, -1])
    assert timm_sebow.explain(tree, next(colours.glob("red/*.png"))).to_dict()["label"] == "red"


@pytest.mark.parametrize("reason", ["no clear gain", "many images", "given sections", "given epochs", "begun whole"])
def test_a_mother_is_not_shortened(reason, colours, monkeypatch, tmp_path):
    given = {"given sections": {"sections": 4}, "given epochs": {"epochs": 1}}.get(reason, {})
    options = QUICK | given | {"output": tmp_path / "run"}
    monkeypatch.setattr(narrowing, "_cut_gradually", lambda *_: 1 / 0)
    if reason == "no clear gain":
        monkeypatch.setattr(narrowing, "_errors", lambda _, probe: torch.eye(9)[0] * (probe.weight.shape[1] < 200))
    if reason == "many images":
        monkeypatch.setattr(narrowing, "MANY_IMAGES", 10)
    if reason == "begun whole":
        with monkeypatch.context() as earlier, pytest.raises(ZeroDivisionError):
            earlier.setattr(Copy, "shortened", lambda _: None)
            timm_sebow.search(colours, **options)
        (tmp_path / "run" / "checkpoints" / "fine-tuned whole.pt").touch()
    with pytest.raises(ZeroDivisionError):
        timm_sebow.search(colours, **options)


@torch.no_grad()
def test_a_tree_with_a_grid_is_scripted_traced_and_exported():
    tree, images = timm.create_model("sebow_tree", **SHORT, img_size=48).eval(), torch.randn(3, 3, 48, 48)
    assert tree.solver_channels == [9 * tree.blueprint.width[-1]] * 2
    traced = NodePathTracer(leaf_modules=get_notrace_modules()).trace(tree)
    for other in (torch.jit.script(tree), torch.fx.GraphModule(tree, traced)):
        torch.testing.assert_close(other(images), tree(images))
    leaf, maps = tree.learners[1][0], tree.learners[0][0](images)
    torch.testing.assert_close(torch.tensor(session(to_onnx(leaf, [maps])).run(None, feeds([maps]))[0]), leaf(maps))


@pytest.mark.parametrize(
    "shape", [{"grid": 0}, {"grid": 9}, {"grid": True}, {"learner": "plain"}, {"mother": "test_vit"}]
)
def test_a_grid_that_cannot_be_is_refused(shape):
    with pytest.raises(ValueError, match="grid"):
        timm.create_model("sebow_tree", **SHORT | {"cuts": None, "img_size": 32} | shape)
