"""Cross-validate the frozen looks, and spend no time on large sizes that are unlikely to win."""

from collections.abc import Sequence

from ..core.hierarchy import Hierarchy
from ..progress import say
from .candidates import Candidate
from .cascades import Cascades
from .extraction import Extractor
from .policy import POLICY
from .probing import CrossValidation, Probe


def run_tournament(candidates: Sequence[Candidate], cv: CrossValidation, extractor: Extractor) -> list[Probe]:
    """Of the costliest model's sizes only the smallest starts, and each larger one follows if the step before has paid.

    The first step is from the cheapest look to all that started, as the gain of more pixels shows in any model.
    """

    def probes_of(looks: Sequence[Candidate]) -> list[Probe]:
        say(f"Trying {', '.join(str(candidate.look) for candidate in looks)} on {len(cv.rows):,} images.")
        return cv.probe_frozen(looks, extractor)

    larger_sizes = [candidate for candidate in candidates if candidate.look.shares_with(candidates[-1].look)][1:]
    probes = probes_of([candidate for candidate in candidates if candidate not in larger_sizes])
    before_step = 0
    for larger in larger_sizes:
        if len(probes) > 1 and _sure_gain(probes, before_step, cv) < POLICY.gain_for_larger_size:
            break
        before_step = len(probes) - 1
        probes += probes_of([larger])
    return probes


def _sure_gain(probes: Sequence[Probe], since: int, cv: CrossValidation) -> float:
    """How much the looks after the one at `since` lower the Brier score together, less a standard error."""
    logits = Cascades(cv.held_out, Hierarchy.flat(cv.classes)).solvers(tuple(probes)).logits
    gain = cv.held_out.losses(logits[since]) - cv.held_out.losses(logits[-1])
    return cv.held_out.mean(gain) - cv.held_out.standard_error(gain)
