import json
from dataclasses import replace

import pytest
import timm
import torch
from safetensors.torch import load_file

from timm_sebow.core.topology import Topology
from timm_sebow.sebow.budget import _paths, costliest_tree, equal_chain, spend
from timm_sebow.sebow.spec import TreeSpec
from timm_sebow.sebow.summary import TrainingSummary

# At this rate no sender learns to drop a leaf, so the tree branches.
BRANCHING = ["--epochs", 2, "--search-epochs", 1, "--batch-size", 16, "--lr", 1e-5, "--precision", "fp32"]


def paths(spec):
    return [cost.macs for cost in spec.paths()]


def tree(mother, learner="plain", **more):
    return TreeSpec(mother, learner, num_classes=10, img_size=32, **more)


@pytest.mark.parametrize(
    ("model", "budget"),
    [
        (tree("vgg13", sender="conv"), 40_000_000),
        (tree("resnet10t", sender="pooled"), 50_000_000),
        (tree("resnet10t", "copied"), 7_000_000),
    ],
)
def test_the_costliest_path_spends_the_budget_and_no_more(model, budget):
    width, exit_budget = spend(model, costliest_tree([1, 2, 2, 2]), budget, given=False, exits=False)
    assert exit_budget is None and width[0] < width[2] and all(filters % 8 == 0 for filters in width)
    assert 0.9 * budget < max(paths(replace(model, width=width, topology=[[0, 0]] * 3))) <= budget


def test_the_chain_gets_what_the_senders_cost():
    model = tree("vgg13", width=[96] * 4, cuts=[f"features.{index}" for index in (4, 9, 14, 19)])
    macs = max(paths(replace(model, topology=[[0, 0], [0, 1], [0, 0, 1]])))
    assert 0.99 * macs < paths(equal_chain(model, macs))[0] <= macs


def test_a_search_keeps_its_budget_and_reports_its_baseline(sebow, colours, tmp_path):
    printed = sebow("search", *BRANCHING, "--data", colours, "--max-macs", "3M", "--baseline", "--output", tmp_path)
    record = json.loads((tmp_path / "metrics.json").read_text())
    final = record["final"]
    baseline = record["baseline"]["final"]
    assert 2.7e6 < final["macs_single_path"] <= 3e6 < final["macs_multi_path"]
    assert baseline["macs_single_path"] == pytest.approx(final["macs_single_path"], rel=0.02)
    for text in (printed, (tmp_path / "tree" / "README.md").read_text(), (tmp_path / "report.html").read_text()):
        assert f"A chain trained in the same way gets {baseline['accuracy_single_path']:.2%}" in text
    assert timm.create_model(f"local-dir:{tmp_path / 'baseline'}", pretrained=True).topology.is_chain


def test_a_run_stopped_after_its_baseline_ends_the_same(sebow, colours, tmp_path, monkeypatch):
    command = ["search", *BRANCHING, "--data", colours, "--width", 8, "--learners", 1, 2, "--baseline", "--output"]
    sebow(*command, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("timm_sebow.runs.job.write_report", None)
        sebow(*command, tmp_path / "parts")
    assert "baseline: done already" in sebow(*command, tmp_path / "parts")
    for name in ("tree", "baseline"):
        whole, parts = (load_file(tmp_path / run / name / "model.safetensors") for run in ("whole", "parts"))
        torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_a_chain_needs_no_baseline(sebow, colours, tmp_path):
    flags = ["--width", 8, "--learners", 1, 1, 1, "--baseline"]
    assert "a chain itself" in sebow("search", *BRANCHING, *flags, "--data", colours, "--output", tmp_path)
    assert not (tmp_path / "baseline").exists()


@pytest.mark.parametrize(
    ("tree", "images", "verdict"),
    [(0.9, 100, "cannot tell"), (0.9, 10_000, "tree is better by 2.00"), (0.86, 10_000, "chain is better by 2.00")],
)
def test_only_a_gap_beyond_the_noise_names_a_winner(tree, images, verdict):
    ours = {"accuracy_single_path": tree, "macs_single_path": 1, "images": images}
    theirs = ours | {"accuracy_single_path": 0.88}
    assert verdict in next(
        TrainingSummary({"final": ours | {"split": "test"}, "baseline": {"final": theirs}}).comparisons()
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-macs", "lots"], "must be a count"),
        (["--max-macs", "40"], "raise it"),
        (["--max-macs", "0"], "raise it"),
        (["--max-macs", "3M", "--width", 96], "lower --width"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(refused, colours, tmp_path, flags, message):
    assert message in refused("search", *flags, "--data", colours, "--output", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_copies_are_not_tried_wider_than_their_mother(monkeypatch):
    spec = TreeSpec("test_resnet", "copied", 3, 32, topology=[[0]] * 3, channels={}).resolved()
    tried = []

    def counted(spec, width):
        tried.append(width)
        assert len(tried) < 30
        return _paths(spec, width)

    monkeypatch.setattr("timm_sebow.sebow.budget._paths", counted)
    assert spend(spec, Topology(spec.topology), 10**9, given=False, exits=False).width == spec.width
