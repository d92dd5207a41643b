import json
import logging
from dataclasses import replace

import pytest
import timm
import torch
from safetensors.torch import load_file

import timm_sebow
from timm_sebow.models.spec import TreeSpec
from timm_sebow.mothers import inherit, pretrained_mother
from timm_sebow.mothers.copied import Copy, shrink
from timm_sebow.mothers.inheritance import hand_back
from timm_sebow.runs import narrowing
from timm_sebow.training import recipes
from timm_sebow.training.loop import Trainer
from timm_sebow.training.losses import unlikeness
from timm_sebow.training.tasks import TreeTask

MOTHER, TRANSFORMER = "test_resnet.r160_in1k", "test_vit.r160_in1k"
QUICK = {"mother": MOTHER, "inherit": True, "img_size": 32, "batch_size": 16}
pytestmark = pytest.mark.usefixtures("mothers")


@pytest.fixture
def every_step(monkeypatch):
    """Exits alone are never enough, and the narrowed features always are."""
    monkeypatch.setattr(narrowing, "AIM", 0.0)
    monkeypatch.setattr(narrowing, "MORE_POINTS", 1.0)


def is_its_mothers(tree):
    mothers = pretrained_mother(MOTHER, 32).state_dict()
    return all(torch.equal(mothers[k], v) for (each,) in tree.learners for k, v in each.state_dict().items())


