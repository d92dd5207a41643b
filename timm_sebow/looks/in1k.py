"""`sebow_look_tree.in1k`: timm's ImageNet classifiers, each with its own head.

The package holds only their wiring, their temperatures and a class tree. `recipes/in1k.py` made those.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..core.build import CfgFields, State
from ..core.imagenet import CLASSES
from ..core.shipped import WEIGHTS
from .backbones import Backbone, Look

NAME = "sebow_look_tree.in1k"
CONFIG = WEIGHTS / NAME / "config.json"


def saved_config() -> dict[str, Any]:
    return json.loads(CONFIG.read_bytes())


def registered_cfg() -> CfgFields:
    """For timm's registry, which lists a tag as pretrained if it has a `file`."""
    saved = saved_config()["pretrained_cfg"].items()
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved} | {"file": str(CONFIG)}


def assembled_weights(
    looks: Sequence[Look], inverse_temperatures: Sequence[float], cache_dir: str | Path | None = None
) -> State:
    """Those of a tree of these looks. The mothers download as they do for `timm.create_model`."""
    state: State = {}
    width = 0
    for index, (look, factor) in enumerate(zip(looks, inverse_temperatures, strict=True)):
        backbone = Backbone(look, [look.size], pretrained=True, cache_dir=cache_dir)
        state |= backbone.state_dict(prefix=f"viewers.{index}.")
        state[f"solvers.{index}.weight"] = factor * torch.eye(CLASSES)
        state[f"solvers.{index}.bias"] = torch.zeros(CLASSES)
        width += backbone.width
    return state | {"centre": torch.zeros(width), "scale": torch.ones(width)}
