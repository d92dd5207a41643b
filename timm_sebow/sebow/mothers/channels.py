"""Which channels of a mother go together, so that they stay or go together. torch-pruning finds them."""

import math
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .thinning import LAYERS, Kept, is_depthwise

# After these, a channel's place has a meaning, such as its head or its half of a gate. Such channels all stay.
_BY_PLACE = re.compile("Split|Unbind|Select|Bmm|ScaledDot|Softmax|Index")
# Slices that are joined again put a channel at ever more places. Channels that pass one edge this often all stay.
MAX_VISITS = 32


class Axis(NamedTuple):
    """A bundle's channels lie along this axis of this parameter, from `start`. The axis has `length` entries."""

    name: str
    axis: int
    start: int
    length: int


@dataclass(frozen=True)
class Bundle:
    """
    Args:
        axes: The first is the rows of a layer that makes the channels.
        readers: The axes along which convolutions and linear layers read them.
        blocks: Grouped layers split the channels into this many blocks, and each block must keep the same places.
        is_output: Whether the channels are among its features.
    """

    size: int
    axes: tuple[Axis, ...]
    readers: tuple[Axis, ...]
    blocks: int
    is_output: bool

    def count(self, share: float) -> int:
        """About this share of the channels, in a multiple of 8 if there are enough, as kernels like."""
        step = math.lcm(self.blocks, 8) if self.size >= 32 else self.blocks
        return min(self.size, max(step, 4, round(share * self.size / step) * step) // step * step)

    def first(self, count: int, order: Tensor | None = None) -> Tensor:
        """The indices of `count` channels: in each block, the places that come first in `order`."""
        places = torch.arange(self.size, device="cpu").view(self.blocks, -1)
        return (places if order is None else places[:, order])[:, : count // self.blocks].flatten().sort().values


def keep(chosen: Mapping[Bundle, Tensor]) -> Kept:
    """What is left of each parameter when each of these bundles keeps only the channels given."""
    masks: dict[tuple[str, int], Tensor] = {}
    for bundle, indices in chosen.items():
        stays = torch.zeros(bundle.size, dtype=torch.bool, device="cpu").index_fill(0, indices, True)
        for name, axis, start, length in bundle.axes if len(indices) < bundle.size else ():
            mask = masks.setdefault((name, axis), torch.ones(length, dtype=torch.bool, device="cpu"))
            mask[start : start + bundle.size] = stays[:length]  # A grouped layer's columns are one block's.
    kept: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for (name, axis), mask in masks.items():
        kept[name][axis] = mask.nonzero()[:, 0]
    return dict(kept)


def find_bundles(meta_model: Any, input_size: Sequence[int]) -> list[Bundle]:
    """Those that can be narrowed as far as its graph shows. Its code may still count on their size."""
    import torch_pruning

    graph = torch_pruning.DependencyGraph()
    names = {id(parameter): name for name, parameter in meta_model.named_parameters()}
    widest = max(max(parameter.shape, default=1) for parameter in meta_model.parameters())
    visits = Counter[int | None]()
    bundles = []

    def bounded(edge: int, indices: list[Any]) -> list[Any]:
        """torch-pruning takes some reshapes for flattening, and on a cycle would multiply the indices without end."""
        visits[edge] += 1
        visits[None] = max(visits[None], visits[edge])
        if visits[None] > MAX_VISITS:
            return []
        return indices if len(indices) <= widest and all(index.idx < widest for index in indices[-1:]) else []

    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        image = torch.zeros(2, *input_size, device="meta")
        graph.build_dependency(meta_model, image, lambda model, x: 1 * model.forward_features(x), verbose=False)
        for node in graph.module2node.values():
            if _by_place(node):
                node.dependencies.clear()
            for dependency in node.dependencies:
                dependency.index_mapping.append(partial(bounded, id(dependency)))
            # Building the graph has mapped these nodes' indices. Under their own type they would be mapped again for
            # every group, which takes nine tenths of the time.
            if node.type.name in ("CONCAT", "SPLIT", "RESHAPE", "UNBIND", "EXPAND", "SLICE"):
                node.type = torch_pruning.ops.OPTYPE.ELEMENTWISE
        for group in graph.get_all_groups():
            if visits[None] <= MAX_VISITS:
                bundles.append(_bundle(graph, group, names))
            visits.clear()
    return sorted(filter(None, bundles), key=lambda bundle: list(names.values()).index(bundle.axes[0].name))


def _by_place(node: Any) -> bool:
    return not isinstance(node.module, LAYERS) and bool(_BY_PLACE.search(node.grad_fn.name()))


def _bundle(graph: Any, group: Any, names: Mapping[int, str]) -> Bundle | None:
    size = len(group[0].idxs)
    blocks = 1
    is_output = False
    axes: list[Axis] = []
    readers: list[Axis] = []
    weight: Tensor
    for dependency, indices in group:
        node = dependency.target
        layer = node.module
        is_output |= node.type.name == "OUTPUT"
        if _by_place(node):
            return None
        if isinstance(layer, nn.Parameter):
            weight = layer
            axis = node.pruning_dim
            mixes = False
            groups = 1
        elif isinstance(layer, LAYERS) and layer.weight is not None:
            weight = layer.weight
            mixes = weight.ndim > 1 and not is_depthwise(layer)
            axis = int(mixes and not graph.is_out_channel_pruning_fn(dependency.handler))
            groups = getattr(layer, "groups" if mixes else "num_groups", 1)
        else:
            continue
        start = min(indices)
        length = weight.shape[axis]
        whole = length * (groups if axis else 1)
        # Layers may read a bundle as one run of their input, after a concatenation. They must make it whole.
        must_be_whole = groups > 1 or (mixes and not axis)
        if (
            sorted(indices) != list(range(start, start + size))
            or start + size > whole
            or (must_be_whole and whole != size)
        ):
            return None
        axes.append(Axis(names[id(weight)], axis, start, length))
        if mixes and axis:
            readers.append(axes[-1])
        blocks = math.lcm(blocks, groups)
    return Bundle(size, tuple(axes), tuple(readers), blocks, is_output) if size >= 8 else None
