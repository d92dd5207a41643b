"""The solver: the linear layer that answers, with what it knows of when to answer and of what it has seen."""

import warnings
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import check_int

MAX_CLASSES = 1_000_000
NO_MARGIN = -1.0
KEEP_KNOWN = 0.95
MEMORY = ("centre", "means", "cutoffs")


class Answer(NamedTuple):
    """What a routed model says of B images."""

    output: Tensor  # [B, K]: log-probabilities
    taken: Tensor  # [B]: the solver that answered. For a forest [B, trees], the leaf in each tree
    unknown: Tensor | None  # [B], if the solvers remember their training images


class Solver(nn.Linear):
    """Pooled features [B, C] -> logits [B, K].

    Args:
        margin: For an exit that decides for itself: the lead of its best class at which an image leaves.
        remembered: The width C of the features that it remembers, if they are not its input. Further ones are ignored.

    It may remember its training images, as the `centre` [C] of their features, each class's direction from there
    (`means` [K, C]), and evenly spaced quantiles of held-out images' likeness (`cutoffs`). Those come and go with the
    weights that are loaded.
    """

    centre: Tensor | None
    means: Tensor | None
    cutoffs: Tensor | None

    def __init__(
        self, channels: int, classes: int, margin: float = NO_MARGIN, remembered: int | None = None, **placement: Any
    ) -> None:
        super().__init__(channels, classes, **placement)
        self.margin, self.remembered = margin, remembered or channels
        for name in MEMORY:
            self.register_buffer(name, None)

    def surplus(self, pooled: Tensor) -> Tensor:
        """[B, C] -> [B]: above zero where the image leaves here."""
        return lead(self.forward(pooled), self.out_features) - self.margin

    def is_sure(self, pooled: Tensor) -> bool:
        """The same for one image [1, C]."""
        best: list[float] = self.forward(pooled)[0].topk(min(2, self.out_features)).values.tolist()
        return best[0] - best[-1] > self.margin

    @torch.no_grad()
    def sharpen(self, factor: float) -> None:
        """Divide the temperature by `factor`. The same images leave as before."""
        self.weight.mul_(factor)
        self.bias.mul_(factor)
        if self.margin > 0:
            self.margin *= factor

    def likeness(self, pooled: Tensor) -> Tensor:
        """[B, C] -> [B]: the cosine to the nearest class."""
        assert self.centre is not None and self.means is not None
        return F.linear(
            F.normalize(pooled[:, : self.remembered].float() - self.centre.float()), self.means.float()
        ).amax(1)

    def is_unknown(self, pooled: Tensor, keep_known: float) -> Tensor:
        """[B, C] -> [B]: less like any class than the share `keep_known` of the held-out images was."""
        assert self.cutoffs is not None
        place = round((1 - keep_known) * (self.cutoffs.shape[0] - 1))
        return self.likeness(pooled) < (self.cutoffs[place].float() if keep_known < 1 else -2.0)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if f"{prefix}weight" in state:
            quantiles = state.get(f"{prefix}cutoffs", self.bias).numel()
            sizes = (self.remembered,), (self.out_features, self.remembered), (quantiles,)
            remembers = any(prefix + name in state for name in MEMORY)
            for name, size in zip(MEMORY, sizes, strict=True):
                setattr(self, name, self.weight.new_zeros(size) if remembers else None)
        super()._load_from_state_dict(state, prefix, *args)


def lead(logits: Tensor, classes: int) -> Tensor:
    """How far the best class is ahead of the next: [..., K] -> [...]."""
    best = logits.float().topk(min(2, classes), dim=-1).values
    return best[..., 0] - best[..., -1]


def remembers(solvers: Any) -> bool:
    """Whether these solvers can say "unknown"."""
    return bool(solvers) and all(getattr(solver, "cutoffs", None) is not None for solver in solvers)


def check_classes(num_classes: int) -> int:
    if check_int("num_classes", num_classes, 0, MAX_CLASSES) == 1:
        warnings.warn(
            "With num_classes=1 the output, a log-probability, is always 0 and cannot learn: use two classes.",
            stacklevel=2,
        )
    return num_classes
