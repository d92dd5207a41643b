"""Choose the looks, their order, the threshold and any recall bias, from held-out answers alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

from torch import Tensor

from ..core.recall import Met, RecallTuner
from ..core.targets import Target, bias_of
from ..errors import InputError
from ..runs.job import Job
from .backbones import Look
from .candidates import Candidate, file_bytes, path_macs
from .cascades import Cascades, Option, Wiring
from .policy import POLICY
from .probing import Probe


class Choice(NamedTuple):
    """
    Args:
        by_fold: The tree that answers for each fold's images in the estimate, if the folds choose their own.
        targets: The recall targets, each with its bias.
    """

    tree: Option
    by_fold: dict[int, Option] | None = None
    targets: Sequence[Target] = ()

    @property
    def bias(self) -> Tensor:
        """Of every solver [K]."""
        return bias_of(self.targets, self.tree.wiring[0].logits.shape[1])


@dataclass(frozen=True)
class Limits:
    """What the user asks of the tree. None asks nothing."""

    classes: int
    max_macs: int | None = None
    max_megabytes: float | None = None
    threshold: float | None = None

    @classmethod
    def of(cls, job: Job) -> "Limits":
        return cls(len(job.data.class_names), job.config.max_macs, job.config.max_megabytes, job.config.threshold)

    @property
    def thresholds(self) -> Sequence[float]:
        return POLICY.thresholds if self.threshold is None else [self.threshold]

    def small_enough(self, looks: Sequence[Candidate]) -> bool:
        return self.max_megabytes is None or file_bytes(looks, self.classes) <= 1e6 * self.max_megabytes

    def affords(self, option: Option, fold: int | None = None) -> bool:
        macs = option.scores[fold].macs + POLICY.budget_margin * option.macs_error
        return self.max_macs is None or macs <= self.max_macs

    def usable(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Without those that no tree within the limits could have."""
        usable = [candidate for candidate in candidates if self.small_enough([candidate])]
        if not usable:
            smallest = min(file_bytes([candidate], self.classes) for candidate in candidates) / 1e6
            raise InputError(f"The smallest look needs {smallest:.1f} MB, more than --max-megabytes: raise it.")
        cheapest = min(int(path_macs([candidate], self.classes)) for candidate in usable)
        if self.max_macs is not None and cheapest > self.max_macs:
            raise InputError(
                f"The cheapest look needs {cheapest:,} MACs, more than --max-macs: raise it, or give smaller --looks."
            )
        return usable


def wirings(probes: Sequence[Probe]) -> Iterator[Wiring]:
    """Of up to three looks, cheapest first. Each comes soon after its own beginning, whose solvers are then at hand."""
    ordered = sorted(probes, key=lambda probe: probe.candidate.macs)
    for places in sorted(places for length in (1, 2, 3) for places in combinations(range(len(ordered)), length)):
        looks = [ordered[place].candidate for place in places]
        steps_up = all(POLICY.step_up * earlier.macs <= later.macs for earlier, later in pairwise(looks))
        if steps_up and all(_may_follow(earlier.look, later.look) for earlier, later in combinations(looks, 2)):
            yield tuple(ordered[place] for place in places)


def _may_follow(earlier: Look, later: Look) -> bool:
    """A tree holds a model once for all its sizes, and one of a fixed size may then give other features, or none."""
    return not later.repeats(earlier) and not (later.has_fixed_size and later.shares_with(earlier))


def try_wirings(cascades: Cascades, probes: Sequence[Probe], limits: Limits) -> list[Option]:
    """Every tree that keeps the limit on its size."""
    small_enough = [wiring for wiring in wirings(probes) if limits.small_enough([probe.candidate for probe in wiring])]
    return [option for wiring in small_enough for option in cascades.options(wiring, limits.thresholds)]


def best_of(options: Sequence[Option], fold: int | None = None) -> Option:
    return min(options, key=lambda option: option.scores[fold].loss)


def choose(options: Sequence[Option], limits: Limits, fold: int | None = None) -> Option:
    """The cheapest that is as good as the best, or a cheaper one that loses little for what it saves.

    If the budget allows none that good, it is the best that the budget does allow.

    Args:
        fold: Choose without this fold's images, so that they can test the choice.
    """
    # A last look that no image reached has shown nothing for its size.
    allowed = [option for option in options if limits.affords(option, fold) and option.shares[-1] > 0]
    if not allowed:
        raise InputError(f"No tree keeps --max-macs {limits.max_macs:,}: raise it, or give smaller --looks.")
    best = best_of(options, fold).scores[fold]
    as_good = [
        option
        for option in allowed
        if option.scores[fold].accuracy >= best.accuracy - POLICY.close_accuracy
        and option.scores[fold].loss <= best.loss + POLICY.close_loss
    ]
    if not as_good:
        return best_of(allowed, fold)
    cheapest = min(as_good, key=lambda option: (option.scores[fold].macs, len(option.wiring)))
    cheaper = [option for option in allowed if option.scores[fold].macs < cheapest.scores[fold].macs]

    def priced_loss(option: Option) -> float:
        return option.scores[fold].loss + POLICY.loss_per_doubling * math.log2(option.scores[fold].macs)

    return min([cheapest, *cheaper], key=priced_loss)


def with_recall(
    chosen: Option, targets: Sequence[Target], cascades: Cascades, limits: Limits
) -> tuple[Choice, list[Met]]:
    """The chosen tree under the targets' bias, and how they fare on the held-out images.

    They are set through the whole cascade, so no early look waves an image through. A bias changes which images go on,
    so the threshold falls if the budget asks for that.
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
