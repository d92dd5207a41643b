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


class Dropped(NamedTuple):
    """A look that was given up, with its balanced accuracy on a sample of this many images."""

    look: str
    images: int
    accuracy: float


class Finalists(NamedTuple):
    trial: Trial
    judged: list[Judged]
    dropped: list[Dropped]


def run_tournament(
    candidates: Sequence[Candidate], pool: Pool, extractor: Extractor, limits: Limits, seed: int
) -> Finalists:
    """`candidates` come cheapest first, and the first one always stays."""
    dropped = []
    for size in sample_sizes(len(pool), pool.classes):
        trial = Trial.of(pool, size, seed)
        if len(candidates) == 1 or not len(trial.held_out):
            continue
        say(f"Trying {len(candidates)} looks on {size:,} images.")
        judged = trial.judge_frozen(candidates, extractor)
        kept = _hopeful(judged, trial.held_out) if size < SECOND_SAMPLE else _wired(judged, trial, limits)
        dropped += [
            Dropped(str(own.candidate.look), size, trial.held_out.accuracy(own.probe.logits))
            for own in judged
            if own not in kept
        ]
        candidates = [own.candidate for own in judged if own in kept]

    trial = Trial.of(pool, MOST_IMAGES, seed)
    say(f"Trying {len(candidates)} look(s) on {len(trial.rows):,} images.")
    judged = trial.judge_frozen(candidates, extractor)
    halves = [_halved(own, trial, extractor) for own in candidates if own.look.depths and not own.look.has_stages]
    return Finalists(trial, judged + trial.judge_frozen(halves, extractor), dropped)


def sample_sizes(images: int, classes: int) -> list[int]:
    """Of the rounds before the last."""
    first = max(FIRST_SAMPLE, FIRST_SAMPLE_PER_CLASS * classes)
    second = max(SECOND_SAMPLE, 3 * first)
    return [size for size in (first, second) if GROWTH * size <= min(images, MOST_IMAGES)]


def _hopeful(judged: Sequence[Judged], held_out: HeldOut) -> list[Judged]:
    """Without each look that, even with the benefit of the doubt, gains next to nothing on a cheaper one."""
    losses = [held_out.losses(own.probe.logits) for own in judged]

    def is_beaten(dear: int, cheap: int) -> bool:
        gain = losses[cheap] - losses[dear]
        return held_out.mean(gain) + DOUBT * held_out.standard_error(gain) < LEVEL_LOSS / 2

    return [own for dear, own in enumerate(judged) if not any(is_beaten(dear, cheap) for cheap in range(dear))]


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
