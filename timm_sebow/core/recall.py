"""Recall targets: how one fares on some images, and the bias on its classes' logits that held-out images ask for."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NotRequired, TypedDict

import torch
from scipy.special import betaincinv, stdtrit
from torch import Tensor

from ..data.splits import fold
from ..errors import InputError
from .hierarchy import Hierarchy
from .targets import Target, bias_of, without_bias

CONFIDENCE = 0.9
# A promise rests on the hardest few images. It is given up if under this share of the other images would pass,
LEAST_PASSING = 1 / 3
# unless that is still this share of those that pass without a promise.
LEAST_PASSING_OF_AIMED = 0.85
# With no promise, held-out images may have all but this share of the misses that the target allows.
MARGIN = 0.1
# Beyond this, a model would give next to every image the same answer. The target is then left unmet.
MOST_FALSE_ALARMS = 0.95
# The other targets whose price a run records.
ALTERNATIVES = (0.8, 0.9, 0.95, 0.98, 0.99)
# Subjects are alike as far as this share of the images, those that fare worst, gathers in some of them.
WORST_SHARE = 0.25
MOST_BIAS = 24.0
_HALVINGS = 13
_SWEEPS = 6


class Met(TypedDict):
    """How a target fares on some images, as `metrics.json` holds it under `recall`. A share of no images is None."""

    name: str
    classes: list[int]
    target: float
    images: NotRequired[int]  # Of those classes. Runs of format 4 lack it.
    recall: float | None
    lower_bound: float  # With `CONFIDENCE`, the recall on new images is no lower.
    subjects: int  # The independent cases that the images are worth
    subjects_needed: int  # With fewer, not even catching them all shows that the target is met.
    false_alarms: float | None  # The share of the other images that are given one of the classes.
    false_alarms_before: float | None  # The same with the bias taken off
    alternatives: NotRequired[list["Met"]]  # On held-out images: what other targets for these classes would give


def is_promised(met: Met) -> bool:
    return met["lower_bound"] >= met["target"]


def shortfall(met: Met) -> float:
    """How far the recall that was seen is below the target."""
    return 0.0 if met["recall"] is None else max(0.0, met["target"] - met["recall"])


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
    return float(betaincinv(hits, count - hits + 1, 1 - CONFIDENCE)) if hits > 0 else 0.0


def cases_needed(share: float) -> int:
    """The fewest independent cases, all of them hits, whose `lower_bound` reaches this share."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(share))


def effective_count(subjects: Tensor, scores: Tensor | None = None) -> float:
    """How many independent cases these images [n] are worth.

    Args:
        scores: How well each image fared [n]. They show how alike a subject's images are, even if none was a mistake.
            Without them, a subject's images are taken to fare exactly alike, which gives the least count (Kish).
    """
    _, numbers, sizes = subjects.unique(return_inverse=True, return_counts=True)
    images = len(subjects)
    least = float(images**2 / sizes.double().square().sum()) if images else 0.0
    if scores is None or len(sizes) in (0, 1, images):
        return least
    is_worst = (scores <= scores.float().quantile(WORST_SHARE)).double()
    deviations = is_worst - is_worst.mean()
    if not deviations.any():
        return least
    variance = numbers.bincount(deviations).square().sum() * len(sizes) / (len(sizes) - 1)
    design_effect = variance / deviations.square().sum()
    # Few subjects give a rough estimate of that effect (Korn and Graubard, 1998).
    allowance = (stdtrit(images - 1, CONFIDENCE) / stdtrit(len(sizes) - 1, CONFIDENCE)) ** 2
    return float((allowance * images / design_effect).clamp(least, images))


def cases_among(logits: Tensor, labels: Tensor, subjects: Tensor) -> float:
    """The `effective_count` of held-out answers [n, K], each of which fares as well as its true class leads."""
    others = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return effective_count(subjects, logits.gather(1, labels[:, None])[:, 0] - others)


