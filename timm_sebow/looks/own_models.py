"""A user's own model as a look: as features to build on, or with its classifier as a teacher."""

from dataclasses import replace

import torch

from ..core.checkpoint import Checkpoint
from ..errors import InputError, summary
from .backbones import Look, Viewer


def look_of(checkpoint: Checkpoint) -> Look:
    """Without its classifier."""
    own = {"mean": checkpoint.config["mean"], "std": checkpoint.config["std"], "size": checkpoint.size}
    own |= {"arguments": checkpoint.arguments, "checkpoint": checkpoint.digest}
    return Look.resolve(Look.resolve(checkpoint.mother).to_json() | own)


def viewer_of(checkpoint: Checkpoint, look: Look) -> Viewer:
    """For a look of this checkpoint."""
    try:
        return Viewer(look, [look.size], pretrained=True, pretrained_cfg_overlay=checkpoint.overlay).eval()
    except RuntimeError as error:
        raise InputError(
            f"The weights of {checkpoint.source} do not fit timm's {checkpoint.mother} at {look.size} pixels: "
            f"{summary(error)}."
        ) from error


@torch.no_grad()
def classifier_of(checkpoint: Checkpoint) -> tuple[Look, Viewer]:
    """With its own head. A saved tree builds it from its name, so that must give the very model."""
    if checkpoint.classes < 2:
        raise InputError(f"A teacher needs a classifier of two classes or more, and {checkpoint.source} has none.")
    look = replace(look_of(checkpoint), classes=checkpoint.classes, patches=False)
    _, _, side = checkpoint.config["input_size"]
    viewer = viewer_of(checkpoint, replace(look, size=side))
    images = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    features = viewer(images)
    logits = checkpoint.model(images)
    if not logits.isfinite().all():
        raise InputError(f"The answers of {checkpoint.source} are not finite, so its weights are damaged.")
    if features.shape[1] != viewer.width or not torch.allclose(features[:, -checkpoint.classes :], logits, 1e-3, 1e-3):
        raise InputError(
            f"{checkpoint.source} does not answer as timm's {checkpoint.mother} does with its weights, so a tree "
            "could not be loaded with it. Make it with timm.create_model and its arguments alone."
        )
    return look, viewer if side == checkpoint.size else viewer_of(checkpoint, look)
