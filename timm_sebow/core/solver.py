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
MEMORY = ("centre", "means", "cutoffs", "least_contrast", "fingerprint")
CALIBRATION = ("logit_limit", "lead_limit", "recall_bias")
# For a memory that was saved without its own: it catches little more than frames of one colour.
LEAST_CONTRAST = 0.01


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

    It may remember its training images, in these buffers, which come and go with the weights that are loaded:

        centre [C]: Of their features.
        means [K, C]: Each class's direction from there.
        cutoffs: Evenly spaced quantiles of held-out images' likeness.
        least_contrast []: Under it, a frame is blank.
        fingerprint: Of the weights that all this holds for. A model's first solver keeps it.

    Three more such buffers act in turn, in eval mode alone, so that further training does not learn to undo them:

        logit_limit []: What large logits approach.
        lead_limit []: No logit ends further behind the best, which caps the confidence.
        recall_bias [K]: Is added last, so that it can be taken off the output again.
    """

    centre: Tensor | None
    means: Tensor | None
    cutoffs: Tensor | None
    least_contrast: Tensor | None
    fingerprint: Tensor | None
    logit_limit: Tensor | None
    lead_limit: Tensor | None
    recall_bias: Tensor | None

    def __init__(
        self, channels: int, classes: int, margin: float = NO_MARGIN, remembered: int | None = None, **placement: Any
    ) -> None:
        super().__init__(channels, classes, **placement)
        self.margin = margin
        self.remembered = remembered or channels
        for name in (*MEMORY, *CALIBRATION):
            self.register_buffer(name, None)

    def forward(self, pooled: Tensor) -> Tensor:
        logits = self.raw_logits(pooled)
        if self.training:
            return logits
        logit_limit = self.logit_limit
        if logit_limit is not None:
            logits = with_logit_limit(logits, logit_limit)
        lead_limit = self.lead_limit
        if lead_limit is not None:
            logits = with_lead_limit(logits, lead_limit)
        return self._biased(logits)

    def raw_logits(self, pooled: Tensor) -> Tensor:
        return F.linear(pooled, self.weight, self.bias)

    def _biased(self, logits: Tensor) -> Tensor:
        bias = self.recall_bias
        return logits if bias is None else logits + bias

    def surplus(self, pooled: Tensor) -> Tensor:
        """[B, C] -> [B]: above zero where the image leaves here. A margin is for leads before any limit."""
        return lead(self._biased(self.raw_logits(pooled)), self.out_features) - self.margin

    @torch.no_grad()
    def scale_logits(self, factor: float) -> None:
        """Divide the temperature by `factor`. The same images leave as before."""
        self.weight.mul_(factor)
        self.bias.mul_(factor)
        if self.margin > 0:
            self.margin *= factor

    def forget(self) -> None:
        for name in MEMORY:
            setattr(self, name, None)

    def likeness(self, pooled: Tensor) -> Tensor:
        """[B, C] -> [B]: the cosine to the nearest class."""
        assert self.centre is not None and self.means is not None
        direction = F.normalize(pooled[:, : self.remembered].float() - self.centre.float())
        return F.linear(direction, self.means.float()).amax(1)

    def is_unknown(self, pooled: Tensor, contrast: Tensor, keep_known: float) -> Tensor:
        """Whether each image is blank, or less like any class than most held-out images were [B].

        Args:
            pooled: The images' features [B, C].
            contrast: The images' own [B].
            keep_known: The share of held-out images that pass. At 1, nothing is unknown.
        """
        assert self.cutoffs is not None
        if keep_known >= 1:
            return contrast < 0
        place = round((1 - keep_known) * (self.cutoffs.shape[0] - 1))
        blank = contrast < (LEAST_CONTRAST if self.least_contrast is None else self.least_contrast.float())
        return blank | (self.likeness(pooled) < self.cutoffs[place].float())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """Make room for the buffers that come with these weights. torch then checks its shapes."""
        if f"{prefix}weight" in state:
            self.forget()
            saved = {name: state[prefix + name].numel() for name in MEMORY if prefix + name in state}
            if saved:
                self.centre = self.weight.new_zeros(self.remembered)
                self.means = self.weight.new_zeros(self.out_features, self.remembered)
                self.cutoffs = self.weight.new_zeros(saved.get("cutoffs", 1))
            if "least_contrast" in saved:
                self.least_contrast = self.weight.new_zeros(())
            if "fingerprint" in saved:
                self.fingerprint = self.weight.new_zeros(saved["fingerprint"])
            for name, shape in zip(CALIBRATION, [(), (), (self.out_features,)], strict=True):
                setattr(self, name, self.weight.new_zeros(shape) if prefix + name in state else None)
        else:  # timm drops a head's weights for `features_only`, and would warn of the buffers that are left.
            for name in (*MEMORY, *CALIBRATION):
                state.pop(prefix + name, None)
        super()._load_from_state_dict(state, prefix, *args)


def with_logit_limit(logits: Tensor, limit: Tensor) -> Tensor:
    """Small logits stay as they are, and large ones approach the limit, in the same order."""
    return logits.float() / (1 + (logits.float() / limit).square()).sqrt()


def with_lead_limit(logits: Tensor, limit: Tensor) -> Tensor:
    """Logits [B, K] in the same order, with the best of each row near zero, and a floor at `limit` below that."""
    behind_best = logits.float() - logits.float().amax(1, keepdim=True)
    return (behind_best.exp() + (-limit.float()).exp()).log()


def lead(logits: Tensor, classes: int) -> Tensor:
    """How far the best class is ahead of the next: [..., K] -> [...]."""
    best = logits.float().topk(min(2, classes), dim=-1).values
    return best[..., 0] - best[..., -1]


def check_classes(num_classes: int) -> int:
    if check_int("num_classes", num_classes, 0, MAX_CLASSES) == 1:
        warnings.warn(
            "With num_classes=1 the output, a log-probability, is always 0 and cannot learn: use two classes.",
            stacklevel=2,
        )
    return num_classes
