"""Trees that grow during training, where the classes are still mixed."""

import math

import torch
from torch import Generator, Tensor, nn

from ..layer import Forest
from .sweep import Sweep

# Unless a depth limit asks for more, a round divides half of the leaves.
GROWTH = 1.5


def plan_rounds(leaves: int, max_depth: int | None) -> list[int]:
    """How many splits each round adds on the way to `leaves`. A round lengthens a path by one split at most."""
    rounds: list[int] = []
    size = 1
    while size < leaves:
        wanted = math.ceil(size * GROWTH)
        if max_depth is not None:
            # Not fewer than the remaining rounds can double up to the end.
            wanted = max(wanted, math.ceil(leaves / 2 ** (max_depth - len(rounds) - 1)))
        rounds.append(min(leaves, wanted) - size)
        size += rounds[-1]
    return rounds


@torch.no_grad()
def grow(forest: Forest, count: int, x: Tensor, generator: Generator | None = None) -> None:
    """Divide the `count` leaves of each tree that have the highest entropy, weighted by the samples that they hold.

    Both halves inherit the leaf's distribution, so predictions do not change. Each new split has a random direction,
    and passes through the centre of the samples of `x` [B, C] that reach its leaf. The parameters are replaced.
    """
    entropy = -(forest.counts * forest.distributions().log()).sum(1)
    divided = entropy.topk(count).indices

    inputs = forest.inputs(x)
    reach = Sweep(forest).down(inputs)[1].take_along_dim(divided.unsqueeze(2), 1).clamp(min=forest.tiny)
    centres = reach @ inputs.transpose(1, 2) / reach.sum(2, keepdim=True)
    weight, mask = forest.random_splits(count, generator)
    forest.weight = nn.Parameter(torch.cat([forest.weight, weight], 1))
    forest.bias = nn.Parameter(torch.cat([forest.bias, -(weight * centres).sum(2)], 1))
    forest.mask = torch.cat([forest.mask, mask], 1)

    index = divided.unsqueeze(1).expand(-1, forest.counts.shape[1], -1)
    half = forest.counts.gather(2, index) / 2
    forest.counts = torch.cat([forest.counts.scatter(2, index, half), half], 2)
    forest.divides = torch.cat([forest.divides, divided], 1)
    forest.rounds.append(count)
