import json
import logging
import re
from types import SimpleNamespace

import pytest
import timm
import torch
import torch.nn.functional as F

import timm_sebow
from timm_sebow.sebow import defaults, recipes, sizes
from timm_sebow.sebow.growth import chain_of
from timm_sebow.sebow.spec import TreeSpec
from timm_sebow.training import loop

MOTHER = "test_resnet.r160_in1k"
TINY = {"width": 8, "epochs": 4, "batch_size": 16, "topology": [[0]]}


class Contrary(torch.nn.Module):
    """Calls every image the first class."""

    def forward(self, images):
        return 30 * F.one_hot(torch.zeros(len(images), dtype=torch.long), 3).float()


def test_a_tree_learns_its_teachers_answers(colours, monkeypatch):
    monkeypatch.setattr(defaults, "DISTILL", 1.0)
    taught = timm_sebow.train(colours, **TINY, teacher=Contrary(), mixup=0.2)
    assert taught.metrics["final"]["per_class_accuracy"] == [1, 0, 0]


def test_a_teacher_may_be_a_saved_tree_of_other_order_and_size_or_a_timm_model(
    colours, fitted, shades, mothers, monkeypatch
):
    monkeypatch.setattr(defaults, "DISTILL", 1.0)
    pairs = [(path, name) for name in ("light red", "dark blue") for path in (shades / "train" / name).iterdir()]
    assert timm_sebow.train(pairs, **TINY, teacher=fitted.folder).metrics["final"]["accuracy_single_path"] == 1
    assert timm_sebow.train(colours, **TINY, teacher=f"{MOTHER}@32").metrics["final"]["accuracy_single_path"] > 0.9
    with pytest.raises(ValueError, match="teacher does not know"):
        timm_sebow.train(colours, teacher=fitted.folder)


def test_a_forest_takes_soft_labels(colours):
    kwargs = {"backbone": "test_resnet", "depth": 2, "num_trees": 2}
    result = timm_sebow.train(colours, model="dndf", model_kwargs=kwargs, epochs=6, mixup=0.2, batch_size=16)
    assert result.metrics["final"]["accuracy_multi_path"] > 0.9


def test_inherited_siblings_keep_their_own_weights_and_start_as_probes(colours, mothers):
    result = timm_sebow.train(colours, mother=MOTHER, inherit=True, img_size=32, epochs=2, lr=1e-9, width=32)
    one, other = (learner.get_parameter("layer4.0.conv1.weight") for learner in result.model.learners[3])
    assert not torch.allclose(one, other, atol=1e-4)
    assert {row["phase"] for row in result.metrics["curves"]} == {"tree"}
    assert result.metrics["probe"]["accuracy"]["validation"] == 1 and "linear probe on the pretrained model" in str(
        result
    )


def test_a_pretrained_model_starts_from_a_probe_that_holds_in_training_too(colours, mothers):
    result = timm_sebow.train(colours, model=MOTHER, model_kwargs={"pretrained": True}, img_size=32, epochs=1, lr=1e-9)
    assert result.metrics["curves"][0]["train_loss"] < 1  # Chance would give 1.3.
    assert result.metrics["final"]["accuracy_single_path"] > 0.9


def test_exits_and_inheritance_combine(mothers, monkeypatch, colours):
    monkeypatch.setattr(sizes, "MIN_IMAGES", 5)
    width = [16, 32, 64, 64]
    budget = TreeSpec(MOTHER, "copied", 3, 32, width=width, topology=[[0]] * 3).paths()[0].macs - 1
    settings = {"mother": MOTHER, "inherit": True, "img_size": 32, "epochs": 1, "search_epochs": 1}
    result = timm_sebow.search(colours, **settings, width=width, learners=[1, 1, 1, 2], max_macs=budget)
    assert result.model.exit_margins() and result.metrics["final"]["macs_single_path"] <= budget


def test_fine_tuning_takes_a_tenth_of_the_rate_and_reports_before_and_after(sebow, colours, mothers, tmp_path):
    first = timm_sebow.train(colours, mother=MOTHER, inherit=True, img_size=32, epochs=1, output=tmp_path / "first")
    printed = sebow("train", "--data", colours, "--init", first.folder, "--epochs", 1, "--output", tmp_path / "second")
    assert "Before fine-tuning" in printed and "before, and is" in printed and "new solvers" not in printed
    rate = json.loads((tmp_path / "second" / "metrics.json").read_text())["recipe"]["lr"]
    assert rate == pytest.approx(first.metrics["recipe"]["lr"] / 10)


@pytest.mark.parametrize("epochs", range(13, 40))
def test_many_images_leave_the_branches_five_epochs(epochs):
    assert epochs - recipes.choose("fast", 10_000, 32, epochs=epochs).chain_epochs == 5


def test_the_chain_has_the_trees_pooling_and_dropout():
    chain = chain_of(timm.create_model("sebow_tree", width=4, global_pool="max", drop_rate=0.3, in_chans=1))
    assert (chain.global_pool.pool_type, chain.drop.p, chain.in_chans) == ("max", 0.3, 1)


def test_the_time_left_covers_the_later_phases(colours, caplog, monkeypatch):
    ticks = iter(range(0, 10**6, 10))
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    with caplog.at_level(logging.INFO, "timm_sebow"):
        timm_sebow.search(colours, width=8, learners=[1, 2], search_epochs=1, epochs=5, lr=1e-5)
    left = dict(re.findall(r"(search 1/1|one path 3/5|tree 5/5) .* (\S+) left", caplog.text))
    assert "00:00" == left["tree 5/5"] < min(left["one path 3/5"], left["search 1/1"])


def test_balancing_draws_a_small_class_as_often_as_a_large_one(make_classes, tmp_path, monkeypatch):
    drawn = []
    step = loop.Stepper.__call__
    monkeypatch.setattr(loop.Stepper, "__call__", lambda self, *call: drawn.append(call[2]) or step(self, *call))
    timm_sebow.train(make_classes(tmp_path, {"a": 100, "b": 3}), **TINY)
    assert torch.cat(drawn).float().mean() == pytest.approx(0.5, abs=0.1)
