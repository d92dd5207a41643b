"""A solver that is never sure of an image unlike those that it learned from."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.solver import Solver

MAX_PROTOTYPES = 4096
# Logits that are this much smaller keep their order, and make every class about as probable as any other.
DOUBT = 1e-3


class OutOfDistributionSolver(Solver):
    """Such an image therefore goes on to the next look, wherever the tree runs.

    Args:
        prototypes: The number of directions that stand for its training images. Until they are set, all is familiar.
        width: Of those directions, which span the last of its input's channels.
    """

    prototypes: Tensor
    least_likeness: Tensor

    def __init__(self, channels: int, classes: int, prototypes: int, width: int, **arguments: Any) -> None:
        super().__init__(channels, classes, **arguments)
        self.register_buffer("prototypes", self.weight.new_zeros(prototypes, width))
        self.register_buffer("least_likeness", self.weight.new_full((), -1.0))

    def is_familiar(self, x: Tensor) -> Tensor:
        """[B, C] -> [B]."""
        return likeness_to(self.prototypes, x[:, -self.prototypes.shape[1] :]) >= self.least_likeness

    def forward(self, x: Tensor) -> Tensor:
        logits = F.linear(x, self.weight, self.bias)
        return logits if self.training else doubted(logits, self.is_familiar(x))


def likeness_to(prototypes: Tensor, x: Tensor) -> Tensor:
    """The cosine of features [B, D] to the nearest of these directions [P, D]."""
    return F.linear(F.normalize(x, dim=1), prototypes).amax(1)


def doubted(logits: Tensor, familiar: Tensor, doubt: float = DOUBT) -> Tensor:
    """Logits [B, K], flattened for the images that are not `familiar` [B]."""
    return torch.where(familiar.unsqueeze(1), logits, doubt * logits)
