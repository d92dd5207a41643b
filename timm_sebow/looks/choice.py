"""Choose the looks, their order and the threshold, from held-out answers alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from ..errors import InputError
from .candidates import Candidate, file_bytes, path_macs
from .cascade import HOLD
from .cascades import Cascades, Option, Wiring
from .trials import Judged

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.965, 0.98, 0.99, HOLD)
# A tree is level with the best if it is within this much of its accuracy, and of its Brier score. The second test is
# less noisy, and stops a cheap tree that was lucky on few images.
LEVEL_ACCURACY = 0.005
LEVEL_LOSS = 0.01
# Each doubling of the cost must gain this much of the Brier score, which is about 0.6 points of accuracy.
LOSS_PER_DOUBLING = 0.0125
# The more wirings are compared, the luckier the winner. So three looks are tried only if each costs this much more.
STEP_UP = 2.0
# The mean keeps this many standard errors under a budget, so that new images keep it too.
CAUTION = 2.0


@dataclass(frozen=True)
class Limits:
    """What the user asks of the tree. None asks nothing."""

    classes: int
    max_macs: int | None = None
    max_megabytes: float | None = None
    threshold: float | None = None

    @property
    def thresholds(self) -> Sequence[float]:
        return THRESHOLDS if self.threshold is None else [self.threshold]

    def small_enough(self, looks: Sequence[Candidate]) -> bool:
        return self.max_megabytes is None or file_bytes(looks, self.classes) <= 1e6 * self.max_megabytes

    def affords(self, option: Option, fold: int | None = None) -> bool:
        return self.max_macs is None or option.scores[fold].macs + CAUTION * option.macs_error <= self.max_macs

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


def wirings(judged: Sequence[Judged]) -> Iterator[Wiring]:
    """Of up to three looks, cheapest first. Each comes soon after its own beginning."""
    ordered = sorted(judged, key=lambda own: (own.candidate.macs, not own.candidate.look.tuned))
    for places in sorted(own for length in (1, 2, 3) for own in combinations(range(len(ordered)), length)):
        candidates = [ordered[place].candidate for place in places]
        if any(later.look.repeats(earlier.look) for earlier, later in combinations(candidates, 2)):
            continue
        if len(places) < 3 or all(STEP_UP * earlier.macs <= later.macs for earlier, later in pairwise(candidates)):
            yield tuple(ordered[place] for place in places)


def try_wirings(
    cascades: Cascades, judged: Sequence[Judged], limits: Limits, including: Judged | None = None
) -> list[Option]:
    """Every tree that keeps the limit on its size, or only those `including` one look."""
    return [
        option
        for wiring in wirings(judged)
        if (including is None or including in wiring) and limits.small_enough([own.candidate for own in wiring])
        for option in cascades.options(wiring, limits.thresholds)
    ]


def best_of(options: Sequence[Option], fold: int | None = None) -> Option:
    return min(options, key=lambda option: option.scores[fold].loss)


def choose(options: Sequence[Option], limits: Limits, fold: int | None = None) -> Option:
    """The cheapest that is level with the best, or a cheaper one that loses little for what it saves.

    If the budget allows none that is level, it is the best that the budget does allow.

    Args:
        fold: Choose without this fold's images, so that they can judge the choice.
    """
    # A last look that no image reached has shown nothing for its size.
    allowed = [option for option in options if limits.affords(option, fold) and option.shares[-1] > 0]
    if not allowed:
        raise InputError(f"No tree keeps --max-macs {limits.max_macs:,}: raise it, or give smaller --looks.")
    best = best_of(options, fold).scores[fold]
    level = [
        option
        for option in allowed
        if option.scores[fold].accuracy >= best.accuracy - LEVEL_ACCURACY
        and option.scores[fold].loss <= best.loss + LEVEL_LOSS
    ]
    if not level:
        return best_of(allowed, fold)
    cheapest = min(level, key=lambda option: (option.scores[fold].macs, len(option.wiring)))
    cheaper = [option for option in allowed if option.scores[fold].macs < cheapest.scores[fold].macs]

    def priced_loss(option: Option) -> float:
        return option.scores[fold].loss + LOSS_PER_DOUBLING * math.log2(option.scores[fold].macs)

    return min([cheapest, *cheaper], key=priced_loss)


def buildable_options(
    options: Sequence[Option], limits: Limits, can_share: Callable[[Candidate, Candidate], bool]
) -> list[Option]:
    """Without the trees that would win, but have two looks that cannot share their mother as a tree's must.

    Args:
        can_share: Runs both looks, so it is asked only about the winners.
    """
    while True:
        pairs = combinations(choose(options, limits).wiring, 2)
        clash = next((pair for pair in pairs if not can_share(pair[0].candidate, pair[1].candidate)), None)
        if clash is None:
            return list(options)
        options = [option for option in options if not set(clash) <= set(option.wiring)]
