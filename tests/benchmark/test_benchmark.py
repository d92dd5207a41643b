import json
import shutil
from dataclasses import replace

import pytest
import torch

import timm_sebow
from timm_sebow.benchmark import exported, fitting, inference, serving, training
from timm_sebow.benchmark.timing import Ratio, take_turns
from timm_sebow.benchmark.tradeoff_report import Row, chain_cost_ratio

LOOKS = ["test_resnet.r160_in1k@32", "test_vit.r160_in1k@96"]


def test_sides_take_turns_and_the_warm_up_is_left_out():
    clock = iter(range(100))
    assert take_turns([lambda: next(clock), lambda: next(clock)], rounds=2) == [[3, 4], [2, 5]]


def test_a_ratio_is_the_median_of_its_rounds():
    figures = Ratio("name", "ms", ours=[2, 9, 30], theirs=[1, 3, 3]).to_json()
    assert (figures["ratio"], figures["range"]) == (3, [2, 10])


def test_the_command_prints_and_saves_measurements_and_no_targets(sebow, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "LOOP_STEPS", 1)
    monkeypatch.setattr(inference, "IMAGES_PER_ROUND", 8)
    monkeypatch.setattr(serving, "PICTURES", 5)
    monkeypatch.setattr(exported, "TOPOLOGIES", [[[0, 0]]] * 2)
    monkeypatch.setattr(training, "SEARCH", replace(training.SEARCH, batch_size=16))
    monkeypatch.setattr(training, "TRAIN", replace(training.TRAIN, batch_size=16))
    flags = ["--width", 4, "--rounds", 1, "--precision", "fp32", "--looks", *LOOKS]
    printed = sebow("benchmark", *flags, "--output", tmp_path / "speed.json")
    ratios = json.loads((tmp_path / "speed.json").read_text())["ratios"]
    for start in ("supernet step", "loop over", "single path over", "onnxruntime", "deployed lean", "predict over"):
        assert any(ratio["name"].startswith(start) for ratio in ratios), start
    for ratio in ratios:
        assert ratio["ratio"] == pytest.approx(ratio["ours"] / ratio["theirs"])
        assert f"{ratio['name']}: {ratio['ratio']:.2f}x" in printed
    assert "target" not in printed
    # One picture in five gets the second look, and the first costs less than that.
    (macs,) = (ratio["ratio"] for ratio in ratios if ratio["name"].startswith("MACs"))
    assert 1.5 < macs < 5


def test_winograd_is_timed_on_one_side_and_only_where_it_runs(sebow, monkeypatch):
    monkeypatch.setattr(training, "TRAIN", replace(training.TRAIN, batch_size=4))
    counts = []

    def count_transforms(work, device):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            work()
        counts.append(sum(event.name == "aten::baddbmm_" for event in profile.events()))
        return 1.0

    monkeypatch.setattr(training, "seconds", count_transforms)
    command = ["benchmark", "--only", "winograd", "--rounds", 1, "--precision", "fp32", "--device", "cpu"]
    assert "skipped" in sebow(*command, "--width", 4) and not counts
    assert "Winograd's convolutions over torch's" in sebow(*command)
    assert [count > 0 for count in counts] == [True, False, False, True]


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
    chains = [Row("chain", None, [], macs, [reached], []) for macs, reached in ((10, 0.8), (40, 0.9))]
    assert chain_cost_ratio(Row("searched tree", None, [], 10, [accuracy], []), chains) == pytest.approx(ratio)


def test_the_tradeoff_needs_data(refused):
    assert "need --data" in refused("benchmark", "--only", "tradeoff")


def ratios_of(path):
    return {ratio["name"]: ratio for ratio in json.loads(path.read_text())["ratios"]}


def test_a_look_tree_is_compared_with_a_fine_tune_and_a_probe(sebow, mothers, make_classes, tmp_path, monkeypatch):
    def in_this_process(arguments):
        sebow(*arguments)
        return 60.0, 10**9

    monkeypatch.setattr(fitting, "_command", in_this_process)
    make_classes(tmp_path / "data" / "train", {"red": 8, "green": 8})
    make_classes(tmp_path / "data" / "test", {"red": 3, "green": 3}, seed=1)
    shutil.move(tmp_path / "data" / "test" / "red" / "0.png", tmp_path / "data" / "test" / "green" / "wrong.png")
    flags = ["--data", tmp_path / "data", "--looks", "test_resnet.r160_in1k@32", "--folder", tmp_path / "run"]
    sebow("benchmark", "--only", "fit", *flags, "--rounds", 1, "--seeds", 0, "--output", tmp_path / "fit.json")
    ratios = ratios_of(tmp_path / "fit.json")
    against_probe = ratios["test accuracy, the tree over the probe"]
    assert against_probe["ours"] == against_probe["theirs"] == pytest.approx(100 * 5 / 6)
    assert ratios["balanced accuracy, claimed over true"]["ratio"] == pytest.approx(1 / 0.875)

    sebow("benchmark", "--only", "claims", *flags, "--claims", "copies", "--output", tmp_path / "claims.json")
    assert [ratio["theirs"] for ratio in ratios_of(tmp_path / "claims.json").values()] == [87.5] * 3


def test_a_look_trees_exports_are_measured_on_the_test_split(sebow, mothers, make_classes, tmp_path):
    make_classes(tmp_path / "data" / "train", {"red": 8, "green": 8})
    make_classes(tmp_path / "data" / "test", {"red": 3, "green": 3}, seed=1)
    fitted = timm_sebow.fit(tmp_path / "data", looks=LOOKS[0], output=tmp_path / "run")
    flags = ["--data", tmp_path / "data", "--rounds", 1, "--model", fitted.folder]
    sebow("benchmark", "--only", "export", *flags, "--output", tmp_path / "export.json")
    ratios = ratios_of(tmp_path / "export.json")
    expected = 100 * fitted.metrics["final"]["accuracy_single_path"]
    assert ratios["test accuracy, int8 over fp32"]["theirs"] == pytest.approx(expected, abs=0.01)
    assert "time at batch 1, a plain probe over int8" in ratios
