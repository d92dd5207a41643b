"""A tree's shape, as a validated and immutable value."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError, check_int

MAX_SECTIONS = 16
MAX_NODES_PER_SECTION = 64

Node = tuple[int, int]
"""A section (the root's is 0) and an index within it."""


def node_name(node: Node) -> str:
    """Section and index, as routes and pictures show them."""
    return f"{node[0]}.{node[1]}"


@dataclass(frozen=True, init=False, repr=False)
class Topology:
    """Which node of the section before each node reads, and which nodes have solvers.

    Args:
        parents: One list per section after the root. Entry j is the index of node j's parent in the section before.
        exits: `[section, node]` pairs: inner nodes that have a solver too, as one more choice of their sender.
    """

    _parents: tuple[tuple[int, ...], ...]
    _exits: tuple[Node, ...]

    def __init__(self, parents: Sequence[Sequence[int]], exits: Sequence[Sequence[int]] = ()) -> None:
        object.__setattr__(self, "_parents", _checked_parents(parents))
        object.__setattr__(self, "_exits", self._checked_exits(exits))

    @classmethod
    def chain(cls, sections: int) -> "Topology":
        """One node in each section."""
        return cls([[0]] * (sections - 1))

    @property
    def parents(self) -> list[list[int]]:
        return [list(section) for section in self._parents]

    @property
    def exits(self) -> list[list[int]]:
        return [list(node) for node in self._exits]

    @property
    def counts(self) -> list[int]:
        """Nodes per section, the root's included: the paper's {1,1,1,3}."""
        return [1, *map(len, self._parents)]

    @property
    def nodes(self) -> list[Node]:
        """Every node, section by section."""
        return [(section, index) for section, count in enumerate(self.counts) for index in range(count)]

    @property
    def solvers(self) -> list[Node]:
        """The leaves and the exits, in the order of `nodes`."""
        return [node for node in self.nodes if node in self._exits or not self.children(node)]

    @property
    def is_chain(self) -> bool:
        """Whether every image takes the same path."""
        return len(self.solvers) == 1

    def children(self, node: Node) -> list[Node]:
        section, index = node
        below = self._parents[section] if section < len(self._parents) else ()
        return [(section + 1, child) for child, parent in enumerate(below) if parent == index]

    def path(self, node: Node) -> list[Node]:
        """The nodes from the root down to `node`."""
        section, index = node
        return [*self.path((section - 1, self._parents[section - 1][index])), node] if section else [node]

    def route_name(self, solver: Node) -> str:
        """The way to a leaf or an exit."""
        route = " > ".join(map(node_name, self.path(solver)))
        return f"{route} > exit" if self.children(solver) else route

    def __repr__(self) -> str:
        return f"Topology({self.parents}, exits={self.exits})" if self._exits else f"Topology({self.parents})"

    def _checked_exits(self, exits: Sequence[Sequence[int]]) -> tuple[Node, ...]:
        counts = self.counts
        if not isinstance(exits, list | tuple) or len(exits) > sum(counts):
            raise InputError(f"exits must be a list of [section, node] pairs, not {reprlib.repr(exits)}.")
        checked: list[Node] = []
        for pair in exits:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise InputError(f"An exit must be a [section, node] pair, not {reprlib.repr(pair)}.")
            section = check_int("An exit's section", pair[0], 0, len(counts) - 1)
            node = (section, check_int(f"An exit's node in section {section}", pair[1], 0, counts[section] - 1))
            if not self.children(node):
                raise InputError(f"The exit {list(node)} is a leaf, which has a solver already.")
            if node in checked:
                raise InputError(f"The exit {list(node)} is listed twice.")
            checked.append(node)
        return tuple(sorted(checked))


def _checked_parents(parents: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    if not isinstance(parents, list | tuple) or not all(isinstance(section, list | tuple) for section in parents):
        raise InputError(f"A topology must be a list of lists, such as [[0], [0, 0]], not {reprlib.repr(parents)}.")
    check_int("A topology's number of sections", len(parents) + 1, 1, MAX_SECTIONS)
    above = 1
    for number, section in enumerate(parents, start=1):
        check_int(f"The number of nodes in section {number} of the topology", len(section), 1, MAX_NODES_PER_SECTION)
        for index, parent in enumerate(section):
            check_int(f"The parent of node {index} in section {number} of the topology", parent, 0, above - 1)
        above = len(section)
    return tuple(map(tuple, parents))
