"""Run a caller's model in a mode of our choice, without changing it or copying its weights."""

from copy import deepcopy
from typing import TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)

# Layers with no mode and no setting of ours. They are most of a model, and are shared as they are.
_MODELESS = frozenset(
    {nn.Conv2d, nn.Linear, nn.LayerNorm, nn.Identity, nn.ReLU, nn.Hardswish, nn.SiLU, nn.GELU, nn.MaxPool2d}
)


def in_eval_mode(module: Module) -> Module:
    """A view of a module in eval mode, which has the same tensors and attributes of its own.

    Its threshold or inference may be set while other threads run the original. It must not be moved, cast or trained,
    as that would reach the shared tensors.
    """
    # torch.compile and Accelerate bind `forward` to the original, which a view would then run in its own mode. And a
    # layer with a `train` of its own does more than set a flag: some keep a cache for as long as they are in eval mode.
    if "forward" in module.__dict__ or (module.training and type(module).train is not nn.Module.train):
        return deepcopy(module).eval()
    # `copy.copy` does the same, but for a few hundred layers it takes longer than a small model's answer.
    view = object.__new__(type(module))
    attributes = module.__dict__.copy()
    attributes["training"] = False
    attributes.pop("_compiled_call_impl", None)
    if module._modules:
        attributes["_modules"] = {
            name: child if child is None or type(child) in _MODELESS else in_eval_mode(child)
            for name, child in module._modules.items()
        }
    object.__setattr__(view, "__dict__", attributes)
    return view
