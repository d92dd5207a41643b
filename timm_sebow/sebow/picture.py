"""A tree or a supernet in a few words, and in a picture."""

from collections.abc import Collection, Sequence
from functools import partial

from ..core.topology import Node, Topology, node_name
from ..runs.reports.diagram import HEADER, MARGIN, Box, draw_boxes, draw_tree
from ..runs.reports.overview import Overview, counted, overview_of
from ..runs.reports.traffic import Traffic
from .supernet import Supernet
from .tree import Tree


def draw_supernet(
    wiring: Sequence[Sequence[Sequence[float]]], reach: Sequence[float] | None = None, kept: Collection[Node] = ()
) -> str:
    """An edge is as thick as its receiver's weight, times the reach of its learner if that is known."""
    counts = [1, *map(len, wiring)]
    shares = iter(reach or ())
    boxes = {}
    for section, count in enumerate(counts):
        for index in range(count):
            node = section, index
            boxes[node] = Box(node_name(node), section, next(shares, None), marked=node in kept)
            boxes[node].y = MARGIN / 2 + (index + 0.5) * max(counts) / count * (HEADER + MARGIN) - HEADER / 2
    edges = [
        (boxes[section - 1, source], box, weight * (1 / counts[section] if box.share is None else box.share))
        for (section, index), box in boxes.items()
        if section
        for source, weight in enumerate(wiring[section - 1][index])
    ]
    return draw_boxes("The supernet", list(boxes.values()), edges)


_TREE = (
    "A neural tree sends each image down one path, and runs only the nodes on it. The method is SeBoW (Chen et al., "
    '"Self-born Wiring for Neural Trees", ICCV 2021).'
)
_LEGEND = (
    "Each image takes one path from left to right. A box gives its share of all images, and the classes that send a "
    "third or more of their images through it."
)
_EXITS = (
    "An image leaves at an exit if the classifier there is sure enough. After an exit, a class's share counts only "
    "the images that are left."
)


@overview_of.register
def _of_tree(tree: Tree) -> Overview:
    mother = tree.blueprint.mother
    picture = partial(draw_tree, tree.topology, traffic_of(tree))
    if tree.topology.is_chain:
        return Overview("A chain", f"A chain of `{mother}`", picture)
    caption = []
    if tree.class_traffic:
        caption.append(_LEGEND)
    if tree.exit_margins():
        caption.append(_EXITS)
    summary = f"A neural tree with {_ends(tree.topology)}"
    return Overview(summary, f"A neural tree of `{mother}`", picture, [_TREE], caption, bool(tree.class_traffic))


@overview_of.register
def _of_supernet(supernet: Supernet) -> Overview:
    title = f"A supernet of `{supernet.blueprint.mother}`"
    return Overview("A supernet for neural trees", title, lambda _: draw_supernet(supernet.wiring()))


def _ends(topology: Topology) -> str:
    exits = len(topology.exits)
    leaves = counted(len(topology.solvers) - exits, "leaf", "leaves")
    return f"{leaves} and {counted(exits, 'exit', 'exits')}" if exits else leaves


def traffic_of(tree: Tree) -> Traffic | None:
    """From the counts that the tree carries, if it has any."""
    return Traffic(tree.topology, tree.class_traffic, bool(tree.exit_margins())) if tree.class_traffic else None
