import json

import pytest

from timm_sebow.benchmark import fitting, inference, training
from timm_sebow.benchmark.timing import Ratio, take_turns
from timm_sebow.benchmark.tradeoff_report import Row, chain_cost_ratio


def test_sides_take_turns_and_the_warm_up_is_left_out():
    clock = iter(range(100))
    assert take_turns([lambda: next(clock), lambda: next(clock)], rounds=2) == [[3, 4], [2, 5]]


def test_a_ratio_is_the_median_of_its_rounds():
    figures = Ratio("name", "ms", ours=[2, 9, 30], theirs=[1, 3, 3]).to_json()
    assert (figures["ratio"], figures["range"]) == (3, [2, 10])


def test_the_command_reports_every_ratio(sebow, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "LOOP_STEPS", 1)
    monkeypatch.setattr(inference, "IMAGES_PER_ROUND", 8)
    printed = sebow(
        "benchmark", "--width", 4, "--rounds", 1, "--precision", "bf16", "--output", tmp_path / "speed.json"
    )
    ratios = json.loads((tmp_path / "speed.json").read_text())["ratios"]
    assert len(ratios) == 28
    assert all(ratio["ratio"] > 0 and ratio["name"] in printed for ratio in ratios)


def test_in_fp32_winograd_is_timed(sebow):
    assert "Winograd" in sebow("benchmark", "--only", "winograd", "--width", 4, "--rounds", 1, "--precision", "fp32")


def test_the_tradeoff_trains_times_and_draws_every_model(sebow, colours, tmp_path):
    flags = ["--data", colours, "--budgets", "2M", "--seeds", 0, "--epochs", 1, "--rounds", 1, "--precision", "fp32"]
    printed = sebow("benchmark", "--only", "tradeoff", *flags, "--folder", tmp_path, "--output", tmp_path / "rows.json")
    rows = json.loads((tmp_path / "rows.json").read_text())["tradeoff"]
    kinds = ["searched tree", "chain", "randomly wired tree", "chain with exits", "chain", "VGG-13"]
    assert [row["kind"] for row in rows] == kinds
    assert all(row["macs"] <= row["budget"] and len(row["accuracies"]) == 1 for row in rows[:-1])
    assert all(min(row["milliseconds"]) > 0 for row in rows)
    assert (tmp_path / "tradeoff.md").read_text() in printed and (tmp_path / "tradeoff.png").exists()


@pytest.mark.parametrize(("accuracy", "ratio"), [(0.85, 2.0), (0.9, 4.0), (0.95, None), (0.7, None)])
def test_a_trees_saving_is_read_between_the_chains_around_it(accuracy, ratio):
    chains = [Row("chain", None, [], macs, [each], []) for macs, each in ((10, 0.8), (40, 0.9))]
    assert chain_cost_ratio(Row("searched tree", None, [], 10, [accuracy], []), chains) == pytest.approx(ratio)


def test_the_tradeoff_needs_data(refused):
    assert "go together" in refused("benchmark", "--only", "tradeoff")


def test_a_look_tree_is_compared_with_its_probes_and_its_exports(sebow, shades, fitted, mothers, monkeypatch):
    monkeypatch.setattr(fitting, "_command", lambda arguments: (sebow(*arguments), (60.0, 10**9))[1])
    printed = sebow("benchmark", "--only", "fit", "--data", shades, "--rounds", 1, "--looks", fitted.model.looks[0])
    assert all(each in printed for each in ("the best probe: 1.00x", "time at batch 64", "bare loop", "peak memory"))
    printed = sebow("benchmark", "--only", "export", "--data", shades, "--rounds", 1, "--model", fitted.folder)
    assert "a plain probe over int8" in printed
