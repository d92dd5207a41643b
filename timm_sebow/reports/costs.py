"""Parameters and multiply-accumulates, for a whole model and along each path of a tree."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ..forest import DeepForest
from ..models import Tree
from ..models.network import node_key


class Cost(NamedTuple):
    params: int
    macs: int


def count_params(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _run(module: nn.Module, x: Tensor) -> tuple[Tensor, Cost]:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        output = module.eval()(x)
    return output, Cost(count_params(module), counter.get_total_flops() // 2)


def _total(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def measure(model: nn.Module, input_size: Sequence[int]) -> tuple[Cost, list[Cost]]:
    """The cost of one image through the whole model, and along the path to each solver. Leaves it in eval mode."""
    image = next(model.parameters()).new_zeros(1, *input_size)
    if isinstance(model, DeepForest):
        return _measure_forest(model, image)
    if not isinstance(model, Tree):
        _, whole = _run(model, image)
        return whole, [whole]

    topology = model.eval().topology
    maps: dict[tuple[int, int], Tensor] = {}
    nodes, solvers = {}, {}
    for node in topology.nodes:
        source = maps[topology.path(node)[-2]] if node[0] else image
        maps[node], nodes[node] = _run(model.get_submodule(f"learners.{node[0]}.{node[1]}"), source)
        key = node_key(node)
        if key in model.senders:
            nodes[node] = _total([nodes[node], _run(model.senders[key], maps[node])[1]])
        if key in model.solvers:
            _, solvers[node] = _run(model.solvers[key], model.global_pool(maps[node]))
            if model.exit_margins() and topology.children(node):  # It sees the images that go on, too.
                nodes[node], solvers[node] = _total([nodes[node], solvers[node]]), Cost(0, 0)
    paths = [_total([solver, *(nodes[step] for step in topology.path(node))]) for node, solver in solvers.items()]
    return _total([*nodes.values(), *solvers.values()]), paths


def _measure_forest(model: DeepForest, image: Tensor) -> tuple[Cost, list[Cost]]:
    """Every hard path costs the same: one split a level in each tree, and no mixing. Leaves are not parameters."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval().forest_inputs(image)
    whole = [Cost(count_params(model.backbone), counter.get_total_flops() // 2)]
    path = whole.copy()
    for forest in model.forests:
        trees, _, width = forest.weight.shape
        whole.append(Cost(count_params(forest), forest.weight.numel() + forest.counts.numel()))
        path.append(Cost(trees * model.depth * (width + 1), trees * model.depth * width))
    return _total(whole), [_total(path)]


def cost_figures(model: nn.Module, input_size: Sequence[int], leaf_traffic: Sequence[float]) -> dict[str, int]:
    """Single-path figures are means per image. For a model that cannot skip work, they equal the whole."""
    whole, paths = measure(model, input_size)
    shares = leaf_traffic if isinstance(model, Tree) else [1.0]
    return {
        "params": whole.params,
        "params_single_path": round(sum(share * path.params for share, path in zip(shares, paths, strict=True))),
        "macs_multi_path": whole.macs,
        "macs_single_path": round(sum(share * path.macs for share, path in zip(shares, paths, strict=True))),
    }
