"""What a step computes, and what a model answers, for each kind of model. The loop knows only tasks."""

from collections.abc import Callable, Iterable, Mapping
from functools import singledispatch
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..core.solver import KEEP_KNOWN
from .checkpoints import Epoch
from .losses import Total, classifier_losses
from .recipe import Recipe

OwnLoss = Callable[[Any, Tensor], Tensor]
"""A user's loss: from what the task's `forward` gives, and the labels, to a scalar."""


class Outcome(NamedTuple):
    """For B images: log-probabilities [B, K] under each kind of inference, and whatever else the model has."""

    multi_path: Tensor
    single_path: Tensor
    taken: Tensor | None = None  # [B], of `solvers` solvers
    solvers: int = 0
    unknown: Tensor | None = None
    columns: Mapping[str, Tensor] = {}  # More for a `Predictions`, each [B, ...]


class Task(nn.Module):
    """That of any classifier, and the base of each method's own. Autocast, DDP and a compiler wrap `forward` alone."""

    head_starts_as_probe = True
    """Whether a pretrained model's new classifier is fitted before training, and so needs no higher rate."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.own_loss: OwnLoss | None = None

    def forward(self, images: Tensor) -> Any:
        """What the loss needs, and no more: Accelerate casts all of it to fp32."""
        return self.model(images).float().log_softmax(1)

    def begin_step(self, step: int, steps: int) -> None:
        """Set what follows a schedule."""

    def loss(self, output: Any, labels: Tensor, recipe: Recipe, taught: Tensor | None, total: Total) -> Tensor:
        return classifier_losses(output[:, None], labels, recipe.label_smoothing, taught, recipe.distill).mean()

    def batch_counter(self, recipe: Recipe) -> Callable[[Any, Tensor], Tensor] | None:
        """From an output and its labels to the counts that the loss needs of the whole batch, if it needs any."""
        return None

    def is_replayable(self) -> bool:
        """Whether this kind of step has run as a CUDA graph."""
        return False

    def new_weights(self) -> Iterable[nn.Parameter]:
        """Those that a pretrained model does not bring along."""
        return self.model.get_classifier().parameters() if hasattr(self.model, "get_classifier") else ()

    def rate_scales(self) -> dict[nn.Parameter, float]:
        """Under Muon, the weights whose AdamW rate is not the recipe's, each with its rate over Muon's."""
        return {}

    def outcome(self, images: Tensor, labels: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        output = self.forward(images)
        return Outcome(output, output, torch.zeros_like(labels), solvers=1)

    def add_to(self, record: Epoch, columns: Mapping[str, Tensor]) -> None:
        """Add what an epoch's record keeps of this kind of model alone, from the `columns` of its validation."""

    def describe(self, record: Epoch) -> str:
        """An epoch's validation figures, for the log."""
        if len(record["leaf_traffic"]) <= 1:
            return f"{record['accuracy_single_path']:.1%}"
        shares = " ".join(f"{share:.0%}" for share in record["leaf_traffic"])
        return (
            f"{record['accuracy_multi_path']:.1%} multi-path, {record['accuracy_single_path']:.1%} single-path  "
            f"traffic {shares}"
        )


class AnswerTask(Task):
    """For a model with one kind of inference, which its `answer` gives, and which stands for both."""

    def outcome(self, images: Tensor, labels: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        output, taken, unknown = self.model.answer(images, keep_known)
        return Outcome(output.float(), output.float(), taken, len(self.model.route_names()), unknown)


@singledispatch
def task_for(model: nn.Module) -> Task:
    """Each method registers the tasks of its own models."""
    return Task(model)
