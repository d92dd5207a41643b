"""The promise to a teacher: a threshold at which cheap looks change few enough of its answers.

The thresholds are tested in a fixed order, from the safest down, and the first that fails ends the search. So the
confidence of one test holds for the whole search (Jazbec et al., "Fast yet Safe", 2024).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.recall import CONFIDENCE, cases_needed, effective_count, lower_bound
from ..errors import InputError
from .cascade import answering_look

AGREEMENT = 0.98
# A tree that costs more than this share of its teacher would be no faster.
DEAREST = 0.9
THRESHOLDS = (1.0, *(round(1 - float(f"{doubt:.2g}"), 6) for doubt in torch.logspace(-4, -0.1, 64).tolist()))


class Votes(NamedTuple):
    """What one look says of n images that it has not learned from.

    Args:
        sureness: The log-probability of its best class [n].
        agrees: Whether that is the teacher's class [n].
        macs: What it adds to the cost of an image that reaches it.
    """

    sureness: Tensor
    agrees: Tensor
    macs: float

    @classmethod
    def of(cls, logits: Tensor, answers: Tensor, macs: float) -> "Votes":
        """From the look's logits [n, K] and the teacher's answers [n]."""
        sureness, best = logits.log_softmax(1).max(1)
        return cls(sureness, best == answers, macs)

    def select(self, rows: Tensor) -> "Votes":
        return Votes(self.sureness[rows], self.agrees[rows], self.macs)


@dataclass(frozen=True)
class Outcome:
    """How looks, of which the last is the teacher, fare at one threshold.

    Args:
        taken: The look that answers each image [n].
        expected: The agreement that the looks' own probabilities foretell.
    """

    threshold: float
    taken: Tensor
    agreement: float
    expected: float
    macs: float

    @classmethod
    def of(cls, looks: Sequence[Votes], threshold: float) -> "Outcome":
        taken = answering_look([look.sureness[:, None] for look in looks], threshold)
        answered = taken, torch.arange(len(taken))
        agrees = torch.stack([look.agrees for look in looks])[answered]
        sureness = torch.stack([look.sureness for look in looks])[answered]
        costs = torch.tensor([look.macs for look in looks], dtype=torch.float64).cumsum(0)
        means = (float(values.double().mean()) for values in (agrees, sureness.exp(), costs[taken]))
        return cls(threshold, taken, *means)


class Promise(NamedTuple):
    """
    Args:
        wiring: The places of the looks that stand before the teacher. It is empty if they would save next to nothing.
        lower_bound: With `CONFIDENCE`, the agreement on new images is no lower.
    """

    wiring: tuple[int, ...]
    outcome: Outcome
    lower_bound: float


def teacher_votes(images: int, macs: float) -> Votes:
    return Votes(torch.zeros(images), torch.ones(images, dtype=torch.bool), macs)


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


def make_promise(
    looks: Sequence[Votes],
    wirings: Sequence[tuple[int, ...]],
    teacher: Votes,
    subjects: Tensor,
    agreement: float,
    classes: int,
) -> Promise:
    """The wiring that looks cheapest, at the lowest threshold that keeps the promise.

    Only one wiring is tested, since the best of several tests would be a lucky one. It is picked by the looks' own
    probabilities, without regard to which of their answers were wrong.

    Args:
        wirings: Each has the places of some `looks`, cheapest first.
        subjects: Of the images [n].
    """
    # Under these thresholds, a look would keep even the images that it is wholly unsure of.
    thresholds = [threshold for threshold in THRESHOLDS if threshold > 1.1 / classes]
    alone = Promise((), Outcome.of([teacher], 1.0), 1.0)

    def dial(wiring: tuple[int, ...]) -> list[Outcome]:
        return [Outcome.of([*(looks[place] for place in wiring), teacher], threshold) for threshold in thresholds]

    def foretold_macs(wiring: tuple[int, ...]) -> float:
        # The bound takes about half of the room that the promise leaves.
        return min(outcome.macs for outcome in dial(wiring) if outcome.expected >= (1 + agreement) / 2)

    wiring = min(wirings, key=foretold_macs, default=())
    count = effective_count(subjects)
    promise = alone
    for outcome in dial(wiring):
        bound = lower_bound(outcome.agreement, count)
        if bound < agreement:
            break
        if outcome.macs < min(promise.outcome.macs, DEAREST * teacher.macs):
            promise = Promise(wiring, outcome, bound)
    return promise
