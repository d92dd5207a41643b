"""Remove channels from a model's layers, in place."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

# Layers whose bias and statistics have one entry for each row of their weight.
LAYERS = (_ConvNd, nn.Linear, _NormBase, nn.LayerNorm, nn.GroupNorm)

Kept = Mapping[str, Mapping[int, Tensor]]
"""For a parameter's name and one of its axes, the indices that stay."""


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, _ConvNd) and 1 < layer.groups == layer.in_channels == layer.out_channels


def thin(model: nn.Module, kept: Kept) -> None:
    for name, axes in kept.items():
        path, _, parameter = name.rpartition(".")
        layer: Any = model.get_submodule(path)
        is_weight = parameter == "weight" and isinstance(layer, LAYERS)
        changes = {parameter: axes}
        if is_weight and 0 in axes:
            others = ("bias", "running_mean", "running_var")
            changes |= {other: {0: axes[0]} for other in others if getattr(layer, other, None) is not None}
        for attribute, indices in changes.items():
            old = getattr(layer, attribute)
            new = _select(old.detach(), indices)
            setattr(layer, attribute, nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new)
        if is_weight:
            _restate_sizes(layer)


def _select(tensor: Tensor, indices: Mapping[int, Tensor]) -> Tensor:
    if tensor.is_meta:
        return tensor.new_empty(
            [len(indices[axis]) if axis in indices else size for axis, size in enumerate(tensor.shape)]
        )
    for axis, index in indices.items():
        tensor = torch.index_select(tensor, axis, index.to(tensor.device))
    return tensor


def _restate_sizes(layer: Any) -> None:
    rows = len(layer.weight)
    if isinstance(layer, _ConvNd):
        layer.groups = rows if is_depthwise(layer) else layer.groups
        layer.out_channels = rows
        layer.in_channels = layer.groups * layer.weight.shape[1]
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif isinstance(layer, nn.LayerNorm):
        layer.normalized_shape = tuple(layer.weight.shape)
    elif isinstance(layer, nn.GroupNorm):
        layer.num_channels = rows
    else:
        layer.num_features = rows
