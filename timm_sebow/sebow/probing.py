"""Linear probes on frozen features: the classifier that a pretrained model starts from, and the one to beat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from ..core.mothers import pools_token, pretrained_mother
from ..core.probes import fit_probe
from ..data.folds import even_sample
from ..training.loop import Trainer
from ..training.recipe import Recipe
from ..training.runtime import place
from .network import Network

MOST_PROBED = 20_000
BATCH_NORM_BATCHES = 8


class ProbedMother(nn.Module):
    """A pretrained timm model, frozen, under a linear layer that is yet to be made a probe.

    Args:
        name: The model's, perhaps with the tag of its weights.
        overlay: That of a `Checkpoint`, whose weights it then has.
    """

    def __init__(self, name: str, img_size: int, num_classes: int, overlay: dict[str, object] | None = None) -> None:
        super().__init__()
        self.backbone = pretrained_mother(name, img_size, overlay=overlay)
        self.has_class_token = pools_token(name)
        with torch.no_grad():
            width = self.features(torch.zeros(1, 3, img_size, img_size)).shape[1]
        self.head = nn.Linear(width, num_classes)

    def features(self, images: Tensor) -> Tensor:
        """[B, C, H, W] -> [B, D]. A class token is read beside the mean token, as an inherited leaf reads it."""
        if not self.has_class_token:
            return self.backbone(images)
        tokens = self.backbone.forward_features(images)
        return torch.cat([tokens.mean(1), tokens[:, 0]], 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def pre_logits(model: Any, images: Tensor) -> Tensor:
    """What a timm model's classifier reads: [B, C, H, W] -> [B, D]."""
    return model.forward_head(model.forward_features(images), pre_logits=True)


def adapt_batch_norm(trainer: Trainer, model: nn.Module, recipe: Recipe) -> None:
    """Give a pretrained model's BatchNorm layers the statistics of the training images, as training is about to.

    Far from the mother's own images, that changes the features so much that a probe on the old ones is of no use.
    """
    order = torch.randperm(len(trainer.sets["train"]), generator=torch.Generator().manual_seed(trainer.seed))
    count = min(BATCH_NORM_BATCHES, trainer.steps_per_epoch(recipe)) * recipe.batch_size
    batches = replace(trainer.over("train", recipe), batch_size=recipe.batch_size).batches(order[:count])
    update_bn(batches, place(model, trainer.accelerator.device))


def start_from_probe(trainer: Trainer, model: Any, recipe: Recipe, only_exits: bool = False) -> None:
    """Make each linear classifier a probe on its own input. A random one's first gradients would wreck the features.

    Args:
        only_exits: Whether a tree's leaves keep the solvers that they have.
    """
    place(model, trainer.accelerator.device).eval()
    if isinstance(model, Network):
        solvers = list(model.solvers.values())
        wanted = [index for index, solver in enumerate(solvers) if solver.margin >= 0 or not only_exits]

        def solver_inputs(images: Tensor) -> list[Tensor]:
            pooled = model.trace(images).pooled
            return [pooled[index] for index in wanted]

        fit_heads(trainer, [solvers[index] for index in wanted], solver_inputs, recipe)
    elif hasattr(model, "forward_head") and isinstance(model.get_classifier(), nn.Linear):
        fit_heads(trainer, [model.get_classifier()], lambda images: [pre_logits(model, images)], recipe)


@torch.no_grad()
def fit_heads(
    trainer: Trainer, heads: Sequence[nn.Linear], inputs: Callable[[Tensor], Sequence[Tensor]], recipe: Recipe
) -> None:
    """Set each head to a probe that is fitted on the training images.

    Args:
        inputs: From a batch of images to each head's input [B, D].
    """
    if not heads:
        return
    images = trainer.sets["train"]
    rows = even_sample(images.labels, MOST_PROBED, images.subjects)
    columns = trainer.over("train", recipe).collect(
        lambda batch, _: {str(number): features for number, features in enumerate(inputs(batch))}, rows
    )
    for head, features in zip(heads, columns.values(), strict=True):
        weight, bias = fit_probe(features, images.labels[rows], head.out_features, images.subjects[rows]).linear()
        head.weight.copy_(weight)
        if head.bias is not None:
            head.bias.copy_(bias)
