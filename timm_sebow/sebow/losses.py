"""The terms of a tree's loss."""

import torch
from torch import Tensor

from ..training.losses import Total, classifier_losses
from ..training.recipe import Recipe
from .network import Trace, mix


def mixture_loss(
    trace: Trace, labels: Tensor, label_smoothing: float = 0.0, taught: Tensor | None = None, distill: float = 0.5
) -> Tensor:
    """The paper's loss: the cross-entropy of the leaves' answers, mixed by the probability of reaching each (Eq. 3).

    Args:
        trace: What `trace(images)` of a supernet or a tree gives.
        labels: Classes [B], or soft labels [B, K].
        label_smoothing: As in torch's `cross_entropy`.
        taught: A teacher's logits [B, K], if there is one.
        distill: The share of the loss that then asks for the teacher's answer.
    """
    mixed = mix(trace.solver_reach, trace.solver_output)
    return classifier_losses(mixed[:, None], labels, label_smoothing, taught, distill).mean()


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
    by_leaf = classifier_losses(trace.solver_output, labels, recipe.label_smoothing, taught, recipe.distill)
    loss = recipe.expected * (trace.solver_reach.exp() * by_leaf).sum(1).mean() + recipe.every_leaf * by_leaf.mean()
    if recipe.mixture:
        loss = loss + recipe.mixture * mixture_loss(trace, labels, recipe.label_smoothing, taught, recipe.distill)
    if recipe.information:
        loss = loss - recipe.information * mutual_information(_joint(trace, labels, total))
    return loss
