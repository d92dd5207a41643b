"""Move weights between a supernet, a chain and a tree."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..models.network import node_key
from ..topology import Node
from .selection import Decision


@torch.no_grad()
def transfer(source: Any, target: Any, origin: Callable[[Node], Node] = lambda node: node) -> None:
    """Give each node of the tree `target` the weights of its `origin` in `source`, as far as that has them.

    A sender keeps the rows of its node's children, so it ranks them as it did.
    """
    for node in target.topology.nodes:
        section, index = origin(node)
        target.learners[section][node[1]].load_state_dict(source.learners[section][index].state_dict())
        ours = node_key(node)
        theirs = node_key((section, index))
        if ours in target.solvers and theirs in source.solvers:
            target.solvers[ours].load_state_dict(source.solvers[theirs].state_dict())
        if ours in target.senders and theirs in source.senders:
            state = source.senders[theirs].state_dict()
            if len(state["fc.bias"]) != target.senders[ours].fc.out_features:
                rows = [origin(child)[1] for child in target.topology.children(node)]
                state |= {name: state[name][rows] for name in ("fc.weight", "fc.bias")}
            target.senders[ours].load_state_dict(state)


def in_chain(node: Node) -> Node:
    return node[0], 0


def in_supernet(decisions: Sequence[Decision]) -> Callable[[Node], Node]:
    """The learner that each node of the selected tree was."""
    kept = [(0, 0), *((decision.section, decision.learner) for decision in decisions if decision.kept)]
    return lambda node: [learner for learner in kept if learner[0] == node[0]][node[1]]
