"""Recall targets for a look tree. They are set through the whole cascade, so no early look waves an image through."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..core.recall import Met, Target, set_recall
from .cascades import Cascades, Option
from .choice import Limits

# A dearer threshold must spare more than this share of the other images a false alarm.
WORTH_FALSE_ALARMS = 0.01


class Biased(NamedTuple):
    option: Option
    bias: Tensor
    met: list[Met]

    @property
    def shortfall(self) -> float:
        return sum(max(0.0, own["target"] - own["lower_bound"]) for own in self.met)

    @property
    def false_alarms(self) -> float:
        return sum(own["false_alarms"] for own in self.met)


def with_recall(chosen: Option, targets: Sequence[Target], cascades: Cascades, limits: Limits) -> Biased | None:
    """The chosen looks with a bias, at the cheapest threshold that costs next to no more false alarms than any.

    A bias changes which images go on, so the result is None if no threshold then keeps the budget.
    """
    held_out = cascades.held_out

    def biased(option: Option) -> Biased:
        everywhere = dict.fromkeys(cascades.places, option)
        bias, met = set_recall(
            lambda bias: cascades.answers(everywhere, bias)[0].argmax(1),
            targets,
            held_out.labels,
            held_out.subjects,
            cascades.trial.classes,
        )
        return Biased(cascades.options(option.wiring, [option.threshold], bias)[0], bias, met)

    dial = cascades.options(chosen.wiring, limits.thresholds)
    tried = [own for own in map(biased, dial) if limits.affords(own.option)]
    tried = [own for own in tried if own.option.threshold >= chosen.threshold] or tried[-1:]
    if not tried:
        return None
    nearest = [own for own in tried if own.shortfall == min(other.shortfall for other in tried)]
    fewest = min(own.false_alarms for own in nearest)
    return next(own for own in nearest if own.false_alarms <= fewest + WORTH_FALSE_ALARMS)
