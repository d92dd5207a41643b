"""The terms of the loss."""

import torch.nn.functional as F
from torch import Tensor

from ..models import Trace
from ..models.network import mix
from .recipes import Recipe

DISTILL_TEMPERATURE = 2.0


def mutual_information(solver_reach: Tensor, labels: Tensor) -> Tensor:
    """Between class and leaf within a batch, in nats: log-reach [B, L] and labels [B] or [B, K] -> scalar."""
    reach = solver_reach.exp()
    shares = labels if labels.ndim == 2 else (labels[:, None] == labels.unique()).to(reach.dtype)
    joint = shares.T @ reach / len(reach)
    independent = shares.mean(0)[:, None] * reach.mean(0)
    return (joint * (joint.clamp(min=1e-12).log() - independent.clamp(min=1e-12).log())).sum()


def routed_loss(trace: Trace, labels: Tensor, recipe: Recipe, taught: Tensor | None = None) -> Tensor:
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
        loss = loss - recipe.information * mutual_information(trace.solver_reach, labels)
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
