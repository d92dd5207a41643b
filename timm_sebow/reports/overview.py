"""Any model in a few words, and in a picture."""

from collections.abc import Sequence

from torch import nn

from ..forest import DeepForest
from ..models import Supernet, Tree
from .diagram import draw_forest, draw_supernet, draw_tree
from .traffic import Traffic


def describe(model: nn.Module) -> str:
    if isinstance(model, Tree):
        return "A chain" if model.topology.is_chain else f"A neural tree with {len(model.topology.solvers)} leaves"
    if isinstance(model, DeepForest):
        return f"A deep neural decision forest on {model.backbone_name}"
    return "A supernet for neural trees" if isinstance(model, Supernet) else "An image classifier"


def draw(model: nn.Module, names: Sequence[str]) -> str | None:
    """SVG, for the models that have a shape to show."""
    if isinstance(model, Tree):
        traffic = Traffic(model.topology, model.class_traffic) if model.class_traffic else None
        return draw_tree(model.topology, traffic, names)
    if isinstance(model, DeepForest) and model.num_classes:
        return draw_forest(model.forests[-1].counts[0].float().cpu().numpy(), names)
    return draw_supernet(model.wiring()) if isinstance(model, Supernet) else None
