"""Receivers: in a supernet, each learner's mix of the maps of the section before (Eq. 1 and 2)."""

import torch
from timm.layers import register_notrace_function
from torch import Tensor, nn

from ..errors import check_choice

RECEIVERS = ("softmax", "gumbel_soft", "gumbel_hard")


class Receivers(nn.Module):
    """The receivers of one section: for each learner, a learned mix of the maps of the section before.

    `gumbel_hard` is Eq. 1 forward and Eq. 2 backward, `gumbel_soft` is Eq. 2, and `softmax` is Eq. 2 without noise.
    Evaluation never adds noise.
    """

    temperature: Tensor
    logits: Tensor | None

    def __init__(self, sources: int, learners: int, kind: str) -> None:
        super().__init__()
        self.kind = check_choice("receiver", kind, RECEIVERS)
        self.learners = learners
        self.register_parameter("logits", nn.Parameter(torch.zeros(learners, sources)) if sources > 1 else None)
        self.register_buffer("temperature", torch.ones(()))

    def sample(self, logits: Tensor) -> Tensor:
        """[learners, sources] -> the weights h, each row summing to one."""
        logits = logits.float()
        if self.training and self.kind != "softmax":
            logits = logits - torch.rand_like(logits).clamp(min=1e-20).log().neg().log()
        weights = (logits / self.temperature).softmax(1)
        if self.kind == "gumbel_hard":
            one_hot = torch.zeros_like(weights).scatter(1, logits.argmax(1, keepdim=True), 1.0)
            return one_hot + (weights - weights.detach())
        return weights

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """One [B, C, H, W] per source -> one per learner."""
        logits = self.logits
        if logits is None:
            return [maps[0] for _ in range(self.learners)]
        mixed = weighted_sums(self.sample(logits), maps).unbind(0)
        return [mixed[index] for index in range(self.learners)]


@register_notrace_function
def weighted_sums(weights: Tensor, maps: list[Tensor]) -> Tensor:
    """[learners, sources] and one [B, C, H, W] per source -> [learners, B, C, H, W], in one product.

    The maps keep their layout: channels-last is faster, but on MPS it gives BatchNorm wrong gradients.
    """
    weights = weights.to(maps[0].dtype)
    if maps[0].is_contiguous():
        return torch.tensordot(weights, torch.stack(maps), 1)
    stacked = torch.stack([source.permute(0, 2, 3, 1) for source in maps])
    return torch.tensordot(weights, stacked, 1).permute(0, 1, 4, 2, 3)


def temperature(step: int, steps: int) -> float:
    """Eq. 2's τ: 10 / (epoch + 1) over 100 epochs, stretched to a run of any length."""
    return 10 / (100 * step // steps + 1)
