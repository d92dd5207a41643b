"""Give a selected tree the weights that its nodes had in the supernet."""

from collections.abc import Sequence
from typing import Any

import torch

from ..models.network import node_key
from .selection import Decision


@torch.no_grad()
def carry_over(supernet: Any, tree: Any, decisions: Sequence[Decision]) -> None:
    """A sender keeps the rows of its node's children, so it ranks them as it did."""
    kept = [[0]] + [[d.learner for d in decisions if d.kept and d.section == s] for s in range(1, len(tree.counts))]
    for section, index in tree.topology.nodes:
        source = kept[section][index]
        tree.learners[section][index].load_state_dict(supernet.learners[section][source].state_dict())
        ours, theirs = node_key((section, index)), node_key((section, source))
        if ours in tree.solvers:
            tree.solvers[ours].load_state_dict(supernet.solvers[theirs].state_dict())
        if ours in tree.senders:
            rows = [kept[section + 1][child] for _, child in tree.topology.children((section, index))]
            state = supernet.senders[theirs].state_dict()
            tree.senders[ours].load_state_dict(state | {name: state[name][rows] for name in ("fc.weight", "fc.bias")})
