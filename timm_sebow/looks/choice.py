"""Choose the looks, their order and the threshold, from held-out answers alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import torch
from torch import Tensor

from ..errors import InputError
from ..heads.calibration import brier
from ..models.cascade import HOLD, answering_look, outputs_by_look
from .extraction import Candidate
from .moments import Judges

Wiring = tuple[int, ...]
"""Candidates by their number, in the order in which they look."""
THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.965, 0.98, 0.99, HOLD)
# A tree is level with the best if it is within this much of its accuracy, and of its Brier score. The second test is
# less noisy, and stops a cheap tree that was lucky on few images.
LEVEL_ACCURACY, LEVEL_LOSS = 0.005, 0.01
# The more wirings are compared, the luckier the winner. So three looks are tried only if each costs this much more.
STEP_UP = 2.0
# The mean keeps this many standard errors under a budget, so that new images keep it too.
CAUTION = 2.0


@dataclass(frozen=True)
class Option:
    """A tree, and how it did. `shares` are those of the images that each of its looks answered."""

    wiring: Wiring
    threshold: float
    accuracy: float
    loss: float
    macs: float
    macs_error: float
    shares: list[float]


def wirings(candidates: Sequence[Candidate]) -> Iterator[Wiring]:
    """Of candidates that are sorted by cost. Every beginning of one comes before it."""
    for length in (1, 2, 3):
        for wiring in combinations(range(len(candidates)), length):
            own = [candidates[index] for index in wiring]
            steep = length < 3 or all(STEP_UP * one.macs <= other.macs for one, other in pairwise(own))
            if steep:
                yield wiring


def path_macs(candidates: Sequence[Candidate], classes: int) -> Tensor:
    """For the looks of one tree: the cost of an image that each answers."""
    widths = torch.tensor([each.viewer.width for each in candidates]).cumsum(0)
    return (torch.tensor([each.macs for each in candidates]) + classes * widths).cumsum(0).double()


def file_bytes(candidates: Sequence[Candidate], classes: int) -> int:
    """For the looks of one tree, and no less than the truth."""
    mothers = {each.look.mother: each.size for each in candidates}  # At its last size, which is its largest.
    widths = torch.tensor([each.viewer.width for each in candidates])
    solvers = int((classes * (widths.cumsum(0) + widths + 1) + 2 * widths).sum())  # Each with its memory.
    header = 150 * sum(len(each.viewer.state_dict()) + 40 for each in candidates)
    return sum(mothers.values()) + 4 * solvers + header


def options(
    wiring: Wiring,
    logits: Sequence[Tensor],
    macs: Tensor,
    layout: list[list[int]],
    judges: Judges,
    thresholds: Sequence[float],
) -> Iterator[Option]:
    """The tree at each threshold, from its solvers' held-out `logits`."""
    outputs = outputs_by_look(list(logits), layout, max(thresholds), HOLD)
    right = torch.stack([output.argmax(1) == judges.labels for output in outputs], 1)
    losses = torch.stack([brier(output.exp(), judges.labels) for output in outputs], 1)
    rows = torch.arange(len(right))
    for threshold in thresholds if len(wiring) > 1 else thresholds[-1:]:
        taken = answering_look(outputs, threshold)
        shares = taken.bincount(judges.often, len(wiring)).double() / judges.often.sum()
        mean = float(shares @ macs)
        error = math.sqrt(float(shares @ (macs - mean) ** 2) / len(rows))
        scores = (judges.mean(each[rows, taken]) for each in (right, losses))
        yield Option(wiring, threshold, *scores, mean, error, shares.tolist())  # type: ignore[call-arg,arg-type]


def choose(tried: Sequence[Option], max_macs: int | None) -> Option:
    """The cheapest that is level with the best. If the budget allows none such, the best that it does allow."""
    allowed = [each for each in tried if max_macs is None or each.macs + CAUTION * each.macs_error <= max_macs]
    if not allowed:
        raise InputError(f"No tree keeps --max-macs {max_macs:,}: raise it, or give smaller --looks.")
    # A last look that no image reached has shown nothing for its size.
    allowed = [each for each in allowed if each.shares[-1] > 0] or allowed
    best = max(tried, key=lambda each: (round(each.accuracy, 6), -each.loss))
    level = [
        each
        for each in allowed
        if each.accuracy >= best.accuracy - LEVEL_ACCURACY and each.loss <= best.loss + LEVEL_LOSS
    ]
    return (
        min(level, key=lambda each: (each.macs, len(each.wiring)))
        if level
        else min(allowed, key=lambda each: each.loss)
    )
