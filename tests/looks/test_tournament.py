"""Which looks get to see the images. Stand-ins give features that carry as much of the label as is asked."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch

from timm_sebow.core.held_out import HeldOut
from timm_sebow.looks.backbones import Look
from timm_sebow.looks.candidates import Candidate, Reading
from timm_sebow.looks.choice import Limits
from timm_sebow.looks.pool import Pool
from timm_sebow.looks.tournament import run_tournament

CLASSES = 4
WIDTH = 8
LOOKS = ["test_resnet@32", "test_resnet@64", "test_vit@32", "test_vit@64", "test_vit@96"]


@dataclass
class Tables:
    """In place of an extractor. It notes the rows that each look saw."""

    features: dict
    seen: dict = field(default_factory=dict)

    def look(self, candidates, rows):
        for candidate in candidates:
            self.seen.setdefault(candidate.key, set()).update(rows.tolist())

    def table(self, key, rows):
        return self.features[key][rows]


def images_seen(signals, images=600):
    labels = torch.arange(images) % CLASSES
    pool = Pool(labels, torch.ones(images, dtype=torch.bool), torch.arange(images), CLASSES)
    noise = torch.randn(images, WIDTH)
    features = {look: signal * torch.eye(WIDTH)[labels] + noise for look, signal in zip(LOOKS, signals, strict=True)}
    viewer = SimpleNamespace(widths=[WIDTH], width=WIDTH, state_dict=dict)
    candidates = [
        Candidate(Look.resolve(look), viewer, Reading(), look, 10**6 * 3**place, 0) for place, look in enumerate(LOOKS)
    ]
    tables = Tables(features)
    finalists = run_tournament(candidates, pool, tables, Limits(CLASSES), seed=0)
    assert finalists.untried == [str(own.look) for own in candidates if own.key not in tables.seen]
    return [len(tables.seen.get(look, ())) for look in LOOKS]


@pytest.mark.parametrize(
    ("signals", "sizes_tried"),
    [
        pytest.param([2, 2, 2, 9, 9], 1, id="nothing gains"),
        pytest.param([1.5, 1.5, 2, 2, 9], 2, id="the second size gains nothing"),
        pytest.param([1, 2, 1.9, 2.7, 3], 3, id="only the cheap mother shows the gain of more pixels"),
    ],
)
def test_larger_sizes_are_tried_while_dearer_looks_gain(signals, sizes_tried):
    assert images_seen(signals)[2:] == [600] * sizes_tried + [0] * (3 - sizes_tried)


def test_a_gain_within_its_standard_error_earns_no_larger_size(monkeypatch):
    monkeypatch.setattr(HeldOut, "standard_error", lambda *_: 0.3)
    assert images_seen([1.5, 1.5, 2, 2, 9])[2:] == [600, 0, 0]


def test_a_hopeless_mother_sees_only_a_sample():
    assert images_seen([3, 2, 0, 0, 0]) == [600, 250, 250, 0, 0]


def test_of_many_images_only_the_looks_of_a_winning_tree_see_all():
    assert images_seen([1, 1, 2, 9, 9], images=4500)[1:] == [250, 3000, 4500, 3000]
