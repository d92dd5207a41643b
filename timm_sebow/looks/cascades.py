"""What any tree of judged looks would answer for the held-out images, and at what cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.calibration import brier
from ..core.class_tree import found_hierarchy
from ..core.hierarchy import Hierarchy
from .candidates import path_macs
from .cascade import HOLD, answering_look, outputs_by_look, route
from .trials import Judged, Trial

Wiring = tuple[Judged, ...]
"""Looks, in the order in which they look."""
# A later solver weighs the logits of the solver before it, and those of its own look, by one of these pairs.
BLENDS = [(share * total, (1 - share) * total) for total in (1, 1.15, 1.35) for share in (0, 0.15, 0.3, 0.5, 0.7, 0.85)]


class Solvers(NamedTuple):
    """For each solver of a wiring: its held-out logits [n, K], and its factor on each look's probe up to its own."""

    logits: list[Tensor]
    factors: list[list[float]]


class Score(NamedTuple):
    """The balanced accuracy, the balanced Brier score, and the mean cost."""

    accuracy: float
    loss: float
    macs: float


@dataclass(frozen=True)
class Option:
    """A tree, and how it did.

    Args:
        scores: Under None, on all the held-out images. Under a fold, on those of the other folds.
        macs_error: The standard error of the mean cost.
        shares: Of the images that each look answered.
    """

    wiring: Wiring
    threshold: float
    scores: Mapping[int | None, Score]
    macs_error: float
    shares: list[float]

    @property
    def score(self) -> Score:
        return self.scores[None]


class Cascades:
    """
    Args:
        frozen: Looks that were judged in this trial. The best one's features give the class trees.
        stated: The user's class tree, which then holds for every fold.
    """

    def __init__(self, trial: Trial, frozen: Sequence[Judged], stated: Hierarchy | None) -> None:
        self.trial = trial
        self.held_out = trial.held_out
        self.places = trial.held_out.places()
        best = min(frozen, key=lambda judged: self.held_out.mean(self.held_out.losses(judged.probe.logits)))
        sums = best.probe.class_sums
        self.hierarchy = stated or _class_tree(torch.stack(list(sums.values())).sum(0))
        self.hierarchies = {fold: stated or _class_tree(sums[fold]) for fold in self.places}
        self.solvers = lru_cache(maxsize=4)(self._solvers)

    def _solvers(self, wiring: Wiring) -> Solvers:
        """Each fold's logits are blended as the other folds prefer."""
        own = wiring[-1].probe.logits
        if len(wiring) == 1:
            return Solvers([own], [[1.0]])
        earlier = self.solvers(wiring[:-1])
        before = earlier.logits[-1]
        losses = torch.stack([self.held_out.losses(old * before + new * own) for old, new in BLENDS])
        best, by_fold = self.held_out.choose(losses)
        logits = torch.empty_like(own)
        for fold, places in self.places.items():
            old, new = BLENDS[by_fold[fold]]
            logits[places] = old * before[places] + new * own[places]
        old, new = BLENDS[best]
        factors = [*(old * factor for factor in earlier.factors[-1]), new]
        return Solvers([*earlier.logits, logits], [*earlier.factors, factors])

    def answers(self, by_fold: Mapping[int, Option], bias: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """With each fold's own tree: the log-probabilities [n, K], and the look that answered [n].

        Args:
            bias: Is added to every solver's logits [K].
        """
        output = torch.empty(len(self.held_out), self.trial.classes)
        taken = torch.empty(len(self.held_out), dtype=torch.long)
        for fold, places in self.places.items():
            option = by_fold[fold]
            logits = [own[places] + bias for own in self.solvers(option.wiring).logits]
            output[places], taken[places] = route(logits, self.hierarchies[fold].layout, option.threshold, HOLD)
        return output, taken

    def options(self, wiring: Wiring, thresholds: Sequence[float], bias: Tensor | float = 0.0) -> list[Option]:
        """The tree at each threshold, of which only the last may exceed `HOLD`. One look alone needs none."""
        held_out = self.held_out
        outputs = torch.empty(len(wiring), len(held_out), self.trial.classes)
        for fold, places in self.places.items():
            logits = [own[places] + bias for own in self.solvers(wiring).logits]
            layout = self.hierarchies[fold].layout
            outputs[:, places] = torch.stack(outputs_by_look(logits, layout, thresholds[-1], HOLD))
        right = (outputs.argmax(2) == held_out.labels).float()
        losses = torch.stack([brier(output.exp(), held_out.labels) for output in outputs])
        surest = list(outputs.amax(2, keepdim=True))
        costs = path_macs([judged.candidate for judged in wiring], self.trial.classes)

        masks = torch.stack([held_out.folds != fold for fold in (-1, *self.places)]).double()
        masks[masks.sum(1) == 0] = 1  # A lone fold has no others.
        weights, frequencies = (masks * own for own in (held_out.weights, held_out.frequencies))
        images = torch.arange(len(held_out))
        options = []
        for threshold in thresholds if len(wiring) > 1 else thresholds[-1:]:
            taken = answering_look(surest, threshold)
            extra = costs[taken] - costs[0]
            columns = (
                weights @ right[taken, images].double() / weights.sum(1),
                weights @ losses[taken, images].double() / weights.sum(1),
                frequencies @ extra / frequencies.sum(1) + costs[0],
            )
            scores = dict(zip((None, *self.places), map(Score._make, torch.stack(columns, 1).tolist()), strict=True))
            shares = taken.bincount(held_out.frequencies.double(), len(wiring))
            error = held_out.standard_error(extra, held_out.frequencies)
            options.append(Option(wiring, threshold, scores, error, (shares / shares.sum()).tolist()))
        return options


def _class_tree(sums: Tensor) -> Hierarchy:
    """From each class's summed features [K, D], less what all classes have in common."""
    directions = torch.nn.functional.normalize(sums)
    return found_hierarchy(directions - directions.mean(0))
