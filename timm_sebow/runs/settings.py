"""Settings that all the jobs that make a model share."""

import hashlib
import inspect
import json
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import nn

from ..config.base import Config, FilePath, PythonOnly, Share
from ..config.shared import DataConfig, HubConfig, MachineConfig
from ..training.recipe import is_trained

# Flags that cannot change what is learned, or whose effect is checked through the images themselves.
_UNCOMPARED = {"output", "accelerator", "threads", "device", "workers", "log_with", "checkpoint_seconds", "reuse"}
_UNCOMPARED |= {"accumulation_steps"}  # Like the number of processes, it follows the hardware.
_UNCOMPARED |= {"data", "data_config", "image_column", "label_column", "top_folders", "skip_unreadable", "encoding"}
_UNCOMPARED |= {"push_to_hub", "public", "license", "data_credit"}


@dataclass(frozen=True, kw_only=True)
class RunConfig(HubConfig, MachineConfig, DataConfig):
    """A flag that is added later needs the default None or False, so that older runs agree with their records."""

    crop: Literal["whole", "centre"] | None = None
    """What the model sees: the whole image, squeezed into a square, or only its centre. Default: whole."""
    recall: dict[str, Share] | None = None
    """The share of a class that must be caught, such as crack=0.95. It may be of several together, as in
    crack+break=0.95, or of a group of fit's --hierarchy."""
    accumulation_steps: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Divide each training step's images into this many passes, to save memory. Default: 1."""
    output: FilePath | None = None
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
    if isinstance(value, nn.Module) and name != "loss":
        return _module_name(value) if name == "model" else "a model in memory"
    if callable(value):
        return _function_name(value)
    return None if value is False else value


def _module_name(module: nn.Module) -> str:
    """New weights differ each time that a script is run, so only trained ones tell one module from another."""
    digest = hashlib.sha256(repr(module).encode())
    for weight in module.parameters() if is_trained(module) else ():
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return f"{type(module).__name__}#{digest.hexdigest()[:8]}"


def _function_name(function: Any) -> str:
    if isinstance(function, partial):
        arguments = [*map(repr, function.args), *(f"{key}={value!r}" for key, value in function.keywords.items())]
        return f"{_function_name(function.func)}({', '.join(arguments)})"
    name = getattr(function, "__name__", type(function).__name__)
    if name != "<lambda>":
        return name
    code = function.__code__  # It has no name to tell it from another.
    constants = [constant for constant in code.co_consts if not inspect.iscode(constant)]
    return "lambda#" + hashlib.sha256(repr((code.co_code, code.co_names, constants)).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class _LoadedModel(Config):
    model: PythonOnly
    """A loaded tree or look tree, which is changed in place, on its own device."""


@dataclass(frozen=True, kw_only=True)
class CalibrateConfig(DataConfig, _LoadedModel):
    """The model comes first among the arguments, and then the data."""