def test_a_mother_that_cannot_be_narrowed_stays_whole_and_untrained(every_step, shades, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(narrowing, "MORE_POINTS", -1.0)
    with caplog.at_level(logging.INFO, "timm_sebow"):
        result = timm_sebow.search(shades, **QUICK, output=tmp_path / "run")
    assert is_its_mothers(result.model) and "too much to win back" in caplog.text and "give --epochs" in caplog.text
    assert result.metrics["curves"] == [] and [step["work"] for step in result.metrics["narrowing"]] == [1]
    assert result.metrics["final"]["accuracy_multi_path"] == result.metrics["probe"]["accuracy"]["test"]
    assert "Only its solvers were fitted" in (tmp_path / "run" / "tree" / "README.md").read_text()

    supernet = timm.create_model(f"local-dir:{tmp_path / 'run' / 'supernet'}", pretrained=True).eval()
    images = torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(supernet(images), result.model.trace(images).solver_output[:, -1])
    assert result.metrics["selection"]["topology"] == result.model.topology.parents


def test_it_is_not_narrowed_where_exits_are_enough(colours, monkeypatch):
    monkeypatch.setattr(narrowing, "AIM", 0.9)
    result = timm_sebow.search(colours, **QUICK, baseline=True)
    final, probe = result.metrics["final"], result.metrics["probe"]
    assert is_its_mothers(result.model) and final["accuracy_single_path"] == 1
    assert result.metrics["baseline"]["final"]["macs_single_path"] <= final["macs_single_path"] <= 0.9 * probe["macs"]


def test_steps_that_hold_are_kept_and_a_stopped_run_ends_the_same(every_step, colours, monkeypatch, tmp_path):
    trained = narrowing._trained
    monkeypatch.setattr(narrowing, "_trained", lambda *step: trained(*step[:-1], []))  # With no rival, each holds.
    whole = timm_sebow.search(colours, **QUICK, epochs=1, output=tmp_path / "whole")
    works = [step["work"] for step in whole.metrics["narrowing"] if step["kept"]]
    assert 1 == works[0] == works[1] > 0.6 >= works[2] > 0.49 >= works[3] == whole.model.blueprint.copy.work()
    assert "for 3 epoch(s)" in (tmp_path / "whole" / "tree" / "README.md").read_text()
    fit = Trainer.fit
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "fit", lambda self, phase, *args: 1 / 0 if "49" in phase else fit(self, phase, *args))
        timm_sebow.search(colours, **QUICK, epochs=1, output=tmp_path / "parts")
    timm_sebow.search(colours, **QUICK, epochs=1, output=tmp_path / "parts")
    weights = (load_file(tmp_path / name / "tree" / "model.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize(("many", "kept"), [(10_000, [True, False]), (10, [True, False, False])])
def test_harmful_training_is_dropped_and_with_few_images_ends_the_search(every_step, colours, monkeypatch, many, kept):
    monkeypatch.setattr(narrowing, "MANY_IMAGES", many)
    fit = Trainer.fit

    def harm(trainer, phase, model, recipe):
        curve = fit(trainer, phase, model, recipe)
        for solver in model.solvers.values():
            solver.weight.data.zero_()
        return curve

    monkeypatch.setattr(Trainer, "fit", harm)
    result = timm_sebow.search(colours, **QUICK, epochs=1)
    assert [step["kept"] for step in result.metrics["narrowing"]] == kept
    assert is_its_mothers(result.model) and result.metrics["final"]["accuracy_single_path"] == 1


@pytest.mark.parametrize(("points", "least", "most"), [(-1.0, 1, 1), (1.0, 0.3, 0.49)])
def test_a_tree_with_branches_is_narrowed_only_if_it_can_recover(colours, monkeypatch, points, least, most):
    monkeypatch.setattr(narrowing, "MORE_POINTS", points)
    tree = timm_sebow.train(colours, **QUICK, epochs=1).model
    assert least <= tree.blueprint.copy.work() <= most and len(tree.solvers) == 2


def test_a_mother_that_was_fine_tuned_first_is_not_called_untrained(sebow, colours, monkeypatch, tmp_path):
    monkeypatch.setattr(narrowing, "AIM", 2.0)
    flags = ["--mother", MOTHER, "--inherit", "--distill", "--img-size", 32, "--sections", 1]
    printed = sebow("search", "--data", colours, *flags, "--output", tmp_path / "run")
    assert "teacher 8/8" in printed and "stay as they are" not in printed
    assert "for 8 epoch(s)" in (tmp_path / "run" / "tree" / "README.md").read_text()


def test_a_given_width_is_forced(colours, monkeypatch):
    monkeypatch.setattr(narrowing, "MORE_POINTS", -1.0)
    result = timm_sebow.search(colours, **QUICK, width=[16, 24, 24, 48], epochs=1, learners=[1, 1, 1, 2])
    assert result.model.blueprint.width == (16, 24, 24, 48) and "narrowing" not in result.metrics


@torch.no_grad()
@pytest.mark.parametrize("name", [MOTHER, "test_efficientnet.r160_in1k"])
def test_a_mother_that_a_chain_is_handed_back_to_computes_what_the_chain_does(name):
    mother, channels = pretrained_mother(name, 64), Copy.resolve(name, 64, 3, None, None).narrowed().channels
    chain = TreeSpec(name, "copied", 3, 64, topology=[[0], [0]], channels=dict(channels)).create().eval()
    kept = inherit(chain, mother)
    for weight in chain.learners.parameters():
        weight.add_(0.05 * torch.randn_like(weight))
    again, images = (
        TreeSpec(name, "copied", 3, 64, topology=[[0], [0]], channels={}).create(),
        torch.randn(4, 3, 64, 64),
    )
    inherit(again, hand_back(chain, mother, kept))
    ours, theirs = (each.eval().trace(images).pooled[0] for each in (chain, again))
    assert torch.cdist(ours.T, theirs.T, p=torch.inf).amin(1).max() < 1e-4


def test_features_are_compared_whatever_their_scale_and_even_for_one_image():
    ours, theirs = torch.randn(2, 4000, 6)
    assert unlikeness([theirs], [theirs]) == 0
    assert unlikeness([50 * ours], [50 * theirs]) == pytest.approx(2, abs=0.1)
    assert unlikeness([1.1 * theirs[:1]], [theirs[:1]]) == pytest.approx(1, abs=0.01)


def test_a_teachers_features_are_taught():
    pupil, teacher = (
        TreeTask(timm.create_model("sebow_tree", width=4, topology=[[0]], num_classes=3)) for _ in range(2)
    )
    images, labels, recipe = torch.randn(4, 3, 8, 8), torch.arange(4) % 3, recipes.choose("fast", 100, 8)
    ours, theirs = pupil(images), teacher(images)
    without, added = (pupil.loss(ours, labels, replace(recipe, features=each), theirs, None) for each in (0, 2))
    torch.testing.assert_close(added - without, 2 * unlikeness(ours.pooled, theirs.pooled))


def test_a_transformers_leaf_reads_the_class_token(colours, monkeypatch, tmp_path):
    monkeypatch.setattr(narrowing, "MORE_POINTS", -1.0)
    tree = timm_sebow.search(colours, **QUICK | {"mother": TRANSFORMER, "img_size": 96}, output=tmp_path / "run").model
    images = torch.randn(2, 3, 96, 96)
    tokens = pretrained_mother(TRANSFORMER, 96).forward_features(images)
    torch.testing.assert_close(tree.trace(images).pooled[-1], torch.cat([tokens.mean(1), tokens[:, 0]], 1))
    assert json.loads((tmp_path / "run" / "tree" / "config.json").read_text())["model_args"]["format_version"] == 4
    for solver in tree.solvers.values():
        solver.margin = 1000.0 if solver.margin >= 0 else solver.margin
    torch.testing.assert_close(torch.jit.script(tree)(images), tree(images))
    assert timm_sebow.explain(tree, next(colours.glob("red/*.png"))).to_dict()["label"] == "red"


@pytest.mark.parametrize("shape", [{"mother": "vgg13"}, {"mother": "test_resnet", "learner": "copied"}])
def test_a_mother_without_a_class_token_is_refused_one(shape):
    with pytest.raises(ValueError, match="class_token"):
        timm.create_model("sebow_tree", **shape, class_token=True)


@pytest.mark.parametrize(
    ("mother", "size", "side"),
    [
        ("resnet18", 112, 96),
        ("resnet18", 224, 192),
        ("resnet18", 64, None),
        ("test_vit", 112, 96),
        ("mixer_s32_224", 224, None),
    ],
)
def test_an_image_shrinks_to_a_multiple_of_the_stride_or_not_at_all(mother, size, side):
    whole = Copy.resolve(mother, size, None, None, None)
    cut = whole.shrunk().narrowed(work=0.6, inner=True)
    assert cut.shrink_to == side and cut.width() == whole.width() and 0.5 < cut.work() <= 0.6


@pytest.mark.parametrize("mother", [MOTHER, TRANSFORMER])
def test_a_shrunk_tree_takes_the_size_that_was_asked_for(every_step, mother, colours, monkeypatch, tmp_path):
    trained = narrowing._trained
    monkeypatch.setattr(narrowing, "_trained", lambda *step: trained(*step[:-1], []))
    monkeypatch.setattr(narrowing, "STEPS", (0.5,))
    options = QUICK | {"mother": mother, "img_size": 112, "train_share": 0.3, "sections": 3}
    result = timm_sebow.search(colours, **options, epochs=1, output=tmp_path / "run")
    tree, supernet = (
        timm.create_model(f"local-dir:{tmp_path / 'run' / each}", pretrained=True) for each in ("tree", "supernet")
    )
    assert (tree.model_args()["shrink_to"], tree.model_args()["format_version"]) == (96, 5)
    assert tuple(tree.pretrained_cfg["input_size"]) == (3, 112, 112)
    assert result.metrics["final"]["macs_multi_path"] < 0.55 * result.metrics["probe"]["macs"]
    images = torch.randn(2, 3, 112, 112)
    torch.testing.assert_close(supernet.eval()(images), tree.eval().trace(images).solver_output[:, -1])
    torch.testing.assert_close(torch.jit.script(tree)(images), tree(images))
    assert timm_sebow.explain(tree, next(colours.glob("red/*.png"))).to_dict()["label"] in result.metrics["class_names"]


@torch.no_grad()
@pytest.mark.parametrize("name", [MOTHER, TRANSFORMER])
def test_a_shrunk_tree_inherits_what_its_mother_makes_of_the_smaller_image(name):
    shape = {"mother": name, "img_size": 112, "shrink_to": 96, "topology": [[0]], "channels": {}}
    tree, images = timm.create_model("sebow_tree", **shape, inherit=True).eval(), torch.randn(2, 3, 112, 112)
    assert name == TRANSFORMER or tree.pretrained_cfg["pool_size"] == tree.forward_features(images).shape[2:]
    theirs = pretrained_mother(name, 96).forward_features(shrink(images, 96))
    torch.testing.assert_close(tree.trace(images).pooled[0], theirs.mean((2, 3) if name == MOTHER else 1))


@pytest.mark.parametrize(
    "shape", [{"shrink_to": 32}, {"learner": "copied", "shrink_to": 65}, {"learner": "copied", "shrink_to": "32"}]
)
def test_a_size_that_cannot_be_shrunk_to_is_refused(shape):
    with pytest.raises(ValueError, match="shrink_to"):
        timm.create_model("sebow_tree", mother="test_resnet", img_size=64, **shape)
