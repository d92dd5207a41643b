"""Backbones with their weights: timm's pretrained ones, or those of a user's own model."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from timm.models import PretrainedCfg, get_pretrained_cfg

from ..core.checkpoint import Checkpoint
from ..core.mothers import check_pretrained
from ..errors import InputError, summary
from .backbones import Backbone, Look


def pretrained_backbones(looks: Sequence[Look]) -> list[Backbone]:
    """One for each look. If a download fails, the error names all that are needed."""
    for look in looks:
        check_pretrained(look.mother)
    try:
        return [_pretrained_backbone(look) for look in looks]
    except InputError:
        raise
    except Exception as error:  # The Hub client, torch.hub and safetensors each raise their own.
        configs = {look.mother: get_pretrained_cfg(look.mother) or PretrainedCfg() for look in looks}
        wanted = " and ".join(cfg.hf_hub_id or cfg.url or name for name, cfg in configs.items())
        raise InputError(
            f"This needs to download {wanted} from huggingface.co, once, and cannot ({summary(error)}): connect to "
            "the network, or copy the Hugging Face cache from a machine that has them."
        ) from error


def _pretrained_backbone(look: Look) -> Backbone:
    try:
        return Backbone(look, [look.size], pretrained=True).eval()
    except RuntimeError as error:
        own_size = Look.resolve(look.mother).size
        Backbone(look, [own_size], pretrained=True)  # If this fails too, the size is not to blame.
        raise InputError(
            f"The weights of {look.mother} do not fit {look.size}-pixel images: give {look.mother}@{own_size}."
        ) from error


def look_of(checkpoint: Checkpoint) -> Look:
    """Without its classifier."""
    fields = {"mean": checkpoint.config["mean"], "std": checkpoint.config["std"], "size": checkpoint.size}
    fields |= {"arguments": checkpoint.arguments, "checkpoint": checkpoint.digest}
    return Look.resolve(Look.resolve(checkpoint.mother).to_json() | fields)


def backbone_of(checkpoint: Checkpoint, look: Look) -> Backbone:
    """For a look of this checkpoint."""
    try:
        return Backbone(look, [look.size], pretrained=True, pretrained_cfg_overlay=checkpoint.overlay).eval()
    except RuntimeError as error:
        raise InputError(
            f"The weights of {checkpoint.source} do not fit timm's {checkpoint.mother} at {look.size} pixels: "
            f"{summary(error)}."
        ) from error


@torch.no_grad()
def classifier_of(checkpoint: Checkpoint) -> tuple[Look, Backbone]:
    """With its own head. A saved tree builds it from its name, so that must give the very model."""
    if checkpoint.classes < 2:
        raise InputError(f"A teacher needs a classifier of two classes or more, and {checkpoint.source} has none.")
    look = replace(look_of(checkpoint), classes=checkpoint.classes, patches=False)
    _, _, side = checkpoint.config["input_size"]
    backbone = backbone_of(checkpoint, replace(look, size=side))
    images = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    features = backbone(images)
    logits = checkpoint.model(images)
    if not logits.isfinite().all():
        raise InputError(f"The answers of {checkpoint.source} are not finite, so its weights are damaged.")
    if features.shape[1] != backbone.width or not torch.allclose(
        features[:, -checkpoint.classes :], logits, 1e-3, 1e-3
    ):
        raise InputError(
            f"{checkpoint.source} does not answer as timm's {checkpoint.mother} does with its weights, so a tree "
            "could not be loaded with it. Make it with timm.create_model and its arguments alone."
        )
    return look, backbone if side == checkpoint.size else backbone_of(checkpoint, look)
