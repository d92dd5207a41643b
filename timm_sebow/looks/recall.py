"""Recall targets for a look tree. They are set through the whole cascade, so no early look waves an image through."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from ..core.recall import Met, RecallTuner
from ..core.targets import Target, bias_of
from ..errors import InputError
from .cascades import Cascades, Option
from .choice import Choice, Limits


def with_recall(
    chosen: Option, targets: Sequence[Target], cascades: Cascades, limits: Limits
) -> tuple[Choice, list[Met]]:
    """The chosen tree under the targets' bias, and how they fare on the held-out images.

    A bias changes which images go on, so the threshold falls if the budget asks for that.
    """

    def answer(option: Option, bias: Tensor) -> Tensor:
        return cascades.answers(option, bias)[0]

    held_out = cascades.held_out
    thresholds = [threshold for threshold in limits.thresholds if threshold <= chosen.threshold]
    for threshold in reversed(thresholds):
        tuner = RecallTuner(
            partial(answer, replace(chosen, threshold=threshold)), held_out.labels, held_out.subjects, limits.classes
        )
        tuned = tuner.tune(targets)
        (option,) = cascades.options(chosen.wiring, [threshold], bias_of(tuned, limits.classes))
        if limits.affords(option):
            return Choice(option, targets=tuned), tuner.record(tuned)
    raise InputError("With --recall, no tree keeps --max-macs at this --threshold: leave one of them out.")
