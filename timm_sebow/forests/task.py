"""What a training step and a validation pass compute for a deep forest."""

from typing import Any

from torch import Tensor, nn

from ..core.solver import KEEP_KNOWN
from ..training.checkpoints import Epoch
from ..training.losses import Total
from ..training.recipe import Recipe
from ..training.tasks import Outcome, Task, task_for
from .deep import DeepForest

# AdamW's rate over Muon's, for the splits. At the full rate they harden before they have learned.
SPLIT_SCALE = 0.02


@task_for.register(DeepForest)
class ForestTask(Task):
    head_starts_as_probe = False

    def forward(self, images: Tensor) -> Any:
        return self.model.trace(images)

    def loss(self, trace: Any, labels: Tensor, recipe: Recipe, taught: Tensor | None, total: Total) -> Tensor:
        if taught is not None:  # Leaves count classes, so a teacher's answer joins the label.
            shares = labels if labels.ndim == 2 else nn.functional.one_hot(labels, taught.shape[1]).float()
            labels = shares.lerp(taught.float().softmax(1), recipe.distill)
        loss = trace.loss(labels, recipe.label_smoothing)
        self.model.update_leaves(trace, labels, recipe.label_smoothing, total)
        return loss

    def rate_scales(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.model.forests.parameters(), SPLIT_SCALE)

    def outcome(self, images: Tensor, labels: Tensor, keep_known: float = KEEP_KNOWN) -> Outcome:
        """Under soft and under hard routing, from one pass of the backbone."""
        inputs = self.model.forest_inputs(images)
        return Outcome(self.model.vote(inputs, hard=False), self.model.vote(inputs, hard=True))

    def describe(self, record: Epoch) -> str:
        return f"{record['accuracy_multi_path']:.1%}, or {record['accuracy_single_path']:.1%} with hard routing"
