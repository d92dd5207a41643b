"""Which looks get to see the images. Stand-ins give features that carry as much of the label as is asked."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch

from timm_sebow.looks.backbones import Look
from timm_sebow.looks.candidates import Candidate, Reading
from timm_sebow.looks.pool import Pool
from timm_sebow.looks.probing import CrossValidation
from timm_sebow.looks.supervised import run_tournament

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


def shares_seen(signals, images=600, shots=1):
    """Of the images, by each look. The `shots` of one subject all have the same features."""
    subjects = torch.arange(images) // shots
    labels = subjects % CLASSES
    pool = Pool(labels, torch.ones(images, dtype=torch.bool), subjects, CLASSES)
    noise = torch.randn(images, WIDTH)[subjects]
    features = {look: signal * torch.eye(WIDTH)[labels] + noise for look, signal in zip(LOOKS, signals, strict=True)}
    backbone = SimpleNamespace(widths=[WIDTH], width=WIDTH)
    candidates = [Candidate(Look.resolve(look), backbone, Reading(), look, 3 ** LOOKS.index(look), 0) for look in LOOKS]
    tables = Tables(features)
    probes = run_tournament(candidates, CrossValidation.of(pool, seed=0), tables)
    assert [probe.candidate.key for probe in probes] == list(tables.seen)
    return [len(tables.seen.get(look, ())) / images for look in LOOKS]


@pytest.mark.parametrize(
    ("signals", "sizes_seen"),
    [
        pytest.param([2, 2, 2, 9, 9], [1, 0, 0], id="nothing gains"),
        pytest.param([1.5, 1.5, 2, 2, 9], [1, 1, 0], id="the second size gains nothing"),
        pytest.param([1, 2, 1.9, 2.7, 3], [1, 1, 1], id="only the cheap mother shows the gain of more pixels"),
    ],
)
def test_larger_sizes_are_tried_while_costlier_looks_gain(signals, sizes_seen):
    assert shares_seen(signals)[2:] == sizes_seen


def test_a_gain_that_few_subjects_cannot_show_earns_no_larger_size():
    signals = [1.5, 1.5, 1.7, 9, 9]
    tried = {shots: sum(shares_seen(signals, 360, shots)[3] for _ in range(6)) for shots in (1, 15)}
    assert tried[1] >= 5 and tried[15] <= 3
