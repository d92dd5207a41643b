"""The images on which heads are judged, and choices among heads that no image makes for itself."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.folds import Folds, even_sample
from .calibration import brier

# The most images that are judged, and the most logits that a table of their answers may have.
MOST_IMAGES = 20_000
MOST_LOGITS = 10_000_000


def class_weights(labels: Tensor, classes: int) -> Tensor:
    """[K]: under these, every class counts alike, and an image counts 1 on average."""
    return len(labels) / classes / labels.bincount(minlength=classes).clamp(min=1)


@dataclass(frozen=True)
class HeldOut:
    """The n images whose held-out answers are kept. Every field is [n].

    Args:
        rows: Their places among all the images.
        weights: Under these, which sum to 1, every class counts alike.
        frequencies: Under these, which sum to 1, every class counts as often as the data has it.
    """

    rows: Tensor
    labels: Tensor
    folds: Tensor
    subjects: Tensor
    weights: Tensor
    frequencies: Tensor

    @classmethod
    def of(cls, labels: Tensor, folds: Folds, classes: int, class_sizes: Tensor | None = None) -> "HeldOut":
        """`class_sizes` [K] are those of the data, if these images are only a sample of it."""
        class_sizes = labels.bincount(minlength=classes) if class_sizes is None else class_sizes
        judged = folds.judged.nonzero()[:, 0]
        rows = judged[even_sample(labels[judged], min(MOST_IMAGES, MOST_LOGITS // classes), folds.subjects[judged])]
        own = labels[rows]
        weights = class_weights(own, classes)[own]
        frequencies = weights * class_sizes[own]
        return cls(
            rows, own, folds.index[rows], folds.subjects[rows], weights / weights.sum(), frequencies / frequencies.sum()
        )

    @classmethod
    def of_split(cls, labels: Tensor, subjects: Tensor, classes: int) -> "HeldOut":
        """Every image of a validation split, as one fold."""
        weights = class_weights(labels, classes)[labels]
        even = torch.full_like(weights, 1 / len(labels))
        return cls(torch.arange(len(labels)), labels, torch.zeros_like(labels), subjects, weights / weights.sum(), even)

    def __len__(self) -> int:
        return len(self.rows)

    def places(self) -> dict[int, Tensor]:
        """Each fold's places among these images."""
        return {fold: (self.folds == fold).nonzero()[:, 0] for fold in self.folds.unique().tolist()}

    def mean(self, values: Tensor) -> float:
        return float(values.float() @ self.weights)

    def accuracy(self, logits: Tensor) -> float:
        """The balanced accuracy of answers [n, K]."""
        return self.mean(logits.argmax(1) == self.labels)

    def losses(self, logits: Tensor) -> Tensor:
        """Brier scores [n], as if one more answer were wrong (Platt, 1999): a few right ones earn no certainty."""
        probabilities = logits.float().softmax(1)
        runner_up = logits.scatter(1, self.labels[:, None], -torch.inf).argmax(1)
        return brier(probabilities, self.labels).lerp(brier(probabilities, runner_up), 1 / (len(self) + 2))

    def choose(self, losses: Tensor) -> tuple[int, dict[int, int]]:
        """From C alternatives' losses [C, n]: the best, and for each fold the best by the other folds' images."""
        weighted = losses * self.weights
        by_fold = {fold: int(weighted[:, self.folds != fold].sum(1).argmin()) for fold in self.places()}
        return int(weighted.sum(1).argmin()), by_fold

    def standard_error(self, values: Tensor, weights: Tensor | None = None) -> float:
        """Of `mean(values)`, or of their mean under other weights. The images of one subject count as one draw."""
        weights = self.weights if weights is None else weights
        return float(self._by_subject((values.float() - values.float() @ weights) * weights).norm())

    def accuracy_error(self, right: Tensor) -> float:
        """The same for a share of right answers, which leaves room for a wrong subject even where none was seen."""
        subjects = 1 / float(self._by_subject(self.weights).square().sum())
        return math.hypot(self.standard_error(right), 1 / (subjects + 4))

    def _by_subject(self, values: Tensor) -> Tensor:
        return self.subjects.unique(return_inverse=True)[1].bincount(values)
