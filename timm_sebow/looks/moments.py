"""Linear probes by ridge regression, whose leave-one-out answers are exact and need no further fit."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..heads.calibration import best_inverse_temperature, brier

# For features of unit length.
PENALTIES = (0.3, 1.0, 3.0)


def class_weights(labels: Tensor, classes: int) -> Tensor:
    """[K]: under these, every class counts alike, and an image counts 1 on average."""
    return len(labels) / classes / labels.bincount(minlength=classes).clamp(min=1)


@dataclass(frozen=True)
class Probe:
    """`weight` [K, D] gives logits. It is the regression's own, times `sharpness`."""

    weight: Tensor
    sharpness: float
    penalties: Tensor  # [D]
    factor: Tensor  # [D, D]: the Cholesky factor of the penalised Gram matrix

    def held_out(self, x: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """For training images [n, D] that had these `weights` [n]: the logits of a probe fitted without each."""
        leverage = weights * torch.linalg.solve_triangular(self.factor, x.T, upper=False).square().sum(0)
        leverage = leverage.clamp(max=1 - 1e-4)[:, None]
        own = (x @ self.weight.T).scatter_add(1, labels[:, None], -self.sharpness * leverage)
        return own / (1 - leverage)


@dataclass(frozen=True)
class Judges:
    """The images on which probes are compared: features [n, D], labels [n] and weights [n].

    `trained` [n] is the weight that each had in the fit, which is 0 for those of a validation split. `often` [n]
    is how many of the data's images each stands for.
    """

    x: Tensor
    labels: Tensor
    weights: Tensor
    trained: Tensor
    often: Tensor

    def mean(self, values: Tensor) -> float:
        return float(values.float() @ self.weights / self.weights.sum())


class Moments:
    """All that a probe needs of the training images, gathered batch by batch, in memory that does not grow."""

    def __init__(self, width: int, weights: Tensor) -> None:
        self.weights = weights  # [K]
        self.gram, self.sums = torch.zeros(width, width), torch.zeros(len(weights), width)

    def add(self, x: Tensor, labels: Tensor) -> None:
        self.gram.addmm_(x.T * self.weights[labels], x)
        self.sums.index_add_(0, labels, x)

    def probe(self, columns: Tensor, penalties: Tensor, judges: Judges) -> tuple[Probe, Tensor]:
        """The probe on these features, and its held-out logits for the `judges`."""
        gram = self.gram[columns[:, None], columns]
        gram.diagonal().add_(penalties)
        factor = torch.linalg.cholesky(gram)
        weight = torch.cholesky_solve(self.sums[:, columns].T * self.weights, factor).T
        scores = Probe(weight, 1.0, penalties, factor).held_out(judges.x[:, columns], judges.labels, judges.trained)
        sharpness = best_inverse_temperature(scores, judges.labels, judges.weights)
        return Probe(sharpness * weight, sharpness, penalties, factor), sharpness * scores

    def best_probe(self, columns: Tensor, judges: Judges) -> tuple[Probe, Tensor]:
        """The same, with the penalty that does best."""
        tried = (self.probe(columns, torch.full((len(columns),), each), judges) for each in PENALTIES)
        return min(tried, key=lambda pair: judges.mean(brier(pair[1].softmax(1), judges.labels)))


@dataclass(frozen=True)
class Fitted:
    """A probe on raw features, with the training images' held-out logits [n, K] and their summed directions [K, D]."""

    centre: Tensor
    weight: Tensor
    held_out: Tensor
    sums: Tensor
    lengths: Tensor  # [n]: each image's distance from the centre

    def linear(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a linear layer that ranks the classes alike, and is as sure of an average image."""
        weight = self.weight / self.lengths.mean().clamp(min=1e-6)
        return weight, -weight @ self.centre

    def linear_held_out(self) -> Tensor:
        """The held-out logits of that layer."""
        return self.held_out * (self.lengths / self.lengths.mean().clamp(min=1e-6))[:, None]


def fit_probe(features: Tensor, labels: Tensor, classes: int) -> Fitted:
    """For features [n, D] that fit in memory."""
    features, weights = features.float().nan_to_num(), class_weights(labels, classes)
    centre = weights[labels] @ features / weights[labels].sum()
    x, moments = F.normalize(features - centre), Moments(features.shape[1], weights)
    moments.add(x, labels)
    judges = Judges(x, labels, weights[labels], weights[labels], torch.ones(len(x)))
    probe, held_out = moments.best_probe(torch.arange(x.shape[1]), judges)
    return Fitted(centre, probe.weight, held_out, moments.sums, (features - centre).norm(dim=1))


def even_sample(labels: Tensor, most: int) -> Tensor:
    """At most this many rows, in order. Where there are more, the classes take turns to give theirs."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    order = order[labels[order].argsort(stable=True)]
    turns = torch.arange(len(labels)) - torch.searchsorted(labels[order], labels[order])
    return order[turns.argsort(stable=True)[:most]].sort().values
