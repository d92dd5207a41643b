"""Try the frozen looks on ever more images, and spend no more time on those that cannot win."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.held_out import MOST_IMAGES, HeldOut
from ..core.hierarchy import Hierarchy
from ..core.ridge import CHUNK
from ..progress import say
from .candidates import Candidate
from .cascades import Cascades
from .choice import LEVEL_LOSS, Limits, best_of, choose, try_wirings
from .extraction import Extractor
from .pool import Pool
from .trials import Judged, Trial

# The first sample has this many images, and this many for each class. It shows which looks are plainly bad.
FIRST_SAMPLE = 250
FIRST_SAMPLE_PER_CLASS = 6
# One of this size shows which looks a tree would use.
SECOND_SAMPLE = 3000
# A sample saves time only if the next round is this many times as large.
GROWTH = 1.5
# On the first sample, a look is given this many standard errors.
DOUBT = 1.5
# The dearest mother is tried at its smallest size first. There it is given this much of the Brier score as well, which
# its larger sizes may make up.
SMALL_SIZE_ALLOWANCE = 0.1
# Each larger size is tried only if the step before it gained this much, beyond a standard error. That is about a point
# and a half of accuracy. It costs twice as much, and as a rule gains half as much.
WORTH_A_LARGER_SIZE = 0.03


class Dropped(NamedTuple):
    """A look that was given up, with its balanced accuracy on a sample of this many images."""

    look: str
    images: int
    accuracy: float


class Finalists(NamedTuple):
    """`untried` are the larger sizes that were not worth a try."""

    trial: Trial
    judged: list[Judged]
    dropped: list[Dropped]
    untried: list[str]


def run_tournament(
    candidates: Sequence[Candidate], pool: Pool, extractor: Extractor, limits: Limits, seed: int
) -> Finalists:
    """`candidates` come cheapest first, and the first one always stays."""
    tournament = _Tournament(candidates, extractor)
    for size in sample_sizes(len(pool), pool.classes):
        trial = Trial.of(pool, size, seed)
        if tournament.is_decided or not len(trial.held_out):
            continue
        if size < SECOND_SAMPLE:
            tournament.drop_hopeless(trial)
        else:
            tournament.drop_unwired(trial, limits)
    return tournament.finish(Trial.of(pool, MOST_IMAGES, seed))


class _Tournament:
    """Of the dearest mother's sizes, only the smallest starts. The larger ones have one chance, on a large sample."""

    def __init__(self, candidates: Sequence[Candidate], extractor: Extractor) -> None:
        self.extractor = extractor
        dearest = candidates[-1]
        sizes = [own for own in candidates if own.look.shares_with(dearest.look)] or [dearest]
        self.smallest_size, *self.larger_sizes = sizes
        self.running = [own for own in candidates if own not in self.larger_sizes]
        self.dropped: list[Dropped] = []
        self.untried: list[Candidate] = []

    @property
    def is_decided(self) -> bool:
        return len(self.running) + len(self.larger_sizes) == 1

    def drop_hopeless(self, trial: Trial) -> None:
        judged = self._judge(trial)
        self._keep(_hopeful(judged, trial.held_out, self.smallest_size if self.larger_sizes else None), judged, trial)

    def drop_unwired(self, trial: Trial, limits: Limits) -> None:
        judged = self._with_larger_sizes(self._judge(trial), trial)
        self._keep(_wired(judged, trial, limits), judged, trial)

    def finish(self, trial: Trial) -> Finalists:
        judged = self._with_larger_sizes(self._judge(trial), trial)
        deep = [own.candidate for own in judged if own.candidate.look.depths and not own.candidate.look.has_stages]
        judged += trial.judge_frozen([_halved(own, trial, self.extractor) for own in deep], self.extractor)
        return Finalists(trial, judged, self.dropped, [str(own.look) for own in self.untried])

    def _judge(self, trial: Trial) -> list[Judged]:
        say(f"Trying {len(self.running)} look(s) on {len(trial.rows):,} images.")
        return trial.judge_frozen(self.running, self.extractor)

    def _keep(self, kept: Sequence[Judged], judged: Sequence[Judged], trial: Trial) -> None:
        self.running = [own.candidate for own in judged if own in kept]
        self.dropped += [
            Dropped(str(own.candidate.look), len(trial.rows), trial.held_out.accuracy(own.probe.logits))
            for own in judged
            if own not in kept
        ]

    def _with_larger_sizes(self, judged: list[Judged], trial: Trial) -> list[Judged]:
        """One after another, for as long as the step before has paid.

        The first step is from the cheapest look to all of `judged`, as the gain of more pixels shows in any mother.
        """
        before_step = 0
        while self.larger_sizes and self.smallest_size in self.running:
            if len(judged) > 1 and _sure_gain(judged, before_step, trial) < WORTH_A_LARGER_SIZE:
                break
            larger = self.larger_sizes.pop(0)
            say(f"Trying {larger.look} too.")
            before_step = len(judged) - 1
            judged = judged + trial.judge_frozen([larger], self.extractor)
        self.untried += self.larger_sizes
        self.larger_sizes = []
        return judged


