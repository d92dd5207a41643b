"""What solvers remember of the training images, so that they can say "unknown". No image is kept."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.solver import Solver

QUANTILES = 1001


def held_out_likeness(x: Tensor, labels: Tensor, trained: Tensor, sums: Tensor) -> Tensor:
    """Each image's cosine to the nearest class [n]. One that is among the `sums` [K, D] is taken out of its own."""
    direction = F.normalize(x)
    own = F.normalize(sums[labels] - x * (trained > 0)[:, None])
    return (direction @ F.normalize(sums).T).scatter(1, labels[:, None], (direction * own).sum(1, keepdim=True)).amax(1)


def remember(
    solvers: Sequence[Solver], centres: Sequence[Tensor], sums: Sequence[Tensor], likeness: Tensor, taken: Tensor
) -> None:
    """`likeness` [n, solvers] is that of held-out images, of which solver `taken` [n] answered each.

    Solvers' cosines are brought to one scale, so that a solver that answers few images needs no quantiles of its own.
    """
    spread, mean = torch.std_mean(likeness, 0, correction=0)
    spread = spread.clamp(min=1e-6)
    scores = ((likeness - mean) / spread).gather(1, taken[:, None])[:, 0]
    # Under the k-th lowest of n scores lie k in n + 1 new images.
    ranks = (torch.linspace(0, 1, QUANTILES) * (len(scores) + 1)).long().clamp(1, len(scores)) - 1
    quantiles = scores.sort().values[ranks]
    for index, solver in enumerate(solvers):
        memory = centres[index], F.normalize(sums[index]), mean[index] + spread[index] * quantiles
        solver.centre, solver.means, solver.cutoffs = (each.to(solver.weight).contiguous() for each in memory)
