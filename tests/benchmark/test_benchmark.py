import json
import shutil

import pytest
import timm
from PIL import Image

import timm_sebow
from timm_sebow.benchmark import fitting, serving
from timm_sebow.benchmark.timing import Ratio, take_turns
from timm_sebow.runs.saved.saving import save_model


def ratios_of(path):
    return {ratio["name"]: ratio for ratio in json.loads(path.read_text())["ratios"]}


def test_sides_take_turns_and_the_warm_up_is_left_out():
    clock = iter(range(100))
    assert take_turns([lambda: next(clock), lambda: next(clock)], rounds=2) == [[3, 4], [2, 5]]


def test_a_ratio_is_the_median_of_its_rounds():
    figures = Ratio("name", "ms", ours=[2, 9, 30], theirs=[1, 3, 3]).to_json()
    assert (figures["ratio"], figures["range"]) == (3, [2, 10])


def test_serving_prints_and_saves_measurements_and_no_targets(sebow, fitted, shades, tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "TIMED_IMAGES", 3)
    flags = ["--model", fitted.folder, "--data", shades, "--rounds", 1, "--output", tmp_path / "speed.json"]
    printed = sebow("benchmark", "--only", "serving", *flags)
    ratios = ratios_of(tmp_path / "speed.json")
    assert [name.split()[:3] for name in ratios] == [["predict", "over", "timm's"], ["time", "when", "deployed,"]]
    for name, ratio in ratios.items():
        assert ratio["ratio"] == pytest.approx(ratio["ours"] / ratio["theirs"])
        assert f"{name}: {ratio['ratio']:.2f}x" in printed
    assert "target" not in printed


def test_the_tradeoff_trains_times_and_draws_every_model(sebow, make_classes, tmp_path):
    data = make_classes(tmp_path / "data", {"red": 10, "green": 10})
    flags = ["--data", data, "--budgets", "2M", "--seeds", 0, "--epochs", 1, "--rounds", 1, "--precision", "fp32"]
    printed = sebow("benchmark", "--only", "tradeoff", *flags, "--folder", tmp_path / "runs")
    table = (tmp_path / "runs" / "tradeoff.md").read_text()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    assert [row[0] for row in rows] == ["searched tree", "chain", "randomly wired tree", "chain with exits"]
    for *_, million_macs, alone, in_a_batch in rows:
        assert float(million_macs) <= 2 and min(float(alone), float(in_a_batch)) > 0
    assert table in printed and (tmp_path / "runs" / "tradeoff.png").exists()


@pytest.mark.parametrize("part", ["fit", "claims", "teacher"])
def test_a_part_that_compares_accuracies_needs_a_test_split(refused, colours, part):
    assert "needs a test split" in refused("benchmark", "--only", part, "--data", colours)


def test_a_fit_that_has_begun_is_not_timed(refused, fitted, shades):
    assert "exists already" in refused("benchmark", "--only", "fit", "--data", shades, "--folder", fitted.folder)


def test_a_look_tree_is_compared_with_a_fine_tune_and_a_probe(sebow, mothers, make_classes, tmp_path, monkeypatch):
    def in_this_process(arguments):
        sebow(*arguments)
        return 60.0

    monkeypatch.setattr(fitting, "_time_command", in_this_process)
    make_classes(tmp_path / "data" / "train", {"red": 8, "green": 8}, size=(16, 80))
    make_classes(tmp_path / "data" / "test", {"red": 3, "green": 3}, size=(16, 80), seed=1)
    for file in (tmp_path / "data").glob("*/*/*"):  # The rivals see only the centre, and the tree the whole image.
        picture = Image.open(file)
        picture.paste("grey", (26, 0, 54, 16))
        picture.save(file)
    shutil.move(tmp_path / "data" / "test" / "red" / "0.png", tmp_path / "data" / "test" / "green" / "wrong.png")
    looks = ["test_resnet.r160_in1k@32", "test_resnet.r160_in1k@64"]
    flags = ["--data", tmp_path / "data", "--looks", *looks, "--folder", tmp_path / "run"]
    sebow("benchmark", "--only", "fit", *flags, "--rounds", 1, "--seeds", 0, "--output", tmp_path / "fit.json")
    ratios = ratios_of(tmp_path / "fit.json")
    for rival in ("probe", "fine-tune"):
        accuracies = ratios[f"test accuracy, the tree over the {rival}"]
        assert accuracies["ours"] == pytest.approx(100 * 5 / 6) and accuracies["theirs"] < 70
    assert ratios["MACs, the probe over the tree"]["ratio"] == pytest.approx(4, rel=0.05)
    assert ratios["balanced accuracy, claimed over true"]["ratio"] == pytest.approx(1 / 0.875)

    sebow("benchmark", "--only", "claims", *flags, "--claims", "copies", "--output", tmp_path / "claims.json")
    assert [ratio["theirs"] for ratio in ratios_of(tmp_path / "claims.json").values()] == [87.5] * 3


def test_exports_are_measured_on_the_test_split(sebow, make_classes, tmp_path):
    make_classes(tmp_path / "data" / "train", {"red": 8, "green": 8})
    make_classes(tmp_path / "data" / "test", {"red": 3, "green": 3}, seed=1)
    chain = timm.create_model("sebow_tree", sections=1, width=4, num_classes=2, img_size=16)
    save_model(chain, tmp_path / "tree", ["green", "red"], {}, "")
    printed = sebow("benchmark", "--only", "export", "--data", tmp_path / "data", "--model", tmp_path / "tree")
    fp32, int8 = (line for line in printed.splitlines() if line.startswith(("| fp32", "| int8")))
    assert "On 6 test images" in printed and int8.count("%") == 2
    assert fp32.endswith(f"{timm_sebow.evaluate(tmp_path / 'tree', tmp_path / 'data')['accuracy_single_path']:.2%} |")
