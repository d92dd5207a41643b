"""Senders choose where an image goes next. Receivers, in a supernet, choose which learner to read."""

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function, register_notrace_module
from torch import Tensor, nn

from ..errors import check_choice

SENDERS = ("conv", "pooled")
RECEIVERS = ("softmax", "gumbel_soft", "gumbel_hard")


@register_notrace_module
class PooledNorm(nn.BatchNorm1d):
    """BatchNorm for pooled features. One image has no statistics of its own, so it gets the running ones."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        learning = self.training and x.shape[0] > 1
        momentum = self.momentum
        count = self.num_batches_tracked
        if learning and count is not None:
            count.add_(1)
            momentum = 1 / float(count) if momentum is None else momentum
        share = 0.0 if momentum is None else momentum
        return F.batch_norm(x, self.running_mean, self.running_var, None, None, learning, share, self.eps)


class Sender(nn.Module):
    """Two convolutions of half the learner's width, global pooling and a linear layer (the paper's Table 1)."""

    def __init__(self, channels: int, width: int, choices: int) -> None:
        super().__init__()
        hidden = max(1, width // 2)
        self.features = nn.Sequential(
            nn.Conv2d(channels, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.fc = nn.Linear(hidden, choices)

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, H, W] -> log-probabilities [B, choices], in fp32 also under autocast."""
        return self.fc(self.features(x).mean((2, 3))).float().log_softmax(1)


class PooledSender(nn.Module):
    """Global pooling and a linear layer, at next to no cost. Standardising in between suits it to any kind of map."""

    def __init__(self, channels: int, choices: int) -> None:
        super().__init__()
        self.features = PooledNorm(channels)
        self.fc = nn.Linear(channels, choices)

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, H, W] -> log-probabilities [B, choices], in fp32 also under autocast."""
        return self.fc(self.features(x.mean((2, 3)))).float().log_softmax(1)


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
