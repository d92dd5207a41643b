import json

from timm_sebow.benchmark import inference, training
from timm_sebow.benchmark.timing import Ratio, take_turns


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
    assert len(ratios) == 26
    assert all(ratio["ratio"] > 0 and ratio["name"] in printed for ratio in ratios)