def sample_sizes(images: int, classes: int) -> list[int]:
    """Of the rounds before the last."""
    first = max(FIRST_SAMPLE, FIRST_SAMPLE_PER_CLASS * classes)
    second = max(SECOND_SAMPLE, 3 * first)
    return [size for size in (first, second) if GROWTH * size <= min(images, MOST_IMAGES)]


def _hopeful(judged: Sequence[Judged], held_out: HeldOut, smallest_size: Candidate | None) -> list[Judged]:
    """Without each look that, even with the benefit of the doubt, gains next to nothing on a cheaper one.

    Args:
        smallest_size: The look that stands for larger sizes of its mother too.
    """
    losses = [held_out.losses(own.probe.logits) for own in judged]

    def is_beaten(dear: int, cheap: int) -> bool:
        gain = losses[cheap] - losses[dear]
        allowance = SMALL_SIZE_ALLOWANCE if judged[dear].candidate is smallest_size else 0.0
        return held_out.mean(gain) + DOUBT * held_out.standard_error(gain) + allowance < LEVEL_LOSS / 2

    return [own for dear, own in enumerate(judged) if not any(is_beaten(dear, cheap) for cheap in range(dear))]


def _sure_gain(judged: Sequence[Judged], since: int, trial: Trial) -> float:
    """How much the looks after the one at `since` lower the Brier score together, less a standard error."""
    logits = Cascades(trial, judged, Hierarchy.flat(trial.classes)).solvers(tuple(judged)).logits
    held_out = trial.held_out
    gain = held_out.losses(logits[since]) - held_out.losses(logits[-1])
    return held_out.mean(gain) - held_out.standard_error(gain)


def _wired(judged: Sequence[Judged], trial: Trial, limits: Limits) -> list[Judged]:
    """The looks of the trees that are chosen with any one fold left out, and of the best tree."""
    options = try_wirings(Cascades(trial, judged, Hierarchy.flat(trial.classes)), judged, limits)
    winners = [choose(options, limits, fold) for fold in options[0].scores]
    winners.append(best_of([option for option in options if limits.affords(option)]))
    return [judged[0], *(own for option in winners for own in option.wiring)]


def _halved(whole: Candidate, trial: Trial, extractor: Extractor) -> Candidate:
    """The look that stops at this one's first depth. Its features are at hand, as a part of this one's."""
    half = whole.halved()
    start = whole.viewer.widths[0]
    for rows in trial.rows.split(CHUNK):
        features = extractor.table(whole.key, rows, slice(start, start + half.viewer.width))
        extractor.cache.put(half.key, extractor.digests(rows), features)
    return half
