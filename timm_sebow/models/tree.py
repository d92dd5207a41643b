"""The neural tree: every node reads one parent, so an image can be classified along a single path."""

from typing import Any

import torch
from torch import Tensor

from ..errors import check_choice
from ..mothers import Blueprint
from ..topology import Topology
from .network import Network

INFERENCES = ("multi_path", "single_path")


class Tree(Network):
    def __init__(self, blueprint: Blueprint, topology: Topology, inference: str = "multi_path", **kwargs: Any) -> None:
        nodes, solvers = topology.nodes, topology.solvers
        number = {node: index for index, node in enumerate(nodes)}
        # Where each node can send an image: its children, then its own solver. Solvers are numbered after the nodes.
        targets = [[number[child] for child in topology.children(node)] for node in nodes]
        for index, node in enumerate(solvers):
            targets[number[node]].append(len(nodes) + index)
        choices = {node: len(options) for node, options in zip(nodes, targets, strict=True) if len(options) > 1}
        super().__init__(blueprint, topology.counts, choices, solvers, **kwargs)
        self.topology = topology
        self.targets = targets
        self.set_inference(inference)

    @torch.jit.ignore
    def model_args(self) -> dict[str, Any]:
        return {**super().model_args(), "topology": self.topology.parents, "exits": self.topology.exits}

    def set_inference(self, inference: str) -> None:
        """In eval mode, mix all leaves (`"multi_path"`) or follow each sender's first choice (`"single_path"`)."""
        self.inference = check_choice("inference", inference, INFERENCES)

    def _maps(self, x: Tensor) -> list[Tensor]:
        inputs = {0: x}
        maps: list[Tensor] = []
        for section, learners in enumerate(self.learners):
            for index, learner in enumerate(learners):
                node = len(maps)
                if self.grad_checkpointing and not torch.jit.is_scripting():
                    maps.append(self._checkpointed(section, index, inputs[node]))
                else:
                    maps.append(learner(inputs[node]))
                for target in self.targets[node]:
                    inputs[target] = maps[node]
        return maps

    def _reach(self, root: Tensor, choices: list[Tensor]) -> Tensor:
        reach = {0: root}
        used = 0
        for node, targets in enumerate(self.targets):
            if len(targets) == 1:
                reach[targets[0]] = reach[node]
            else:
                for option, target in enumerate(targets):
                    reach[target] = reach[node] + choices[used][:, option]  # Eq. 4, with one parent
                used += 1
        return torch.stack([reach[index] for index in range(len(reach))], 1)

    def _split(
        self, node: int, x: Tensor, rows: Tensor | None, waiting: dict[int, tuple[Tensor, Tensor | None]]
    ) -> None:
        """Hand a node's maps, and their rows in the batch, to the targets that its sender picks."""
        targets = self.targets[node]
        for index, sender in enumerate(self.senders.values()):
            if self.sender_nodes[index] == node:
                picked = sender(x).argmax(1)
                # Group sizes are the one thing that the host must read back from the device.
                sizes: list[int] = torch.bincount(picked, minlength=len(targets)).tolist()
                if max(sizes) == x.shape[0]:
                    waiting[targets[sizes.index(x.shape[0])]] = (x, rows)
                else:
                    order = picked.argsort(stable=True)
                    maps, groups = x[order].split(sizes), (order if rows is None else rows[order]).split(sizes)
                    for option, target in enumerate(targets):
                        if sizes[option] > 0:
                            waiting[target] = (maps[option], groups[option])

    def _single_path(self, x: Tensor) -> Tensor:
        """Split the batch at each sender, and run only the nodes that some image reaches."""
        # Each target's maps and their rows. A batch that has stayed together, as a single image does, needs no rows.
        waiting: dict[int, tuple[Tensor, Tensor | None]] = {}
        waiting[0] = (x, None)
        node = 0
        for learners in self.learners:
            for learner in learners:
                if node in waiting:
                    maps, rows = waiting.pop(node)
                    if len(self.targets[node]) == 1:
                        waiting[self.targets[node][0]] = (learner(maps), rows)
                    else:
                        self._split(node, learner(maps), rows, waiting)
                node += 1
        logits = x.new_empty(x.shape[0], self.num_classes, dtype=torch.float32)
        for index, solver in enumerate(self.solvers.values()):
            if node + index in waiting:
                maps, rows = waiting[node + index]
                if rows is None:
                    logits = solver(self.global_pool(maps)).float()
                else:
                    logits[rows] = solver(self.global_pool(maps)).float()
        return logits.log_softmax(1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> log-probabilities [B, K]. Training always runs every path."""
        if self._is_single_path() and self.num_classes > 0:
            return self._single_path(x)
        return self._multi_path(x)
