"""Which images are held out together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

FOLDS = 6
COARSE_FOLDS = 3


def held_out_share(labels: np.ndarray, subjects: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """A mask [n] of whole subjects, with about this share of each class.

    Every class keeps a subject, and gives one if it has two.
    """
    members = members_of(np.arange(len(labels)) if subjects is None else subjects)
    totals = np.bincount(labels)
    wanted = np.maximum(1, np.round(share * totals))
    given = np.zeros_like(totals)
    held = np.zeros(len(labels), dtype=bool)
    for subject in np.random.default_rng(seed).permutation(len(members)):
        rows = members[subject]
        classes, counts = np.unique(labels[rows], return_counts=True)
        if (given[classes] + counts >= totals[classes]).any():
            continue
        shortfall = wanted[classes] - given[classes]
        comes_nearer = np.abs(shortfall - counts).sum() < np.abs(shortfall).sum()
        if comes_nearer or (given[classes] == 0).any():
            held[rows] = True
            given[classes] += counts
            if (given >= wanted).all():
                break
    return held


def can_judge(by_subject: int, by_image: int) -> bool:
    """Whether enough classes have a subject to hold out, of those that have an image to, for a fair estimate."""
    return by_subject >= max(min(2, by_image), by_image / 2)


@dataclass(frozen=True)
class Folds:
    """Images in folds of whole subjects, for cross-validation.

    Args:
        index: Each image's fold [n].
        judged: Whether each image can be judged [n], which takes a subject of another fold to teach its class.
        trains: Whether each image may train [n]. Those of a validation split are only judged.
        subjects: Each image's subject [n].
    """

    index: Tensor
    judged: Tensor
    trains: Tensor
    subjects: Tensor

    @classmethod
    def of(cls, labels: Tensor, subjects: Tensor | None = None, trains: Tensor | None = None, seed: int = 0) -> "Folds":
        """Each subject in turn, the largest first, joins the fold that has least of its classes."""
        subjects = torch.arange(len(labels)) if subjects is None else subjects
        trains = torch.ones(len(labels), dtype=torch.bool) if trains is None else trains
        members = members_of(subjects.numpy())
        order = sorted(np.random.default_rng(seed).permutation(len(members)), key=lambda place: -len(members[place]))

        counts = np.zeros((FOLDS, int(labels.max()) + 1))
        sizes = np.zeros(FOLDS)
        index = np.zeros(len(labels), dtype=np.int64)
        for subject in order:
            rows = members[subject]
            classes, images = np.unique(labels.numpy()[rows], return_counts=True)
            overlap = counts[:, classes] @ images
            coarse_overlap = np.bincount(np.arange(FOLDS) % COARSE_FOLDS, overlap)[np.arange(FOLDS) % COARSE_FOLDS]
            fold = np.lexsort((sizes, overlap, coarse_overlap))[0]
            counts[fold, classes] += images
            sizes[fold] += len(rows)
            index[rows] = fold

        folds = torch.from_numpy(index)
        teaching = torch.zeros(counts.shape[::-1], dtype=torch.bool)
        teaching[labels[trains], folds[trains]] = True
        taught_elsewhere = teaching.sum(1)[labels] > teaching[labels, folds].long()
        return cls(folds, taught_elsewhere, trains, subjects)

    def __iter__(self) -> Iterator[int]:
        """The folds that have images to judge."""
        return iter(self.index[self.judged].unique().tolist())

    def training_rows(self, fold: int | None = None) -> Tensor:
        """The rows that train while this fold is held out, or with none, all that train."""
        mask = self.trains if fold is None else self.trains & (self.index != fold)
        return mask.nonzero()[:, 0]

    def coarse(self) -> "Folds":
        """Fewer folds, for what is costly to fit. Fold i becomes a part of fold i % `COARSE_FOLDS`."""
        return replace(self, index=self.index % COARSE_FOLDS)


def members_of(subjects: np.ndarray) -> list[np.ndarray]:
    """The rows of each subject."""
    sizes = np.unique(subjects, return_counts=True)[1]
    return np.split(np.argsort(subjects, kind="stable"), np.cumsum(sizes)[:-1])


def even_sample(labels: Tensor, most: int, subjects: Tensor | None = None) -> Tensor:
    """At most this many rows, in order. Where there are more, the classes take turns, and within each its subjects.

    A larger sample holds every smaller one.
    """
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    for groups in (subjects, labels):
        if groups is not None:
            order = order[_turns(groups[order]).argsort(stable=True)]
    return order[:most].sort().values


def _turns(groups: Tensor) -> Tensor:
    """For each row, how many of its group come before it."""
    ordered, order = groups.sort(stable=True)
    turns = torch.empty_like(order)
    turns[order] = torch.arange(len(groups)) - torch.searchsorted(ordered, ordered)
    return turns
