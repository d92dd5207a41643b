"""The forest layer: sigmoid splits, soft or hard routing, and a class distribution in each leaf.

Shapes name B samples, K classes, T trees, and for each tree F features, N splits and L = N + 1 leaves. Inside the layer
the batch is the last axis, so that routing works on whole rows.

A tree starts as leaf 0. Split j divides one leaf: what turns left keeps that leaf's number, and what turns right
becomes leaf j + 1. Splits come in rounds, and a round divides the same number of leaves in every tree. So trees of
different shapes are routed together, and a complete tree is one whose rounds divide every leaf.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from timm.layers import register_notrace_module
from torch import Tensor, nn

from ..errors import InputError
from .subsets import random_mask


@register_notrace_module
class Forest(nn.Module):
    """Features [B, C] -> log-probabilities [B, K], as the mean of the trees' distributions, always in fp32.

    Splits learn by back-propagation, and leaves by `update_leaves`. In eval mode, `hard` selects hard routing.

    Args:
        features: [T, F]: the columns of the input that each tree reads.
        rounds: The number of splits in each round. With 1, 2, 4 and so on, the trees are complete.
        max_features: How many of its tree's features each split sees, chosen at random. Default: all.
    """

    __constants__ = ("floor", "max_value", "tiny")
    # The sigmoid of this is as near to 1 as fp32 gets.
    max_value = 16.0
    # Less than this counts for nothing. Holding values above it keeps products clear of denormals, which are slow.
    tiny = 1e-12
    # The share of each leaf that is spread over all classes. The leaf update multiplies, so it could never undo a zero.
    floor = 1e-4

    features: Tensor
    mask: Tensor
    divides: Tensor
    counts: Tensor

    def __init__(
        self,
        features: Tensor,
        num_classes: int,
        rounds: Sequence[int],
        max_features: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        trees, width = features.shape
        self.rounds = list(rounds)
        self.max_features = max_features or width
        self.hard = False
        self.register_buffer("features", features)
        weight, mask = self.random_splits(sum(rounds), generator)
        self.weight = nn.Parameter(weight)  # [T, N, F]
        self.bias = nn.Parameter(weight.new_zeros(weight.shape[:2]))  # [T, N]
        self.register_buffer("mask", mask)  # [T, N, F]: the features that each split sees
        self.register_buffer("divides", torch.cat([torch.arange(count) for count in rounds]).repeat(trees, 1))  # [T, N]
        self.register_buffer("counts", torch.ones(trees, num_classes, sum(rounds) + 1))  # [T, K, L]: uniform leaves

    @classmethod
    def from_state(cls, state: dict[str, Tensor], num_classes: int, rounds: Sequence[int]) -> "Forest":
        """A forest for predicting, made of these very tensors. Raises RuntimeError if they do not fit together."""
        with torch.device("meta"):
            forest = cls(state["features"], num_classes, rounds)
        types = {name: tensor.dtype for name, tensor in forest.state_dict().items()} | {"features": torch.long}
        forest.load_state_dict({name: tensor.to(types.get(name)) for name, tensor in state.items()}, assign=True)
        forest.max_features = int(forest.mask[0, 0].sum())
        return forest.requires_grad_(False).eval()

    def columns(self) -> Tensor:
        """[T, F]: the columns of the input that each tree reads."""
        return self.features

    def divided_leaves(self) -> Tensor:
        """[T, N]: the leaf that each split divides."""
        return self.divides

    def random_splits(self, count: int, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Weights and masks [T, count, F]. For 16 features the weights are U(-0.7, 0.7), and for more, smaller."""
        shape = (len(self.features), count, self.features.shape[1])
        mask = random_mask(shape, self.max_features, generator)
        bound = 2.8 / self.max_features**0.5
        return torch.empty(shape).uniform_(-bound, bound, generator=generator) * mask, mask

    def inputs(self, x: Tensor) -> Tensor:
        """[B, C] -> each tree's own features [T, F, B]."""
        return x.float().t().contiguous().index_select(0, self.columns().flatten()).unflatten(0, self.features.shape)

    def split_values(self, x: Tensor) -> Tensor:
        """[B, C] -> [T, N, B]. The sigmoid of a value is the probability of turning right."""
        values = torch.baddbmm(self.bias.float().unsqueeze(2), self.weight.float() * self.mask, self.inputs(x))
        return values.clamp(-self.max_value, self.max_value)

    def reach(self, x: Tensor) -> Tensor:
        """Soft routing: [B, C] -> μ [T, L, B], the product of the turns' probabilities on the way to each leaf."""
        turns = self.split_values(x).sigmoid()
        reach = torch.ones_like(turns[:, :1])
        divides = self.divided_leaves()
        done = 0
        for turn in turns.split(self.rounds, 1):
            index = divides[:, done : done + turn.shape[1], None].expand_as(turn)
            parent = reach.gather(1, index).clamp(min=self.tiny)
            right = parent * turn
            reach = torch.cat([reach.scatter(1, index, parent - right), right], 1)
            done += turn.shape[1]
        return reach

    def descend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Hard routing of complete trees: [B, C] -> leaves [T, B], and the splits' values on the way [T, B, depth]."""
        inputs = self.inputs(x).transpose(1, 2)
        tree = torch.arange(inputs.shape[0], device=x.device).unsqueeze(1)
        leaves = torch.zeros_like(inputs[:, :, 0], dtype=torch.long)
        values: list[Tensor] = []
        for count in self.rounds:
            split = leaves + (count - 1)  # The earlier rounds have one split fewer than this one.
            weight = self.weight[tree, split].float() * self.mask[tree, split]
            value = (weight * inputs).sum(2) + self.bias[tree, split].float()
            leaves = torch.where(value > 0, split + 1, leaves)
            values.append(value)
        return leaves, torch.stack(values, 2)

    def _normalize(self, counts: Tensor) -> Tensor:
        counts = counts.float().clamp(min=self.tiny)
        return counts * ((1 - self.floor) / counts.sum(1, keepdim=True)) + self.floor / counts.shape[1]

    def distributions(self) -> Tensor:
        """π [T, K, L]: each leaf's probability of each class."""
        return self._normalize(self.counts)

    def mix(self, reach: Tensor) -> Tensor:
        """μ [T, L, B] -> each tree's class distribution [T, K, B]."""
        return torch.bmm(self.distributions(), reach)

    def lookup(self, leaves: Tensor) -> Tensor:
        """Leaves [T, B] -> each tree's class distribution [T, K, B]."""
        return self._normalize(self.counts.gather(2, leaves.unsqueeze(1).expand(-1, self.counts.shape[1], -1)))

    def each_tree(self, x: Tensor, hard: bool) -> Tensor:
        """[B, C] -> each tree's class distribution [T, K, B]."""
        return self.lookup(self.descend(x)[0]) if hard else self.mix(self.reach(x))

    def forward(self, x: Tensor) -> Tensor:
        hard = self.hard and not self.training
        if torch.jit.is_scripting():
            trees = self.each_tree(x, hard)
        else:
            with full_precision(x):
                trees = self.each_tree(x, hard)
        return trees.mean(0).t().log()

    def leaf_counts(self, reach: Tensor, targets: Tensor) -> Tensor:
        """The leaf update's sums over a batch: μ [T, L, B] and class shares [B, K] -> [T, K, L].

        For one-hot targets this is π_lk Σ_{i: y_i = k} μ_l(x_i) / P(k | x_i). Sums add across batches and processes.
        """
        with torch.no_grad():
            leaves = self.distributions()
            return leaves * torch.bmm(targets.t() / torch.bmm(leaves, reach), reach.transpose(1, 2))

    def update_leaves(self, counts: Tensor, keep: float | Tensor = 0.0) -> None:
        """With the sums over all the data, this is the step-size-free update, which never raises the training loss.

        With the sums over one batch, the leaves hold running counts, of which the share `keep` stays.
        """
        self.counts.mul_(keep).add_(counts).clamp_(min=self.tiny)

    def check(self, columns: int) -> None:
        """Refuse loaded values that no training gives, for an input of this many columns."""
        sound = [self.features >= 0, self.features < columns, self.counts >= 0]
        sound += [values.isfinite() for values in (self.weight, self.bias, self.counts)]
        leaves = 1
        for divided in self.divides.split(self.rounds, 1):
            sound += [divided >= 0, divided < leaves, divided.sort(1).values.diff(dim=1) > 0]
            leaves += divided.shape[1]
        if not all(condition.all() for condition in sound):
            raise InputError("The forest's weights are damaged: they are not finite, or do not describe trees.")


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Autocast would round the matrix products to a type in which small probabilities are coarse, or zero."""
    kind = x.device.type
    active = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if active else nullcontext()
