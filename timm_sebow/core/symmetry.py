"""Whether mirrors and quarter turns leave an image's class as it is, as a probe on held-out subjects shows."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.folds import Folds
from .held_out import HeldOut
from .probes import INVERSE_TEMPERATURES
from .ridge import Ridge

# A view is harmless if it makes the probe's loss grow by no more than this factor, and this much.
MORE_LOSS = 1.3
SLACK = 0.005
STRENGTH = 2.0


class Symmetry(NamedTuple):
    mirror: bool
    turns: bool

    def names(self) -> list[str]:
        return [name for name, used in zip(("mirrors", "quarter turns"), self, strict=True) if used]


def harmless_views(features: Mapping[str, Tensor], labels: Tensor, subjects: Tensor | None, classes: int) -> Symmetry:
    """A probe learns plain images, and is asked about other subjects' mirrored and turned ones.

    Args:
        features: A frozen model's features [n, D] of the same images "plain", "mirrored" and "turned". They must keep
            where things are, as inner maps pooled to a 4×4 grid do: pretrained models learn to ignore mirroring, so
            their pooled features alone cannot tell a left turn from a right one.
    """
    folds = Folds.of(labels, None if subjects is None else torch.as_tensor(subjects))
    held_out = HeldOut.of(labels, folds, classes)
    if not len(held_out):
        return Symmetry(mirror=False, turns=False)

    plain = features["plain"].float()
    scores = {view: torch.zeros(len(held_out), classes) for view in features}
    for fold, places in held_out.places().items():
        ridge = Ridge(plain.__getitem__, folds.training_rows(fold), labels, classes, [plain.shape[1]], as_they_are=0)
        weight = ridge.solve([STRENGTH])
        for view, x in features.items():
            scores[view][places] = ridge.scaling(x[held_out.rows[places]].float()) @ weight.T

    def loss(view: str) -> float:
        return min(held_out.mean(held_out.losses(factor * scores[view])) for factor in INVERSE_TEMPERATURES)

    plain_loss = loss("plain")
    allowed = MORE_LOSS * plain_loss + SLACK
    # Mirrors may be judged by a weak probe, whose loss is too near that of guessing to grow by that factor. So they are
    # also harmful if they take half of its lead over guessing.
    guessing = max(plain_loss, 1 - 1 / classes)
    half_lead = (plain_loss + guessing) / 2 + SLACK
    return Symmetry(mirror=loss("mirrored") <= min(allowed, half_lead), turns=loss("turned") <= allowed)
