"""What a step computes, and what a model answers, for each kind of model. The loop knows only tasks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..forest import DeepForest
from ..forest.layer import full_precision
from ..models import LookTree, Supernet, Trace, Tree
from ..models.network import mix
from ..models.solver import KEEP_KNOWN
from .epochs import Epoch
from .losses import Total, routed_loss
from .recipes import Recipe, temperature


class Outcome(NamedTuple):
    """For B images: log-probabilities [B, K] under each kind of inference, and whatever else the model has."""

    multi_path: Tensor
    single_path: Tensor
    taken: Tensor | None = None  # [B], of `solvers` solvers
    solvers: int = 0
    unknown: Tensor | None = None
    trace: Trace | None = None


class Task(nn.Module):
    """Any timm classifier, as a tree of one node. Autocast, DDP and a compiler wrap `forward` alone."""

    phase = "model"

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @property
    def has_branches(self) -> bool:
        return len(getattr(self.model, "solvers", ())) > 1

    def forward(self, images: Tensor) -> Any:
        """What the loss needs, and no more: Accelerate casts all of it to fp32."""
        trace = self.trace(images)
        return Trace(trace.node_reach, trace.solver_reach, trace.solver_output, trace.taken)

    def trace(self, images: Tensor) -> Trace:
        output = self.model(images).float().log_softmax(1).unsqueeze(1)
        sure = output.new_zeros(len(images), 1)
        return Trace(sure, sure, output, sure[:, 0].long())

    def begin_step(self, step: int, steps: int) -> None:
        """Set what follows a schedule."""

    def loss(self, trace: Any, labels: Tensor, recipe: Recipe, taught: Tensor | None, total: Total) -> Tensor:
        return routed_loss(trace, labels, recipe, taught, total)

    def outcome(self, images: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        """One dense pass gives both kinds of inference."""
        trace = self.trace(images)
        single = trace.solver_output[torch.arange(images.shape[0], device=images.device), trace.taken]
        mixed = mix(trace.solver_reach, trace.solver_output)
        return Outcome(mixed, single, trace.taken, trace.solver_output.shape[1], trace=trace)

    def add_to(self, record: Epoch, node_reach: list[float]) -> None:
        """Add what an epoch's record keeps of this kind of model alone."""

    def describe(self, record: Epoch) -> str:
        """An epoch's validation figures, for the log."""
        if len(record["leaf_traffic"]) <= 1:
            return f"{record['accuracy_single_path']:.1%}"
        shares = " ".join(f"{share:.0%}" for share in record["leaf_traffic"])
        return (
            f"{record['accuracy_multi_path']:.1%} multi-path, {record['accuracy_single_path']:.1%} single-path  "
            f"traffic {shares}"
        )


class TreeTask(Task):
    phase = "tree"

    def trace(self, images: Tensor) -> Trace:
        return self.model.trace(images)

    def outcome(self, images: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        outcome = super().outcome(images)
        return outcome._replace(unknown=self.model.unknown_in(images, outcome.trace, keep_known))


class SupernetTask(TreeTask):
    phase = "model"

    def outcome(self, images: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        return Task.outcome(self, images)  # A supernet remembers no images, so it calls none unknown.

    def begin_step(self, step: int, steps: int) -> None:
        self.model.set_temperature(temperature(step, steps))

    def add_to(self, record: Epoch, node_reach: list[float]) -> None:
        record["node_reach"] = node_reach
        record["wiring"] = self.model.wiring()


class LookTask(Task):
    def outcome(self, images: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        output, taken, unknown = self.model.answer(images, keep_known)
        return Outcome(output.float(), output.float(), taken, len(self.model.looks), unknown)


class ForestTask(Task):
    def forward(self, images: Tensor) -> Any:
        return self.model.trace(images)

    def loss(self, trace: Any, labels: Tensor, recipe: Recipe, taught: Tensor | None, total: Total) -> Tensor:
        if taught is not None:  # Leaves count classes, so a teacher's answer joins the label.
            shares = labels if labels.ndim == 2 else nn.functional.one_hot(labels, taught.shape[1]).float()
            labels = shares.lerp(taught.float().softmax(1), recipe.distill)
        loss = trace.loss(labels, recipe.label_smoothing)
        self.model.update_leaves(trace, labels, recipe.label_smoothing, total)
        return loss

    def outcome(self, images: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        """Under soft and under hard routing, from one pass of the backbone."""
        pairs = list(zip(self.model.forests, self.model.forest_inputs(images), strict=True))
        with full_precision(images):
            soft = [forest.mix(forest.reach(x)) for forest, x in pairs]
            hard = [forest.lookup(forest.descend(x)[0]) for forest, x in pairs]
        return Outcome(torch.cat(soft).mean(0).t().log(), torch.cat(hard).mean(0).t().log())

    def describe(self, record: Epoch) -> str:
        return f"{record['accuracy_multi_path']:.1%}, or {record['accuracy_single_path']:.1%} with hard routing"


def task_for(model: nn.Module) -> Task:
    tasks = {Tree: TreeTask, Supernet: SupernetTask, LookTree: LookTask, DeepForest: ForestTask}
    return next((task for kind, task in tasks.items() if isinstance(model, kind)), Task)(model)
