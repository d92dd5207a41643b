"""The terms of the loss."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models import Trace
from ..models.network import mix
from .recipes import Recipe

DISTILL_TEMPERATURE = 2.0
Total = Callable[[Tensor], Tensor]
"""From counts over the images at hand to those over the whole batch, of which they may be a part."""


def class_counts(trace: Trace, labels: Tensor) -> Tensor:
    """How many images of each class reach each solver [K, L]. `labels` are classes [B] or soft [B, K]."""
    reach = trace.solver_reach.exp()
    every_class = torch.arange(trace.solver_output.shape[2], device=labels.device)  # `unique` would wait for a GPU.
    shares = labels if labels.ndim == 2 else (labels[:, None] == every_class).to(reach.dtype)
    return shares.T @ reach


def mutual_information(joint: Tensor) -> Tensor:
    """Between class and leaf, in nats, from their joint distribution [K, L]."""
    independent = joint.sum(1, keepdim=True) * joint.sum(0)
    return (joint * (joint.clamp(min=1e-12).log() - independent.clamp(min=1e-12).log())).sum()


def _joint(trace: Trace, labels: Tensor, total: Total) -> Tensor:
    """Its value is the whole batch's and its gradient these images', so the parts' mean gradient is the whole's."""
    counts = class_counts(trace, labels)
    whole = total(counts.detach())
    return whole / whole.sum() + (counts - counts.detach()) / len(labels)


def routed_loss(
    trace: Trace, labels: Tensor, recipe: Recipe, taught: Tensor | None = None, total: Total = torch.clone
) -> Tensor:
    """A weighted sum of four terms. `labels` are classes [B] or soft [B, K], and `taught` a teacher's logits [B, K].

    mixture: the paper's loss, minus the log of Eq. 3.
    expected: each leaf's own loss, weighted by its reach. It asks that the one leaf taken be right.
    every_leaf: the plain mean of those losses, so that a leaf can still classify a misrouted image.
    information: minus the mutual information of class and leaf, which gives each leaf classes of its own.
    """
    by_leaf = _errors(trace.solver_output, labels, recipe, taught)
    loss = recipe.expected * (trace.solver_reach.exp() * by_leaf).sum(1).mean() + recipe.every_leaf * by_leaf.mean()
    if recipe.mixture:
        mixed = mix(trace.solver_reach, trace.solver_output)
        loss = loss + recipe.mixture * _errors(mixed[:, None], labels, recipe, taught).mean()
    if recipe.information:
        loss = loss - recipe.information * mutual_information(_joint(trace, labels, total))
    return loss


def _errors(output: Tensor, labels: Tensor, recipe: Recipe, taught: Tensor | None) -> Tensor:
    """Log-probabilities [B, L, K] -> the loss of each [B, L]."""
    targets = labels[..., None].expand(*labels.shape, output.shape[1])
    errors = F.cross_entropy(output.transpose(1, 2), targets, label_smoothing=recipe.label_smoothing, reduction="none")
    if taught is None:
        return errors
    ours = (output.float() / DISTILL_TEMPERATURE).log_softmax(2)
    theirs = (taught[:, None].float() / DISTILL_TEMPERATURE).log_softmax(2)
    return errors.lerp(DISTILL_TEMPERATURE**2 * (theirs.exp() * (theirs - ours)).sum(2), recipe.distill)
