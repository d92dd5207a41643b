"""Which classes pass through which nodes, from the counts that a tree carries."""

from collections.abc import Sequence

import numpy as np

from ...core.topology import Node, Topology, node_name


def solver_name(topology: Topology, solver: Node) -> str:
    return f"{'exit' if topology.children(solver) else 'leaf'} {node_name(solver)}"


class Traffic:
    """Images by class under single-path inference. `nodes` and `solvers` map a node to its counts [K].

    `sure_exits` take the easy images of any class. Below them, a class's usual way is that of its remaining images.
    """

    def __init__(self, topology: Topology, class_traffic: Sequence[Sequence[int]], sure_exits: bool = False) -> None:
        self.solvers = dict(zip(topology.solvers, np.array(class_traffic, dtype=np.int64), strict=True))
        self.nodes = {
            node: np.sum([counts for solver, counts in self.solvers.items() if node in topology.path(solver)], 0)
            for node in topology.nodes
        }
        self.total = self.nodes[0, 0]
        self.remaining = [
            self.total - sum(self.solvers[s, j] for s, j in topology.exits if sure_exits and s < section)
            for section in range(len(topology.counts))
        ]

    def share(self, counts: np.ndarray) -> float:
        """Of all images."""
        return float(counts.sum() / max(1, self.total.sum()))

    def class_shares(self, counts: np.ndarray) -> np.ndarray:
        """Of each class's images."""
        return counts / self.total.clip(min=1)

    def usual(self, counts: np.ndarray, section: int) -> list[tuple[int, float]]:
        """The classes of which a third or more pass here, each with that share, the largest first."""
        shares = counts / self.remaining[section].clip(min=1)
        return [
            (int(label), float(shares[label])) for label in np.argsort(-shares, kind="stable") if shares[label] >= 1 / 3
        ]
