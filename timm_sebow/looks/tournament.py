"""Try the frozen looks on ever more images, and spend no more time on those that cannot win."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.held_out import MOST_IMAGES, HeldOut
from ..core.hierarchy import Hierarchy
from ..progress import say
from .candidates import Candidate
from .cascades import Cascades
from .extraction import Extractor
from .policy import POLICY
from .pool import Pool
from .probing import CrossValidation, Probe
from .records import DroppedLook


class Finalists(NamedTuple):
    """`untried` are the larger sizes that were not worth a try."""

    cv: CrossValidation
    probes: list[Probe]
    dropped: list[DroppedLook]
    untried: list[str]


def run_tournament(candidates: Sequence[Candidate], pool: Pool, extractor: Extractor, seed: int) -> Finalists:
    """`candidates` come cheapest first, and the first one always stays.

    Of the costliest model's sizes only the smallest starts, and each larger one follows if the step before has paid.
    """
    sizes = [candidate for candidate in candidates if candidate.look.shares_with(candidates[-1].look)]
    smallest_size, *larger_sizes = sizes or candidates[-1:]
    running = [candidate for candidate in candidates if candidate not in larger_sizes]

    def probes_on(cv: CrossValidation, looks: Sequence[Candidate]) -> list[Probe]:
        say(f"Cross-validating {', '.join(str(candidate.look) for candidate in looks)} on {len(cv.rows):,} images.")
        return cv.probe_frozen(looks, extractor)

    dropped = []
    for images in sorted({max(size, POLICY.sample_per_class * pool.classes) for size in POLICY.samples}):
        if len(running) == 1 or POLICY.sample_growth * images > min(len(pool), MOST_IMAGES):
            break
        sample = CrossValidation.of(pool, images, seed)
        probes = probes_on(sample, running) if len(sample.held_out) else []
        for place, probe in enumerate(probes):
            allowance = POLICY.small_size_allowance if larger_sizes and probe.candidate is smallest_size else 0.0
            if any(_cannot_beat(probe, cheaper, sample.held_out, allowance) for cheaper in probes[:place]):
                running.remove(probe.candidate)
                accuracy = sample.held_out.accuracy(probe.logits)
                dropped.append(DroppedLook(look=str(probe.candidate.look), images=len(sample.rows), accuracy=accuracy))

    cv = CrossValidation.of(pool, MOST_IMAGES, seed)
    probes = probes_on(cv, running)
    before_step = (
        0  # The first step is from the cheapest look to them all, as what more pixels gain shows in any model.
    )
    while larger_sizes and smallest_size in running:
        if len(probes) > 1 and _sure_gain(probes, before_step, cv) < POLICY.gain_for_larger_size:
            break
        before_step = len(probes) - 1
        probes += probes_on(cv, [larger_sizes.pop(0)])
    return Finalists(cv, probes, dropped, [str(candidate.look) for candidate in larger_sizes])


def _cannot_beat(probe: Probe, cheaper: Probe, held_out: HeldOut, allowance: float) -> bool:
    """Whether it gains next to nothing on the cheaper one, even with the benefit of the doubt."""
    gain = held_out.losses(cheaper.logits) - held_out.losses(probe.logits)
    doubt = POLICY.benefit_of_doubt * held_out.standard_error(gain)
    return held_out.mean(gain) + doubt + allowance < POLICY.least_gain


def _sure_gain(probes: Sequence[Probe], since: int, cv: CrossValidation) -> float:
    """How much the looks after the one at `since` lower the Brier score together, less a standard error."""
    logits = Cascades(cv.held_out, Hierarchy.flat(cv.classes)).solvers(tuple(probes)).logits
    gain = cv.held_out.losses(logits[since]) - cv.held_out.losses(logits[-1])
    return cv.held_out.mean(gain) - cv.held_out.standard_error(gain)
