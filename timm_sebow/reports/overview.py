"""Any model in a few words, and in a picture."""

from collections.abc import Sequence

from torch import nn

from ..forest import DeepForest
from ..models import LookTree, Supernet, Tree
from ..topology import Topology
from .diagram import draw_classes, draw_forest, draw_supernet, draw_tree
from .traffic import Traffic


def describe(model: nn.Module) -> str:
    if isinstance(model, Tree):
        return "A chain" if model.topology.is_chain else f"A neural tree with {_ends(model.topology)}"
    if isinstance(model, LookTree):
        return f"A look tree with {_counted(len(model.looks), 'look', 'looks')}"
    if isinstance(model, DeepForest):
        return f"A deep neural decision forest on {model.backbone_name}"
    return "A supernet for neural trees" if isinstance(model, Supernet) else "An image classifier"


def _ends(topology: Topology) -> str:
    exits = len(topology.exits)
    leaves = _counted(len(topology.solvers) - exits, "leaf", "leaves")
    return f"{leaves} and {_counted(exits, 'exit', 'exits')}" if exits else leaves


def _counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"


def draw(model: nn.Module, names: Sequence[str]) -> str | None:
    """SVG, for the models that have a shape to show."""
    if isinstance(model, Tree):
        return draw_tree(model.topology, Traffic.of(model), names)
    if isinstance(model, LookTree):
        return draw_classes(model.hierarchy, names)
    if isinstance(model, DeepForest) and model.num_classes:
        return draw_forest(model.forests[-1].counts[0].float().cpu().numpy(), names)
    return draw_supernet(model.wiring()) if isinstance(model, Supernet) else None


def look_names(tree: LookTree) -> list[str]:
    """What an explanation calls each look."""
    count = len(tree.looks)
    usual = {1: ["the only look"], 2: ["the quick look", "the closer look"]}
    usual[3] = [*usual[2], "the closest look"]
    return usual.get(count) or [f"look {number}" for number in range(1, count + 1)]
