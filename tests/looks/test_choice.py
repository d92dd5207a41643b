from dataclasses import replace
from functools import partial

import pytest
import timm
import torch

import timm_sebow
from timm_sebow.config.shared import MachineConfig
from timm_sebow.data.sources import load_data
from timm_sebow.looks import tournament
from timm_sebow.looks.backbones import Look
from timm_sebow.looks.building import can_share
from timm_sebow.looks.cache import open_cache
from timm_sebow.looks.candidates import Candidate, Reading, pretrained_candidates
from timm_sebow.looks.cascades import Option, Score
from timm_sebow.looks.choice import Limits, buildable_options, choose, wirings
from timm_sebow.looks.extraction import Extractor
from timm_sebow.looks.trials import Judged
from timm_sebow.training.runtime import runtime


def test_the_choice_is_the_cheapest_that_is_level_or_the_best_within_the_budget():
    scores = [Score(0.9, 0.15, 100), Score(0.95, 0.09, 300), Score(0.957, 0.065, 500), Score(0.96, 0.06, 3000)]
    options = [Option((), 0.9, {None: score}, 10, [1.0]) for score in scores]
    chosen = [choose(options, Limits(2, budget)).score.macs for budget in (None, 2000, 510, 200)]
    assert chosen == [500, 500, 300, 100]


def test_many_times_the_cost_must_gain_more_than_a_little():
    scores = [Score(0.95, 0.08, 100), Score(0.96, 0.06, 3000)]
    options = [Option((), 0.9, {None: score}, 0, [1.0]) for score in scores]
    assert choose(options, Limits(2)).score.macs == 100


def test_a_later_look_is_never_the_same_model_at_the_same_size_untuned():
    small, large = Look.resolve("test_vit@32").deepened(), Look.resolve("test_vit@64")
    costs = {small.halved(): 1, replace(small, tuned=True): 2, small: 2, large: 8}
    judged = [Judged(Candidate(look, None, Reading(), "", macs, 0), None) for look, macs in costs.items()]
    found = [[step.candidate.look for step in wiring] for wiring in wirings(judged)]
    assert [looks for looks in found if small in looks] == [[small], [small, large]]
    assert [replace(small, tuned=True), large] in found


def test_a_look_that_cannot_win_sees_only_a_sample(colours, mothers, monkeypatch):
    monkeypatch.setattr(tournament, "FIRST_SAMPLE", 60)
    seen = {32: 0, 48: 0}
    features = Candidate.features

    def counting(self, pixels, accelerator):
        seen[self.look.size] += len(pixels)
        return features(self, pixels, accelerator)

    monkeypatch.setattr(Candidate, "features", counting)
    result = timm_sebow.fit(colours, looks=["test_resnet.r160_in1k@32", "test_resnet.r160_in1k@48"])
    assert seen[32] >= 110 and seen[48] == 60
    assert "Gave up test_resnet.r160_in1k@48 after 60 images" in str(result)


@pytest.mark.parametrize(("small", "shared"), [(24, False), (32, True)])
def test_looks_are_wired_together_only_if_they_can_share_their_mother(small, shared, colours, mothers):
    """Built for several sizes, this mother takes only whole patches."""
    looks = [Look.resolve(f"vit_tiny_patch16_224.augreg_in21k@{size}") for size in (small, 48)]
    candidates = pretrained_candidates(looks, Reading())
    rows = torch.arange(2)
    with runtime(MachineConfig(precision="fp32")) as accelerator, open_cache(None) as cache:
        extractor = Extractor(load_data(str(colours)).splits["train"], cache, cache, accelerator, 16, candidates)
        extractor.look(candidates, rows)
        both = tuple(Judged(candidate, None) for candidate in candidates)
        options = [
            Option(both, 0.9, {None: Score(1.0, 0.0, 10)}, 0, [0.5, 0.5]),
            Option(both[1:], 0.9, {None: Score(1.0, 0.0, 20)}, 0, [1.0]),
        ]
        kept = buildable_options(options, Limits(3), partial(can_share, rows=rows, extractor=extractor))
    assert kept == (options if shared else options[1:])


def test_weights_that_do_not_fit_a_size_are_not_blamed_on_the_network(colours, monkeypatch):
    weights = timm.create_model("levit_128s").state_dict()
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: dict(weights))
    with pytest.raises(ValueError, match=r"do not fit 128-pixel images: give levit_128s\.fb_dist_in1k@224"):
        timm_sebow.fit(colours, looks="levit_128s@128")


def test_a_recall_target_is_saved_with_the_tree(shades, mothers, fitted):
    look = "test_resnet.r160_in1k@32"
    plain = timm_sebow.fit(shades, looks=look, tune=False, reuse=fitted.folder)
    keen = timm_sebow.fit(shades, looks=look, tune=False, reuse=fitted.folder, recall={"dark blue": 0.85})
    label = keen.metrics["class_names"].index("dark blue")
    (met,) = keen.metrics["recall"]
    assert met["lower_bound"] >= 0.85 > plain.metrics["cross_validation"]["per_class_accuracy"][label]
    assert met["false_alarms"] > met["false_alarms_before"]
    assert keen.metrics["cross_validation"]["per_class_accuracy"][label] == met["recall"]
    assert torch.count_nonzero(keen.model.solvers[0].bias) == 1 and keen.model.solvers[0].bias[label] > 0
    assert "A recall of 85% for dark blue is met" in str(keen)
