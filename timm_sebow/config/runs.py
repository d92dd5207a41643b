"""Settings that all the jobs that make a model share."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

from torch import nn

from .base import Within
from .shared import DataConfig, HubConfig, MachineConfig

# Flags that cannot change what is learned, or whose effect is checked through the images themselves.
_UNCOMPARED = {"output", "threads", "device", "workers", "log_with", "checkpoint_seconds", "reuse"}
_UNCOMPARED |= {"accumulation_steps"}  # Like the number of processes, it follows the hardware.
_UNCOMPARED |= {"data", "data_config", "image_column", "label_column", "top_folders", "skip_unreadable", "encoding"}
_UNCOMPARED |= {"push_to_hub", "public", "license", "data_credit"}
Positive = Annotated[float, Within(0, math.inf, strict=True)]


@dataclass(frozen=True, kw_only=True)
class RunConfig(HubConfig, MachineConfig, DataConfig):
    """A flag that is added later needs the default None or False, so that older runs agree with their records."""

    crop: Literal["whole", "centre"] | None = None
    """What the model sees: the whole image, squeezed into a square, or only its centre. Default: whole."""
    recall: dict[str, Annotated[float, Within(0, 1, strict=True)]] | None = None
    """The share of a class that must be caught, such as crack=0.95. It may be of several together, as in
    crack+break=0.95, or of a group of fit's --hierarchy."""
    accumulation_steps: Annotated[int, Within(1, 4096)] | None = None
    """Divide each training step's images into this many passes, to save memory. Default: 1."""
    output: Path | None = None
    """The run's folder. Default: runs/<the data's name> for a command, and none for a function."""
    push_to_hub: str | None = None
    """Publish the result to this Hub repository, such as user/pets-tree."""

    def requested(self) -> dict[str, object]:
        """The flags that a rerun must repeat, as a run's record holds them."""
        names = [field.name for field in fields(self) if field.name not in _UNCOMPARED]
        return json.loads(json.dumps({name: typed_as(name, getattr(self, name)) for name in names}, default=str))


def typed_as(name: str, value: object) -> object:
    """A setting as a run's record holds it. A flag that was left out is None."""
    if name == "balance" and value is False:
        return "no"
    if name == "tune" and value == "auto":
        return None
    if name in ("flip", "tune") and value is not None:
        return "yes" if value else "no"
    if name == "model_kwargs" and value and isinstance(value, dict):
        return [f"{key}={argument}" for key, argument in value.items()]
    if isinstance(value, nn.Module):
        return "a model in memory"
    return None if value is False else value
