"""The picture of a tree or a supernet, as SVG: a box for each node, and edges as thick as their traffic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.topology import Node, Topology, node_name
from .pages import render
from .traffic import Traffic, solver_name

WIDE = 168
NARROW = 92
GAP = 56
MARGIN = 12
HEADER = 28
ROW = 18
MOST_CLASSES = 6
THINNEST = 1
THICKEST = 20


@dataclass
class Box:
    """`rows` are class names with the share of their images that pass here."""

    title: str
    column: int
    share: float | None = None
    rows: list[tuple[str, float]] = field(default_factory=list)
    more: int = 0
    solver: bool = False
    marked: bool = False
    children: list["Box"] = field(default_factory=list)
    x: float = 0
    y: float = 0

    @property
    def width(self) -> int:
        return WIDE if self.rows or (self.solver and self.share is not None) else NARROW

    @property
    def height(self) -> int:
        lines = len(self.rows) + bool(self.more)
        return HEADER + ROW * lines + (6 if lines else 0)

    def span(self) -> float:
        """The height that it and all below it need."""
        return max(self.height + MARGIN, sum(child.span() for child in self.children))

    def place(self, top: float) -> list["Box"]:
        """Centre it on its children, and return it with all below it."""
        span = self.span()
        boxes = [self]
        self.y = top + (span - self.height) / 2
        top += (span - sum(child.span() for child in self.children)) / 2
        for child in self.children:
            boxes += child.place(top)
            top += child.span()
        return boxes


def draw_tree(
    topology: Topology, traffic: Traffic | None, names: Sequence[str], route_to: Node | None = None, whole: bool = True
) -> str:
    """With `route_to`, the way to that solver is marked. Unless `whole`, the tree goes on below its last nodes."""
    route = topology.path(route_to) if route_to else []

    def box(title: str, node: Node, counts: np.ndarray | None, solver: bool, marked: bool) -> Box:
        column = node[0] + bool(solver and topology.children(node))
        if traffic is None or counts is None:
            return Box(title, column, solver=solver, marked=marked)
        share = traffic.share(counts)
        takes_all = counts.sum() == traffic.remaining[node[0]].sum()
        usual = [] if takes_all else [(names[label], part) for label, part in traffic.usual(counts, node[0])]
        shown = usual if len(usual) <= MOST_CLASSES + 1 else usual[:MOST_CLASSES]
        return Box(title, column, share, shown, len(usual) - len(shown), solver, marked)

    def subtree(node: Node) -> Box:
        children = [subtree(child) for child in topology.children(node)]
        if whole and node in topology.solvers:
            counts = traffic.solvers[node] if traffic else None
            solver = box(solver_name(topology, node), node, counts, True, node == route_to)
            if not children:
                return solver
            children.append(solver)
        inner = box(node_name(node), node, traffic.nodes[node] if traffic else None, False, node in route)
        inner.children = children
        return inner

    boxes = subtree((0, 0)).place(MARGIN / 2)
    return draw_boxes("The tree", boxes, [(box, child, child.share) for box in boxes for child in box.children])


def draw_boxes(title: str, boxes: list[Box], edges: Sequence[tuple[Box, Box, float | None]]) -> str:
    """An edge has a source, a target and a share of the images."""
    left = MARGIN
    for column in range(max(box.column for box in boxes) + 1):
        members = [box for box in boxes if box.column == column]
        for box in members:
            box.x = left
        left += max(box.width for box in members) + GAP
    return render(
        "diagram.svg",
        title=title,
        boxes=boxes,
        edges=[(source, target, THINNEST + (THICKEST - THINNEST) * (share or 0)) for source, target, share in edges],
        width=left - GAP + MARGIN,
        height=max(box.y + box.height for box in boxes) + MARGIN,
        header=HEADER,
        row=ROW,
    )
