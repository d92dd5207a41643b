import json

import pytest
import timm

from timm_sebow.data.sources import load_data
from timm_sebow.sebow import defaults, sizes
from timm_sebow.sebow.planning import plan_search
from timm_sebow.sebow.settings import SearchConfig

QUICK = ["--epochs", 3, "--batch-size", 64, "--precision", "fp32", "--validation-share", 0.4, "--img-size", 16]


def test_a_search_fits_its_exits_to_the_budget(sebow, tmp_path):
    printed = sebow("search", *QUICK, "--search-epochs", 1, "--max-macs", "2.5M", "--baseline", "--output", tmp_path)
    record = json.loads((tmp_path / "metrics.json").read_text())
    final = record["final"]
    baseline = record["baseline"]["final"]
    tree = timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True)
    assert "Exits, for a mean of at most 2,500,000 MACs" in printed and tree.exit_margins()
    assert final["macs_single_path"] <= 2.5e6 and final["accuracy_single_path"] > 0.8
    assert baseline["macs_single_path"] == pytest.approx(final["macs_single_path"], rel=0.08)
    assert "exit" in (tmp_path / "report.html").read_text()

    figures = {}
    for probability in (0.5, 0.0):
        path = tmp_path / f"{probability}.json"
        assert "second branches" in sebow("evaluate", tmp_path, "--second-branch", probability, "--output", path)
        figures[probability] = json.loads(path.read_text())["final"]["second_branch"]
    assert figures[0.5]["accuracy"] == pytest.approx(final["accuracy_single_path"], abs=0.003)
    assert figures[0.5]["macs"] == pytest.approx(final["macs_single_path"], rel=0.002)
    assert figures[0.0]["macs"] > 1.2 * figures[0.5]["macs"]


@pytest.mark.parametrize(("budget", "has_exits"), [("2M", True), ("9M", False)])
def test_a_given_tree_gets_exits_only_if_it_needs_them(sebow, tmp_path, budget, has_exits):
    sebow("train", *QUICK, "--epochs", 1, "--width", 16, 24, 48, 128, "--max-macs", budget, "--output", tmp_path)
    assert bool(timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True).exit_margins()) == has_exits


def test_a_search_on_many_images_has_growing_widths_and_exits_unless_it_is_sized_otherwise(monkeypatch):
    monkeypatch.setattr(defaults, "MANY_IMAGES", 1000)
    monkeypatch.setattr(sizes, "MIN_IMAGES", 100)
    data = load_data(None).for_training(0)
    plan = plan_search(SearchConfig(), data, 1)
    assert (plan.spec.width, plan.settings["learners"]) == ([32, 64, 128, 256], [1, 1, 2, 4]) and plan.exit_budget
    for settings in ({"width": (32,)}, {"max_params": 1_000_000}, {"recipe": "paper"}):
        plan = plan_search(SearchConfig(**settings), data, 1)
        assert len(set(plan.spec.width)) == 1 and plan.spec.sender != "pooled" and not plan.exit_budget


def test_a_whole_model_takes_no_budget(refused):
    assert "cannot go with --max-macs" in refused("train", "--model", "resnet18", "--max-macs", "9M")
