"""Recall targets: a bias on some classes' logits, set on held-out subjects with a margin for their number."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from scipy.stats import beta
from torch import Tensor

from ..data.splits import fold
from ..errors import InputError
from .hierarchy import Hierarchy

CONFIDENCE = 0.9
MOST_BIAS = 24.0
_HALVINGS = 11
_SWEEPS = 6


@dataclass(frozen=True)
class Target:
    """At least the share `recall` of these classes' images must be given one of these classes."""

    name: str
    classes: tuple[int, ...]
    recall: float


class Met(TypedDict):
    """How a target fares on held-out images, as `metrics.json` holds it under `recall`."""

    name: str
    classes: list[int]
    target: float
    recall: float
    lower_bound: float  # With `CONFIDENCE`, the recall on new images is no lower.
    subjects: int
    subjects_needed: int  # With fewer, not even catching them all shows that the target is met.
    false_alarms: float  # The share of the other images that are given one of the classes.
    false_alarms_before: float


def recall_targets(
    recall: Mapping[str, float] | None, class_names: Sequence[str], hierarchy: Hierarchy | None = None
) -> list[Target]:
    """Each name is a class, a named group of the class tree, or several of those joined by +."""
    known: dict[str, Sequence[int]] = {}
    if hierarchy:
        groups = zip(hierarchy.names, hierarchy.members[hierarchy.classes :], strict=True)
        known |= {name: members for name, members in groups if name}
    known |= {name: [label] for label, name in enumerate(class_names)}
    known = {fold(name): members for name, members in known.items()} | known

    def members_of(name: str) -> Sequence[int]:
        return known.get(name) or known.get(fold(name.strip())) or []

    targets = []
    for name, share in (recall or {}).items():
        parts = [name] if members_of(name) else name.split("+")
        unknown = [part for part in parts if not members_of(part)]
        if unknown:
            some = ", ".join(class_names[:10]) + (", ..." if len(class_names) > 10 else "")
            raise InputError(
                f"--recall names {unknown[0]!r}, which is no class and no named group. The classes: {some}."
            )
        classes = sorted({label for part in parts for label in members_of(part)})
        if len(classes) == len(class_names):
            raise InputError(f"--recall {name} covers every class, so no image could be missed.")
        targets.append(Target(name, tuple(classes), share))
    return targets


def lower_bound(share: float, count: float) -> float:
    """Clopper and Pearson's, for a share that was seen among this many independent cases."""
    hits = share * count
    return float(beta.ppf(1 - CONFIDENCE, hits, count - hits + 1)) if hits > 0 else 0.0


def cases_needed(share: float) -> int:
    """The fewest independent cases, all of them hits, whose `lower_bound` reaches this share."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(share))


def effective_count(subjects: Tensor) -> float:
    """How many independent cases these images are worth, if a subject's images all fare alike (Kish)."""
    sizes = subjects.unique(return_counts=True)[1].double()
    return float(sizes.sum() ** 2 / sizes.square().sum()) if len(sizes) else 0.0


def set_recall(
    answer: Callable[[Tensor], Tensor], targets: Sequence[Target], labels: Tensor, subjects: Tensor, classes: int
) -> tuple[Tensor, list[Met]]:
    """The least bias [K] that meets the targets, and how each fares. Add it to the logits of every solver.

    A target with too few subjects to be shown gets the bias that catches all of them. If the targets cannot all be
    met, the result is the bias that comes nearest.

    Args:
        answer: Gives the class [n] that the whole model, with its routing, gives each held-out image under a bias.
        labels, subjects: Of those images [n].
    """
    members = torch.stack([torch.isin(torch.arange(classes), torch.tensor(target.classes)) for target in targets])
    wanted = members[:, labels]
    counts = [effective_count(subjects[rows]) for rows in wanted]

    def called(amounts: Tensor) -> Tensor:
        return members[:, answer(amounts @ members.float())]

    def recall(index: int, calls: Tensor) -> float:
        return float(calls[index, wanted[index]].double().mean()) if counts[index] else 0.0

    def shortfall(index: int, calls: Tensor) -> float:
        reachable = min(targets[index].recall, lower_bound(1.0, counts[index]))
        return max(0.0, reachable - lower_bound(recall(index, calls), counts[index]))

    def total_shortfall(amounts: Tensor) -> float:
        calls = called(amounts)
        return sum(shortfall(index, calls) for index in range(len(targets)))

    def raised(amounts: Tensor, index: int) -> Tensor:
        """With the least amount for one target that meets it."""
        if not shortfall(index, called(amounts)):
            return amounts
        low = amounts
        high = amounts.index_fill(0, torch.tensor(index), MOST_BIAS)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if shortfall(index, called(middle)):
                low = middle
            else:
                high = middle
        return high

    tried = [torch.zeros(len(targets))]
    for turn in range(_SWEEPS * len(targets) if len(targets) > 1 else 1):
        tried.append(raised(tried[-1], turn % len(targets)))
    amounts = min(tried, key=total_shortfall)

    before = called(tried[0])
    after = called(amounts)
    met = [
        Met(
            name=target.name,
            classes=list(target.classes),
            target=target.recall,
            recall=recall(index, after),
            lower_bound=lower_bound(recall(index, after), counts[index]),
            subjects=math.floor(counts[index]),
            subjects_needed=cases_needed(target.recall),
            false_alarms=float(after[index, ~wanted[index]].double().mean().nan_to_num()),
            false_alarms_before=float(before[index, ~wanted[index]].double().mean().nan_to_num()),
        )
        for index, target in enumerate(targets)
    ]
    return amounts @ members.float(), met
