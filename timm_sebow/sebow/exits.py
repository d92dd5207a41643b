"""Where a tree's exits stand, and how sure each must be for the mean path to keep a budget."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from ..core.topology import Node, Topology
from .choices import MAX_MARGIN
from .spec import TreeSpec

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


def _standard_errors(values: Tensor, subjects: Tensor) -> Tensor:
    """[rows, n] -> that of each row's mean. The images of one subject, numbered [n] from 0, count as one draw."""
    deviations = values - values.mean(1, keepdim=True)
    by_subject = torch.zeros_like(values).index_add(1, subjects, deviations)
    return by_subject.norm(dim=1) / len(subjects)


def choose_margins(
    topology: Topology,
    leaves: Tensor,
    leads: Tensor,
    losses: Tensor,
    macs: Sequence[int],
    budget: int,
    subjects: Tensor | None = None,
) -> dict[Node, float]:
    """The exits to keep, with one margin for each section: those of the least loss within the budget.

    Args:
        leaves: [n] The solver that each validation image meets if it takes no exit.
        leads, losses: [n, solvers] How sure each solver is of each image, and its loss.
        macs: The cost of the path to each solver.
        subjects: [n] What each image shows. Default: each a subject of its own.
    """
    rows = torch.arange(len(leaves))
    subjects = rows if subjects is None else subjects.unique(return_inverse=True)[1]
    costs = torch.tensor(macs, dtype=torch.float64)
    number = {node: index for index, node in enumerate(topology.solvers)}
    exits = [(section, index) for section, index in topology.exits]
    sections = sorted({section for section, _ in exits}, reverse=True)

    passed = []
    options = []
    for section in sections:
        on_path = [
            next((number[node] for node in topology.path(solver)[:-1] if node in exits and node[0] == section), -1)
            for solver in topology.solvers
        ]
        solver = torch.tensor(on_path)[leaves]
        passed.append((solver, leads[rows, solver].masked_fill(solver < 0, -1)))
        margins = passed[-1][1].quantile(1 - SHARES).clamp(0, MAX_MARGIN).double().round(decimals=3)
        options.append([math.inf, *margins.tolist(), 0.0])

    def outcomes(margins: Tensor) -> list[list[float]]:
        """For each row of margins: how far it is over the budget, and the loss that it adds."""
        taken = leaves.expand(len(margins), -1)
        for margin, (solver, lead) in zip(margins.T, passed, strict=True):
            taken = torch.where(lead > margin[:, None], solver, taken)
        cost = costs[taken]
        added = (losses[rows, taken] - losses[rows, leaves]).double()
        over = (cost.mean(1) + CAUTION * _standard_errors(cost, subjects) - budget).clamp(min=0)
        return torch.stack([over, added.mean(1)], 1).tolist()

    tried = list(product(*options))
    scores = [score for part in torch.tensor(tried).split(len(SHARES)) for score in outcomes(part)]
    best = dict(zip(sections, tried[scores.index(min(scores))], strict=True))
    return {node: best[node[0]] for node in exits if best[node[0]] < math.inf}
