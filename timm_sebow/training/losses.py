"""The loss of a classifier, with or without a teacher."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

DISTILL_TEMPERATURE = 2.0
Total = Callable[[Tensor], Tensor]
"""From counts over the images at hand to those over the whole batch, of which they may be a part."""


def classifier_losses(
    output: Tensor, labels: Tensor, label_smoothing: float, taught: Tensor | None, distill: float
) -> Tensor:
    """The log-probabilities [B, L, K] of L classifiers -> the loss of each [B, L].

    Args:
        labels: Classes [B], or soft labels [B, K].
        taught, distill: A teacher's logits [B, K], and the share of the loss that asks for its answer.
    """
    targets = labels[..., None].expand(*labels.shape, output.shape[1])
    errors = F.cross_entropy(output.transpose(1, 2), targets, label_smoothing=label_smoothing, reduction="none")
    if taught is None:
        return errors
    ours = (output.float() / DISTILL_TEMPERATURE).log_softmax(2)
    theirs = (taught[:, None].float() / DISTILL_TEMPERATURE).log_softmax(2)
    return errors.lerp(DISTILL_TEMPERATURE**2 * (theirs.exp() * (theirs - ours)).sum(2), distill)
