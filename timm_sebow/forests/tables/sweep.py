"""The layer's passes for CPU tables, in place and without autograd, where nothing before the forest needs a gradient.

Shapes are those of `layer`. The weights must be zero outside the mask, as the gradients here keep them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layer import Forest


class Sweep:
    """For a forest of one shape: make a new one after the trees grow."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        trees, splits = forest.divides.shape
        first_leaf = torch.arange(trees)[:, None] * (splits + 1)
        # For each round, its divided leaves as rows of a [T * L, B] matrix.
        self.rows = [(divided + first_leaf).flatten() for divided in forest.divides.split(forest.rounds, 1)]

    @torch.no_grad()
    def down(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each tree's features [T, F, B] -> probabilities of turning right [T, N, B], and μ [T, L, B]."""
        forest = self.forest
        turns = torch.bmm(forest.weight, inputs).add_(forest.bias.unsqueeze(2))
        turns.clamp_(-forest.max_value, forest.max_value).sigmoid_()
        trees, splits, batch = turns.shape
        reach = turns.new_empty(trees, splits + 1, batch)
        reach[:, 0] = 1
        flat = reach.view(-1, batch)
        for rows, turn, right in zip(self.rows, *self._by_round(turns, reach), strict=True):
            parent = flat.index_select(0, rows).clamp_(min=forest.tiny)
            left = parent.view_as(right)
            left.sub_(torch.mul(left, turn, out=right))
            flat.index_copy_(0, rows, parent)
        return turns, reach

    @torch.no_grad()
    def backward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Set the splits' gradients of the log loss, summed over trees and samples. Returns the leaf counts [T, K, L].

        A leaf's share of a sample is μ_l π_ly / P(y | x). Going up the tree, a split's share is the sum of its two
        sides', and the gradient of its value is σ times its share, less the share on its right.
        """
        forest = self.forest
        turns, reach = self.down(inputs)
        targets = F.one_hot(labels, forest.counts.shape[1]).float()
        leaves = forest.distributions().transpose(1, 2).flatten(0, 1)
        shares = reach.view(-1, len(labels)).mul_(leaves @ targets.t())
        reach.mul_(reach.sum(1, keepdim=True).reciprocal_())
        counts = (shares @ targets).view(*reach.shape[:2], -1).transpose(1, 2)
        for rows, turn, right in reversed(list(zip(self.rows, *self._by_round(turns, reach), strict=True))):
            both = shares.index_select(0, rows)
            turn.mul_(both.view_as(right).add_(right)).sub_(right)
            shares.index_copy_(0, rows, both)
        forest.weight.grad = torch.bmm(turns, inputs.transpose(1, 2))
        if forest.max_features < inputs.shape[1]:
            forest.weight.grad.mul_(forest.mask)
        forest.bias.grad = turns.sum(2)
        return counts

    def _by_round(self, turns: Tensor, reach: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Views of each round's splits, and of the leaves on their right."""
        return turns.split(self.forest.rounds, 1), reach[:, 1:].split(self.forest.rounds, 1)
