from dataclasses import replace

import pytest
import timm

import timm_sebow
from timm_sebow.looks.backbones import Look
from timm_sebow.looks.candidates import Candidate, Reading
from timm_sebow.looks.cascades import Option, Score
from timm_sebow.looks.choice import Limits, choose, wirings
from timm_sebow.looks.probing import Probe


def test_the_choice_is_the_cheapest_that_is_as_good_or_the_best_within_the_budget():
    scores = [Score(0.9, 0.15, 100), Score(0.95, 0.09, 300), Score(0.957, 0.065, 500), Score(0.96, 0.06, 3000)]
    options = [Option((), 0.9, {None: score}, 10, [1.0]) for score in scores]
    chosen = [choose(options, Limits(2, budget)).score.macs for budget in (None, 2000, 510, 200)]
    assert chosen == [500, 500, 300, 100]


def test_many_times_the_cost_must_gain_more_than_a_little():
    scores = [Score(0.95, 0.08, 100), Score(0.96, 0.06, 3000)]
    options = [Option((), 0.9, {None: score}, 0, [1.0]) for score in scores]
    assert choose(options, Limits(2)).score.macs == 100


def wired(costs):
    probes = [Probe(None, candidate=Candidate(look, None, Reading(), "", macs, 0)) for look, macs in costs.items()]
    return [[probe.candidate.look for probe in wiring] for wiring in wirings(probes)]


def test_a_later_look_is_never_the_same_model_at_the_same_size_untuned():
    small, large = Look.resolve("test_resnet@32"), Look.resolve("test_resnet@64")
    found = wired({replace(small, tuned=True): 2, small: 2, large: 8})
    assert [looks for looks in found if small in looks] == [[small], [small, large]]
    assert [replace(small, tuned=True), large] in found


def test_a_mother_of_a_fixed_size_is_wired_at_one_size_only():
    small, large = Look.resolve("test_vit@32"), Look.resolve("test_vit@64")
    assert wired({small: 2, large: 8}) == [[small], [large]]


def test_weights_that_do_not_fit_a_size_are_not_blamed_on_the_network(colours, monkeypatch):
    weights = timm.create_model("levit_128s").state_dict()
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: dict(weights))
    with pytest.raises(ValueError, match=r"do not fit 128-pixel images: give levit_128s\.fb_dist_in1k@224"):
        timm_sebow.fit(colours, looks="levit_128s@128")
