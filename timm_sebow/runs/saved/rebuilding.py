"""Whether timm can build a model again from what is saved of it, which is its name, `model_args` and input size."""

from itertools import chain

import timm
import torch
from timm.layers import DropPath
from timm.models import get_model_args
from torch import nn

from ...errors import InputError, summary

# These do nothing in eval mode, and timm does not save their rates.
_INERT = (nn.Identity, nn.Dropout, DropPath)


def check_rebuilds(model: nn.Module) -> None:
    reason = why_not_rebuilt(model)
    if reason:
        raise InputError(f"This model would not load again once saved, as {reason}.")


def why_not_rebuilt(model: nn.Module) -> str | None:
    """The first difference between the model and the one that timm would build in its place, if there is one."""
    cfg = getattr(model, "pretrained_cfg", {})
    architecture = cfg.get("architecture")
    if not architecture or not timm.is_model(architecture):
        return "timm.create_model did not make it"
    size = {"input_size": cfg["input_size"]} if "input_size" in cfg else {}  # A transformer's shapes depend on it.
    try:
        with torch.random.fork_rng([]), torch.device("meta"):
            rebuilt = timm.create_model(architecture, pretrained_cfg_overlay=size, **get_model_args(model))
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        return f"timm cannot build {architecture} from its arguments ({summary(error)})"

    ours = _layers(model)
    theirs = _layers(rebuilt)
    for name in chain(ours, theirs):
        if ours.get(name) != theirs.get(name):
            return (
                f"its layer {name or 'at the top'} is {ours.get(name, 'missing')}, and its model_args describe "
                f"{theirs.get(name, 'no such layer')}"
            )
    return None


def _layers(model: nn.Module) -> dict[str, str]:
    return {name: _described(layer) for name, layer in model.named_modules() if type(layer) not in _INERT}


def _described(layer: nn.Module) -> str:
    """Its class, its settings such as a stride, and the shapes of its own weights."""
    shapes = {name: list(weight.shape) for name, weight in layer.named_parameters(recurse=False)}
    if isinstance(layer, nn.SyncBatchNorm) or type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d):
        return f"BatchNorm(eps={layer.eps}) with {shapes}"  # They differ only in training.
    kind = f"{type(layer).__module__}.{type(layer).__qualname__}({layer.extra_repr()})"
    return f"{kind} with {shapes}" if shapes else kind
