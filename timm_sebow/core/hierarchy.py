"""The class tree: nested groups of classes. A group's probability is the sum of its classes'."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from timm.layers import register_notrace_function
from torch import Tensor

from ..errors import InputError
from ..machine import beside

MAX_DEPTH = 64
MAX_NAME = 200
# The group that a model answers with has more than this probability.
SURE = 0.97


@dataclass(frozen=True)
class Hierarchy:
    """Nodes are the K classes and then the groups. Each node comes before its parent, so the root is last.

    Args:
        parents: The parent of every node but the root.
        names: For each group, the name that the user gave it, or None.
    """

    parents: tuple[int, ...]
    names: tuple[str | None, ...]

    @classmethod
    def flat(cls, classes: int) -> "Hierarchy":
        return cls((classes,) * classes, (None,))

    @classmethod
    def from_json(cls, value: object) -> "Hierarchy":
        """Check a value that may come from a downloaded file."""
        problem = InputError(f"hierarchy does not describe nested groups of classes: {reprlib.repr(value)}.")
        if not isinstance(value, dict) or value.keys() != {"parents", "names"}:
            raise problem
        if not all(isinstance(part, list | tuple) and part for part in value.values()):
            raise problem
        parents = tuple(value["parents"])
        names = tuple(value["names"])
        root = len(parents)
        first = len(parents) + 1 - len(names)
        named = all(name is None or (isinstance(name, str) and len(name) <= MAX_NAME) for name in names)
        ordered = all(type(parent) is int and parent > node for node, parent in enumerate(parents))
        if not named or not ordered or set(parents) != set(range(first, root + 1)):
            raise problem
        depths = {root: 0}
        for node in reversed(range(root)):
            depths[node] = depths[parents[node]] + 1
        if max(depths.values()) > MAX_DEPTH:
            raise InputError(f"Groups of classes may be nested {MAX_DEPTH} deep at most.")
        return cls(parents, names)

    def to_json(self) -> dict[str, object]:
        return {"parents": list(self.parents), "names": list(self.names)}

    @property
    def root(self) -> int:
        return len(self.parents)

    @property
    def classes(self) -> int:
        return self.root + 1 - len(self.names)

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in range(self.root + 1)]
        for node, parent in enumerate(self.parents):
            children[parent].append(node)
        return children

    @cached_property
    def members(self) -> list[list[int]]:
        """Each node's classes, in an order in which every group's are neighbours."""
        members = [[label] for label in range(self.classes)]
        for children in self.children[self.classes :]:
            members.append([label for child in children for label in members[child]])
        return members

    @cached_property
    def layout(self) -> list[list[int]]:
        """For `sure_node`: the classes in order, each class's place there, and each node's first and last place."""
        order = self.members[self.root]
        places = sorted(range(self.classes), key=order.__getitem__)
        return [order, places, *([places[members[end]] for members in self.members] for end in (0, -1))]

    def path(self, node: int) -> list[int]:
        """From the root down to `node`."""
        return [node] if node == self.root else [*self.path(self.parents[node]), node]

    def title(self, node: int, class_names: Sequence[str], most: int = 3) -> str:
        """A node's own name, or else those of its members."""
        if node < self.classes:
            return class_names[node]
        name = self.names[node - self.classes]
        if name:
            return name
        if node == self.root:
            return "all classes"
        members = self.members[node]
        if len(members) > most:
            shown = (class_names[members[place * len(members) // (most - 1)]] for place in range(most - 1))
            return f"{', '.join(shown)} or {len(members) - most + 1:,} others"
        return f"{', '.join(class_names[label] for label in members[:-1])} or {class_names[members[-1]]}"


@register_notrace_function
def sure_node(output: Tensor, layout: list[list[int]], threshold: float) -> tuple[Tensor, Tensor]:
    """The smallest node that holds the best class and has more than this probability, or else the root.

    Log-probabilities [B, K] -> that node [B], and whether each class is in it [B, K].
    """
    order, places, first, last = [beside(torch.tensor(part, device="cpu"), output) for part in layout]
    probabilities = output.float().exp().index_select(1, order)
    sums = probabilities.cumsum(1)
    mass = (sums.index_select(1, last) - (sums - probabilities).index_select(1, first)).clamp(max=1.0)
    best = probabilities.argmax(1, keepdim=True)
    sure = ((mass > threshold) | (last - first == order.shape[0] - 1)) & (first <= best) & (best <= last)
    node = sure.int().argmax(1)
    return node, (first[node].unsqueeze(1) <= places) & (places <= last[node].unsqueeze(1))
