"""Move weights between a supernet, a chain and a tree."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..core.topology import Node
from .network import node_key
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
            rows = [origin(child)[1] for child in target.topology.children(node)]
            _transfer_sender(source.senders[theirs], target.senders[ours], rows)


def _transfer_sender(source: nn.Module, target: nn.Module, rows: list[int]) -> None:
    """Of a tensor with a row for each choice, it keeps these rows. One of any other new shape stays as it is."""
    state = target.state_dict()
    for name, tensor in source.state_dict().items():
        if name not in state:
            continue
        if tensor.shape == state[name].shape:
            state[name] = tensor
        elif len(tensor) > max(rows) and tensor[rows].shape == state[name].shape:
            state[name] = tensor[rows]
    target.load_state_dict(state)


def in_chain(node: Node) -> Node:
    return node[0], 0


def in_supernet(decisions: Sequence[Decision]) -> Callable[[Node], Node]:
    """The learner that each node of the selected tree was."""
    kept = [(0, 0), *((decision.section, decision.learner) for decision in decisions if decision.kept)]
    return lambda node: [learner for learner in kept if learner[0] == node[0]][node[1]]
