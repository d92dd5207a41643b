"""Ridge regression on features that come in parts, such as a model's readings at several depths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .held_out import class_weights

CHUNK = 1024
# A channel's variance is raised by this share of its part's mean, so that a nearly dead channel is not blown up.
VARIANCE_FLOOR = 0.1
Features = Callable[[Tensor], Tensor]
"""Gives the features [m, D] of rows [m]. They are asked for a chunk at a time, so they need not fit in memory."""


@dataclass(frozen=True)
class Scaling:
    """Takes the `centre` [D] from features, multiplies them by `scale` [D], and gives each part unit length."""

    centre: Tensor
    scale: Tensor
    widths: Sequence[int]

    @classmethod
    def of(
        cls, features: Features, rows: Tensor, weights: Tensor, widths: Sequence[int], as_they_are: int
    ) -> "Scaling":
        """From training rows with these weights. Channels are standardised, except in the first parts `as_they_are`."""
        sums = torch.zeros(2, sum(widths), dtype=torch.float64)
        for chunk, shares in zip(rows.split(CHUNK), (weights / weights.sum()).double().split(CHUNK), strict=True):
            x = features(chunk).double()
            sums[0] += shares @ x
            sums[1] += shares @ x.square()
        variances = (sums[1] - sums[0].square()).clamp(min=0).split(list(widths))
        scales = [(part + VARIANCE_FLOOR * part.mean() + 1e-30).rsqrt() for part in variances]
        scales = [
            torch.ones_like(scale) if part < as_they_are else scale / scale.max() for part, scale in enumerate(scales)
        ]
        return cls(sums[0].float(), torch.cat(scales).float(), widths)

    def __call__(self, x: Tensor) -> Tensor:
        parts = ((x - self.centre) * self.scale).split(list(self.widths), 1)
        return torch.cat([F.normalize(part) for part in parts], 1)


class Ridge:
    """What all regressions on some training rows share, whatever their penalties. Every class counts alike.

    With fewer rows than features it keeps the rows and solves among them. Otherwise it keeps their Gram matrix, which
    does not grow with the rows.

    Args:
        targets: Gives the class probabilities [m, K] to learn for rows [m], where those are not just the labels.
    """

    def __init__(
        self,
        features: Features,
        rows: Tensor,
        labels: Tensor,
        classes: int,
        widths: Sequence[int],
        as_they_are: int = 1,
        targets: Features | None = None,
    ) -> None:
        self.widths = list(widths)
        self.weights = class_weights(labels[rows], classes)[labels[rows]]
        self.scaling = Scaling.of(features, rows, self.weights, widths, as_they_are)

        def centred_targets(chunk: Tensor) -> Tensor:
            shares = F.one_hot(labels[chunk], classes) if targets is None else targets(chunk)
            return shares - 1 / classes

        self.among_rows = len(rows) < sum(widths)
        if self.among_rows:
            self.parts = self.scaling(features(rows)).split(self.widths, 1)
            self.kernels = [part @ part.T for part in self.parts]
            self.targets = centred_targets(rows)
        else:
            self.gram = torch.zeros(sum(widths), sum(widths))
            self.targets = torch.zeros(sum(widths), classes)
            for chunk, weights in zip(rows.split(CHUNK), self.weights.split(CHUNK), strict=True):
                x = self.scaling(features(chunk))
                weighted = x.T * weights
                self.gram.addmm_(weighted, x)
                self.targets.addmm_(weighted, centred_targets(chunk))

    def solve(self, strengths: Sequence[float]) -> Tensor:
        """The weight [K, D] for scaled features. A part's strength is one over its penalty, and 0 leaves it out."""
        if self.among_rows:
            kernel = torch.diag(1 / self.weights)
            for strength, own in zip(strengths, self.kernels, strict=True):
                if strength:
                    kernel.add_(own, alpha=strength)
            dual = torch.cholesky_solve(self.targets, torch.linalg.cholesky(kernel)).T
            blocks = [
                strength * dual @ part if strength else torch.zeros(len(dual), part.shape[1])
                for strength, part in zip(strengths, self.parts, strict=True)
            ]
            return torch.cat(blocks, 1)

        by_column = torch.tensor(strengths).repeat_interleave(torch.tensor(self.widths))
        used = by_column.nonzero()[:, 0]
        gram = self.gram[used[:, None], used]
        gram.diagonal().add_(1 / by_column[used])
        weight = torch.zeros_like(self.targets)
        weight[used] = torch.cholesky_solve(self.targets[used], torch.linalg.cholesky(gram))
        return weight.T
