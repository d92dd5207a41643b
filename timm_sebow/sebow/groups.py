"""A tree's groups of classes, which follow its branches."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..core.class_tree import Nest, clustered, hierarchy_from
from ..core.hierarchy import Hierarchy
from ..core.topology import Node
from ..runs.reports.traffic import Traffic
from .network import node_key
from .tree import Tree


def branch_groups(tree: Tree, class_traffic: Sequence[Sequence[int]]) -> Hierarchy:
    """Each branch is a group, of the classes that mostly take it. A leaf groups its classes by their weights.

    Its classes' mean features would not do, as long training leaves every two of them about equally far apart.
    """
    topology = tree.topology
    traffic = Traffic(topology, class_traffic)

    def at_solver(node: Node, labels: list[int], depth: int) -> Nest:
        weight = tree.solvers[node_key(node)].weight.detach().cpu()
        return clustered(labels, (weight - weight.mean(0))[labels], depth)

    def below(node: Node, labels: list[int], depth: int) -> Nest:
        ways = topology.children(node)
        if not ways:
            return at_solver(node, labels, depth)
        counts = [traffic.nodes[child] for child in ways]
        # An exit with a margin takes the easy images of any class, so it is no branch. Any other exit is.
        if node in topology.solvers and not tree.exit_margins():
            ways.append(node)
            counts.append(traffic.solvers[node])

        classes_by_way = defaultdict(list)
        members: list[Nest] = []
        for label in labels:
            images = np.array([count[label] for count in counts])
            if images.any() or len(ways) == 1:
                classes_by_way[ways[images.argmax()]].append(label)
            else:  # None of its images came this far, so it belongs to no branch.
                members.append(label)
        for way, classes in sorted(classes_by_way.items()):
            members.append((at_solver if way == node else below)(way, classes, depth + 1))
        return members[0] if len(members) == 1 else (None, members)

    if tree.num_classes == 1:
        return Hierarchy.flat(1)
    return hierarchy_from(below((0, 0), list(range(tree.num_classes)), 1), tree.num_classes)
