"""Where a tree's exits stand, and how sure each must be for the mean path to keep a budget."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from ..models.choices import MAX_MARGIN
from ..models.spec import TreeSpec
from ..topology import Node, Topology

# With fewer validation images, the share that an exit will take is too uncertain to build a budget on.
MIN_IMAGES = 500
# A solver further than this from the last section is too weak to be sure of much.
SECTIONS = 2
# The margin while the tree trains. It shows in the log, and has no part in the loss.
FIRST_MARGIN = 2.0
SHARES = torch.linspace(0.05, 1, 96)
# The mean keeps this many standard errors under the budget, so that new images keep it too.
CAUTION = 3 * math.sqrt(2)


def with_exits(spec: TreeSpec, topology: Topology) -> TreeSpec:
    """The tree of this topology, with every exit that it may keep. The root never has one."""
    first = max(1, len(topology.counts) - 1 - SECTIONS)
    exits = [node for node in topology.nodes if node[0] >= first and topology.children(node)]
    return spec.shaped(Topology(topology.parents, exits), [FIRST_MARGIN] * len(exits))


def choose_margins(
    topology: Topology, leaves: Tensor, leads: Tensor, losses: Tensor, macs: Sequence[int], budget: int
) -> dict[Node, float]:
    """The exits to keep, with one margin for each section: those of the least loss within the budget.

    Args:
        leaves: [n] The solver that each validation image meets if it takes no exit.
        leads, losses: [n, solvers] How sure each solver is of each image, and its cross-entropy.
        macs: The cost of the path to each solver.
    """
    rows, costs = torch.arange(len(leaves)), torch.tensor(macs, dtype=torch.float64)
    number = {node: index for index, node in enumerate(topology.solvers)}
    exits = [(section, index) for section, index in topology.exits]
    sections = sorted({section for section, _ in exits}, reverse=True)

    passed, options = [], []
    for section in sections:
        on_path = [
            next((number[node] for node in topology.path(solver)[:-1] if node in exits and node[0] == section), -1)
            for solver in topology.solvers
        ]
        solver = torch.tensor(on_path)[leaves]
        passed.append((solver, leads[rows, solver].masked_fill(solver < 0, -1)))
        margins = passed[-1][1].quantile(1 - SHARES).clamp(0, MAX_MARGIN).double().round(decimals=3)
        options.append([math.inf, *margins.tolist(), 0.0])

    def outcome(margins: Sequence[float]) -> tuple[float, float]:
        taken = leaves
        for margin, (solver, lead) in zip(margins, passed, strict=True):
            taken = torch.where(lead > margin, solver, taken)
        cost = costs[taken]
        over = cost.mean() + CAUTION * cost.std() / len(cost) ** 0.5 - budget
        return max(0.0, float(over)), float(losses[rows, taken].mean())

    best = dict(zip(sections, min(product(*options), key=outcome), strict=True))
    return {node: best[node[0]] for node in exits if best[node[0]] < math.inf}
