"""The promise to a teacher: a threshold at which cheap looks change few enough of its answers.

The thresholds are tested in a fixed order, from the safest down, and the first that fails ends the search. So the
confidence of one test holds for the whole search (Jazbec et al., "Fast yet Safe", 2024).
"""

from collections.abc import Sequence

from torch import Tensor

from ..core.recall import CONFIDENCE, cases_needed, effective_count, lower_bound
from ..errors import InputError
from .cascades import Cascades, Option
from .choice import wirings
from .policy import POLICY
from .probing import Probe


def check_enough(subjects: Tensor, agreement: float) -> None:
    """Refuse images [n] of so few subjects that not even agreeing on them all would show the promise."""
    count = effective_count(subjects)
    needed = cases_needed(agreement)
    if count >= needed:
        return
    given = f"{len(subjects):,} images"
    if count < len(subjects):
        given += f", which show some subjects several times and so count as {int(count):,},"
    raise InputError(
        f"{given} are too few to promise an agreement of {100 * agreement:g}% with {CONFIDENCE:.0%} confidence. That "
        f"takes {needed:,} images of different subjects, and about {5 * needed:,} leave room for a good saving: add "
        "images, or lower --agreement."
    )


def lowest_safe(agreements: Sequence[float], cases: float, promised: float) -> int:
    """Of rising thresholds with these agreements, the place of the lowest that passes, or else of the last."""
    failed = [place for place, agreement in enumerate(agreements[:-1]) if lower_bound(agreement, cases) < promised]
    return max(failed, default=-1) + 1


def keep_promise(cascades: Cascades, students: Sequence[Probe], teacher: Probe, promised: float) -> Option:
    """The students that look cheapest, at the lowest threshold that keeps the promise, or else the teacher alone.

    Only one wiring is tested, since the best of several tests would be a lucky one. It is picked by the students' own
    probabilities, without regard to which of their answers were wrong.
    """
    # Under these thresholds, a student would keep even the images that it is wholly unsure of.
    thresholds = [threshold for threshold in POLICY.teacher_thresholds if threshold > 1.1 / cascades.classes]
    dials = [cascades.options((*wiring, teacher), thresholds) for wiring in wirings(students) if len(wiring) < 3]
    (alone,) = cascades.options((teacher,), thresholds)

    def expected_macs(dial: Sequence[Option]) -> float:
        # The bound takes about half of the room that the promise leaves.
        return min(option.score.macs for option in dial if option.expected_errors <= (1 - promised) / 2)

    dial = min(dials, key=expected_macs, default=[alone])
    cases = effective_count(cascades.held_out.subjects)
    safe = dial[lowest_safe([option.score.accuracy for option in dial], cases, promised) :]
    cheapest = min(reversed(safe), key=lambda option: option.score.macs)
    return cheapest if cheapest.score.macs < POLICY.costliest_tree * alone.score.macs else alone
