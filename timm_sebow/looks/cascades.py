"""What any tree of cross-validated looks would answer for the held-out images, and at what cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.calibration import Calibration, best_logit_limit, brier, lead_limit_for
from ..core.held_out import HeldOut
from ..core.hierarchy import Hierarchy
from ..core.recall import cases_among
from .candidates import path_macs
from .cascade import HOLD, answering_look, outputs_by_look, route
from .policy import POLICY
from .probing import Probe

Wiring = tuple[Probe, ...]
"""Looks, in the order in which they look."""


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
        expected_errors: The share of the images that leave early with a wrong answer, by the looks' own probabilities.
    """

    wiring: Wiring
    threshold: float
    scores: Mapping[int | None, Score]
    macs_error: float
    shares: list[float]
    expected_errors: float = 0.0

    @property
    def score(self) -> Score:
        return self.scores[None]


class Cascades:
    """
    Args:
        hierarchy: The class tree.
        by_fold: The class tree that was found without each fold, if it was found from the images.
        blends: A later solver weighs the logits of the solver before it, and those of its own look, by one of these.
        calibrated: Whether each solver gets a `Calibration`, which needs true labels.
        hold, prototypes: As for a `LookTree`.
    """

    def __init__(
        self,
        held_out: HeldOut,
        hierarchy: Hierarchy,
        by_fold: Mapping[int, Hierarchy] | None = None,
        blends: Sequence[tuple[float, float]] = POLICY.blends,
        hold: float = HOLD,
        prototypes: int = 0,
        calibrated: bool = False,
    ) -> None:
        self.held_out = held_out
        self.places = held_out.places()
        self.classes = hierarchy.classes
        self.hierarchy = hierarchy
        self.hierarchies = by_fold or dict.fromkeys(self.places, hierarchy)
        self.blends = blends
        self.hold = hold
        self.prototypes = prototypes
        self.calibrated = calibrated
        self.solvers = lru_cache(maxsize=4)(self._solvers)
        self.calibration = cache(self._calibration)
        self.logits = lru_cache(maxsize=1)(self._logits)

    def _solvers(self, wiring: Wiring) -> Solvers:
        """Each fold's logits are blended as the other folds prefer."""
        latest = wiring[-1].logits
        if len(wiring) == 1:
            return Solvers([latest], [[1.0]])
        earlier = self.solvers(wiring[:-1])
        before = earlier.logits[-1]
        losses = torch.stack([self.held_out.losses(old * before + new * latest) for old, new in self.blends])
        best, by_fold = self.held_out.choose(losses)
        logits = torch.empty_like(latest)
        for fold, places in self.places.items():
            old, new = self.blends[by_fold[fold]]
            logits[places] = old * before[places] + new * latest[places]
        old, new = self.blends[best]
        factors = [*(old * factor for factor in earlier.factors[-1]), new]
        return Solvers([*earlier.logits, logits], [*earlier.factors, factors])

    def _calibration(self, wiring: Wiring) -> Calibration:
        """That of the wiring's last solver."""
        held_out = self.held_out
        logits = self.solvers(wiring).logits[-1]
        factor, logit_limit = best_logit_limit(logits, held_out.labels, held_out.weights)
        cases = cases_among(logits, held_out.labels, held_out.subjects)
        return Calibration(factor, logit_limit, lead_limit_for(cases, self.classes))

    def _logits(self, wiring: Wiring) -> list[Tensor]:
        """Each solver's held-out logits [n, K], as the finished solver would give them."""
        blended = self.solvers(wiring).logits
        if not self.calibrated:
            return blended
        return [self.calibration(wiring[: look + 1]).applied_to(logits) for look, logits in enumerate(blended)]

    def answers(self, tree: Option, bias: Tensor, by_fold: Mapping[int, Option] | None = None) -> tuple[Tensor, Tensor]:
        """The log-probabilities [n, K], and the look that answered [n], with a `bias` [K] on every solver's logits.

        A fold that has a tree of its own in `by_fold` is answered by that.
        """
        output = torch.empty(len(self.held_out), self.classes)
        taken = torch.empty(len(self.held_out), dtype=torch.long)
        for fold, places in self.places.items():
            option = by_fold[fold] if by_fold else tree
            logits = [solver[places] + bias for solver in self.logits(option.wiring)]
            output[places], taken[places] = route(logits, self.hierarchies[fold].layout, option.threshold, self.hold)
        return output, taken

    def options(self, wiring: Wiring, thresholds: Sequence[float], bias: Tensor | float = 0.0) -> list[Option]:
        """The tree at each threshold, of which only the last may exceed `hold`. One look alone needs none."""
        held_out = self.held_out
        outputs = torch.empty(len(wiring), len(held_out), self.classes)
        for fold, places in self.places.items():
            logits = [solver[places] + bias for solver in self.logits(wiring)]
            layout = self.hierarchies[fold].layout
            outputs[:, places] = torch.stack(outputs_by_look(logits, layout, thresholds[-1], self.hold))
        right = (outputs.argmax(2) == held_out.labels).float()
        losses = torch.stack([brier(output.exp(), held_out.labels) for output in outputs])
        surest = outputs.amax(2, keepdim=True)
        doubts = 1 - surest[:, :, 0].exp()
        doubts[-1] = 0
        costs = path_macs([probe.candidate for probe in wiring], self.classes, self.prototypes)

        masks = torch.stack([held_out.folds != fold for fold in (-1, *self.places)]).double()
        masks[masks.sum(1) == 0] = 1  # A lone fold has no others.
        weights = masks * held_out.weights
        frequencies = masks * held_out.frequencies
        images = torch.arange(len(held_out))
        options = []
        for threshold in thresholds if len(wiring) > 1 else thresholds[-1:]:
            taken = answering_look(list(surest), threshold)
            extra = costs[taken] - costs[0]
            columns = (
                weights @ right[taken, images].double() / weights.sum(1),
                weights @ losses[taken, images].double() / weights.sum(1),
                frequencies @ extra / frequencies.sum(1) + costs[0],
            )
            scores = dict(zip((None, *self.places), map(Score._make, torch.stack(columns, 1).tolist()), strict=True))
            shares = taken.bincount(held_out.frequencies.double(), len(wiring))
            error = held_out.standard_error(extra, held_out.frequencies)
            expected = held_out.mean(doubts[taken, images])
            options.append(Option(wiring, threshold, scores, error, (shares / shares.sum()).tolist(), expected))
        return options