def recall_columns(output: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
    """What `judge_targets` needs of a model's log-probabilities [B, K]."""
    columns = {"predicted": output.argmax(1), "likeliest": without_bias(output, targets).argmax(1)}
    if targets:
        columns["target_leads"] = torch.stack([target.lead(output.float()) for target in targets], 1)
    return columns


def judge_targets(targets: Sequence[Target], columns: Mapping[str, Tensor]) -> list[Met]:
    """How each fares on some images. `columns` are their `labels`, `subjects` and `recall_columns`."""
    return [_judge(target, columns, columns["target_leads"][:, index]) for index, target in enumerate(targets)]


def _judge(target: Target, columns: Mapping[str, Tensor], leads: Tensor) -> Met:
    wanted = target.includes(columns["labels"])
    called = target.includes(columns["predicted"])
    count = effective_count(columns["subjects"][wanted], leads[wanted])
    recall = _share(called[wanted])
    return Met(
        name=target.name,
        classes=list(target.classes),
        target=target.recall,
        images=int(wanted.sum()),
        recall=recall,
        lower_bound=lower_bound(recall or 0.0, count),
        subjects=math.floor(count),
        subjects_needed=cases_needed(target.recall),
        false_alarms=_share(called[~wanted]),
        false_alarms_before=_share(target.includes(columns["likeliest"])[~wanted]),
    )


def _share(flags: Tensor) -> float | None:
    return int(flags.sum()) / len(flags) if len(flags) else None


@dataclass(frozen=True)
class RecallTuner:
    """Sets targets on n held-out images.

    Args:
        answer: Gives the logits [n, K] of the whole model, with its routing, under a bias [K].
        labels, subjects: Of those images [n].
    """

    answer: Callable[[Tensor], Tensor]
    labels: Tensor
    subjects: Tensor
    classes: int

    def tune(self, targets: Sequence[Target]) -> list[Target]:
        """Each with its least bias. If they cannot all be met, the biases are those that come nearest."""
        tried = []
        # One target's bias takes images from the others, so they take turns. Promises may clash where targets do not.
        for promising in (True, False):
            tuned = list(targets)
            tried.append(tuned)
            for _ in range(_SWEEPS):
                before = tuned
                for index in range(len(targets)):
                    tuned = self._raised(tuned, index, promising)
                    tried.append(tuned)
                if tuned == before:
                    break
            if tuned == before and not self._shortfall(tuned):
                return tuned
        return min(tried, key=self._shortfall)

    def record(self, tuned: Sequence[Target]) -> list[Met]:
        """How each target fares, and how others would in its place while the rest keep their bias."""
        record = self._judge(tuned)
        for index, met in enumerate(record):
            met["alternatives"] = []
            for share in sorted(set(ALTERNATIVES) - {met["target"]}):
                other = self._raised(_changed(tuned, index, recall=share, bias=0.0), index, promising=True)
                met["alternatives"].append(self._judge(other)[index])
        return record

    def _judge(self, targets: Sequence[Target]) -> list[Met]:
        columns = recall_columns(self.answer(bias_of(targets, self.classes)), targets)
        return judge_targets(targets, columns | {"labels": self.labels, "subjects": self.subjects})

    def _shortfall(self, targets: Sequence[Target]) -> float:
        return sum(map(shortfall, self._judge(targets)))

    def _raised(self, targets: list[Target], index: int, promising: bool) -> list[Target]:
        """With enough bias for one target: enough to promise it if that is affordable, and else to aim at it."""
        aimed = self._least(targets, index, _is_on_target)
        if not promising:
            return aimed
        promised = self._least(aimed, index, is_promised)
        met = self._judge(promised)[index]
        least_passing = min(LEAST_PASSING, LEAST_PASSING_OF_AIMED * _passing(self._judge(aimed)[index]))
        return promised if is_promised(met) and _passing(met) >= least_passing else aimed

    def _least(self, targets: list[Target], index: int, is_enough: Callable[[Met], bool]) -> list[Target]:
        """With the least bias for one target that is enough, or else the most that `MOST_FALSE_ALARMS` allows."""

        def fares(bias: float) -> Met:
            return self._judge(_changed(targets, index, bias=bias))[index]

        def is_too_much(met: Met) -> bool:
            return _passing(met) < 1 - MOST_FALSE_ALARMS

        low = targets[index].bias
        high = MOST_BIAS
        if is_enough(fares(low)):
            return targets
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            met = fares(middle)
            if is_enough(met) or is_too_much(met):
                high = middle
            else:
                low = middle
        return _changed(targets, index, bias=low if is_too_much(fares(high)) else high)


def _passing(met: Met) -> float:
    """The share of the other images that raise no alarm."""
    return 1 - (met["false_alarms"] or 0.0)


def _is_on_target(met: Met) -> bool:
    """With no images of its classes, nothing speaks for a bias."""
    aim = met["target"] + MARGIN * (1 - met["target"])
    return met["recall"] is None or met["recall"] >= aim or is_promised(met)


def _changed(targets: Sequence[Target], index: int, **fields: Any) -> list[Target]:
    return [replace(target, **fields) if place == index else target for place, target in enumerate(targets)]
