"""Any model in a few words, and in a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, singledispatch

from torch import nn

from ..forest import DeepForest
from ..models import LookTree, Supernet, Tree
from ..topology import Topology
from .diagram import draw_classes, draw_forest, draw_supernet, draw_tree
from .traffic import Traffic

_LOOKS = (
    "A look tree shows an image to a cheap model first, and to a stronger one only if that is unsure. The picture "
    "shows the top of its tree of classes."
)
_TREE = (
    "A neural tree sends each image down one path, and runs only the nodes on it. The method is SeBoW (Chen et al., "
    '"Self-born Wiring for Neural Trees", ICCV 2021).'
)
_FOREST = "The picture shows the first levels of one of the trees, with the classes that its leaves have counted."
_LEGEND = "Boxes give their share of the validation images, and the classes of which a third or more pass through."
_EXITS = (
    "An image leaves at an exit if that solver is sure enough of it. Past an exit, a class's share is of its images "
    "that remain."
)


@dataclass(frozen=True)
class Overview:
    """What cards and reports say of a model, whatever its kind.

    Args:
        summary: Its kind and its shape, as plain text.
        title: Its kind and its mothers, as Markdown.
        draw: From the names of its classes to SVG, if it has a shape to show.
        introduction, caption: The paragraphs before that picture, and after it.
        pretrained_mothers: The timm models whose weights the model itself shows that it has.
    """

    summary: str
    title: str
    draw: Callable[[Sequence[str]], str] | None = None
    introduction: Sequence[str] = ()
    caption: Sequence[str] = ()
    pretrained_mothers: Sequence[str] = ()


@singledispatch
def overview_of(model: nn.Module) -> Overview:
    architecture = getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__)
    return Overview("An image classifier", f"`{architecture}`", introduction=["An image classifier from timm."])


@overview_of.register
def _of_tree(tree: Tree) -> Overview:
    mother = tree.blueprint.mother
    picture = partial(draw_tree, tree.topology, Traffic.of(tree))
    if tree.topology.is_chain:
        return Overview("A chain", f"A chain of `{mother}`", picture)
    caption = []
    if tree.class_traffic:
        caption.append(_LEGEND)
    if tree.exit_margins():
        caption.append(_EXITS)
    summary = f"A neural tree with {_ends(tree.topology)}"
    return Overview(summary, f"A neural tree of `{mother}`", picture, [_TREE], caption)


@overview_of.register
def _of_supernet(supernet: Supernet) -> Overview:
    title = f"A supernet of `{supernet.blueprint.mother}`"
    return Overview("A supernet for neural trees", title, lambda _: draw_supernet(supernet.wiring()))


@overview_of.register
def _of_look_tree(tree: LookTree) -> Overview:
    architectures = dict.fromkeys(look.mother.partition(".")[0] for look in tree.looks)
    return Overview(
        f"A look tree with {_counted(len(tree.looks), 'look', 'looks')}",
        "A look tree of " + " and ".join(f"`{name}`" for name in architectures),
        partial(draw_classes, tree.hierarchy),
        introduction=[_LOOKS],
        pretrained_mothers=list(dict.fromkeys(look.mother for look in tree.looks if not look.checkpoint)),
    )


@overview_of.register
def _of_forest(forest: DeepForest) -> Overview:
    kind = "A deep neural decision forest"
    picture = partial(draw_forest, forest.forests[-1].counts[0].float().cpu().numpy()) if forest.num_classes else None
    return Overview(
        f"{kind} on {forest.backbone_name}", f"{kind} on `{forest.backbone_name}`", picture, caption=[_FOREST]
    )


def draw(model: nn.Module, names: Sequence[str]) -> str | None:
    """SVG, for the models that have a shape to show."""
    overview = overview_of(model)
    return overview.draw(names) if overview.draw else None


def _ends(topology: Topology) -> str:
    exits = len(topology.exits)
    leaves = _counted(len(topology.solvers) - exits, "leaf", "leaves")
    return f"{leaves} and {_counted(exits, 'exit', 'exits')}" if exits else leaves


def _counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"


def look_names(tree: LookTree) -> list[str]:
    """What an explanation calls each look."""
    count = len(tree.looks)
    usual = {1: ["the only look"], 2: ["the quick look", "the closer look"]}
    usual[3] = [*usual[2], "the closest look"]
    return usual.get(count) or [f"look {number}" for number in range(1, count + 1)]
