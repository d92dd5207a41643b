"""Try the frozen looks on ever more images, and spend no more time on those that cannot win."""

from collections.abc import Sequence
from typing import NamedTuple

from ..heads.held_out import MOST_IMAGES, HeldOut
from ..heads.ridge import CHUNK
from ..models.hierarchy import Hierarchy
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
# Each larger size is tried only if the step before it gained this much, which is about two points of accuracy. It costs
# twice as much, and as a rule gains half as much.
WORTH_A_LARGER_SIZE = 0.04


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
    ladder = [own for own in candidates if own.look.shares_with(candidates[-1].look)] or [candidates[-1]]
    running = [own for own in candidates if own not in ladder[1:]]
    dropped: list[Dropped] = []
    tried = set(running)
    for size in sample_sizes(len(pool), pool.classes):
        trial = Trial.of(pool, size, seed)
        if len(running) + len(ladder[1:]) == 1 or not len(trial.held_out):
            continue
        say(f"Trying {len(running)} looks on {size:,} images.")
        judged = trial.judge_frozen(running, extractor)
        if size < SECOND_SAMPLE:
            kept = _hopeful(judged, trial.held_out, ladder[0] if len(ladder) > 1 else None)
        else:
            judged = _with_larger_sizes(judged, ladder, trial, extractor)
            ladder = []
            kept = _wired(judged, trial, limits)
        tried.update(own.candidate for own in judged)
        dropped += [
            Dropped(str(own.candidate.look), size, trial.held_out.accuracy(own.probe.logits))
            for own in judged
            if own not in kept
        ]
        running = [own.candidate for own in judged if own in kept]

    trial = Trial.of(pool, MOST_IMAGES, seed)
    say(f"Trying {len(running)} look(s) on {len(trial.rows):,} images.")
    judged = _with_larger_sizes(trial.judge_frozen(running, extractor), ladder, trial, extractor)
    finalists = [own.candidate for own in judged]
    untried = [str(own.look) for own in candidates if own not in tried and own not in finalists]
    halves = [_halved(own, trial, extractor) for own in finalists if own.look.depths and not own.look.has_stages]
    return Finalists(trial, judged + trial.judge_frozen(halves, extractor), dropped, untried)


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


def _with_larger_sizes(
    judged: Sequence[Judged], ladder: Sequence[Candidate], trial: Trial, extractor: Extractor
) -> list[Judged]:
    """Climb the `ladder` of one mother's sizes for as long as that pays.

    The first step is the one from the cheapest look to all of `judged`, as the gain of more pixels shows in any mother.
    """
    judged = list(judged)
    if not any(own.candidate in ladder[:1] for own in judged):
        return judged
    before_step = 0
    for larger in ladder[1:]:
        if len(judged) > 1 and _gain(judged, before_step, trial) < WORTH_A_LARGER_SIZE:
            break
        say(f"Trying {larger.look} too.")
        before_step = len(judged) - 1
        judged += trial.judge_frozen([larger], extractor)
    return judged


def _gain(judged: Sequence[Judged], since: int, trial: Trial) -> float:
    """How much the looks after the one at `since` lower the Brier score, if every image gets every look."""
    logits = Cascades(trial, judged, Hierarchy.flat(trial.classes)).solvers(tuple(judged)).logits
    held_out = trial.held_out
    return held_out.mean(held_out.losses(logits[since]) - held_out.losses(logits[-1]))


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
