"""The neural tree: every node reads one parent, so an image can be classified along a single path."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, check_choice
from ..mothers import Blueprint
from ..topology import Topology
from .graph import single_path_graph
from .network import Network

INFERENCES = ("multi_path", "single_path")


def _check_traffic(rows: object) -> None:
    table = isinstance(rows, list) and rows and all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows)
    if not table or not all(type(count) is int and 0 <= count < 2**31 for row in rows for count in row):  # type: ignore[attr-defined]
        raise InputError("class_traffic must hold, for each solver, a list of image counts by class.")


class Tree(Network):
    """
    Args:
        class_traffic: For each solver, how many held-out images of each class it got. It explains the routes, and has
            no part in computing them.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        topology: Topology,
        inference: str = "multi_path",
        class_traffic: list[list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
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
        if class_traffic is not None:
            _check_traffic(class_traffic)
            # Loaded with another `num_classes`, the tree has new solvers, of which the counts say nothing.
            if (len(class_traffic), len(class_traffic[0])) == (len(solvers), self.num_classes):
                self.class_traffic: list[list[int]] | None = class_traffic

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        self.class_traffic = None

    @torch.jit.ignore
    def model_args(self) -> dict[str, Any]:
        shape = {"topology": self.topology.parents, "exits": self.topology.exits}
        return super().model_args() | shape | ({"class_traffic": self.class_traffic} if self.class_traffic else {})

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

    def _arrivals(self, x: Tensor) -> dict[int, tuple[Tensor, Tensor | None]]:
        """Split the batch at each sender, and run only the nodes that some image reaches.

        Returns the maps that arrive at each solver, and their rows. A batch that has stayed together, as a single
        image does, needs no rows.
        """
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
        return waiting

    def _single_path(self, x: Tensor, arrivals: dict[int, tuple[Tensor, Tensor | None]]) -> Tensor:
        logits = x.new_empty(x.shape[0], self.num_classes, dtype=torch.float32)
        for index, solver in enumerate(self.solvers.values()):
            if len(self.targets) + index in arrivals:
                maps, rows = arrivals[len(self.targets) + index]
                if rows is None:
                    logits = solver(self.global_pool(maps)).float()
                else:
                    logits[rows] = solver(self.global_pool(maps)).float()
        return logits.log_softmax(1).to(x.dtype)

    @torch.jit.ignore
    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Single-path inference: images [B, C, H, W] -> log-probabilities [B, K], and the solver each one met [B]."""
        arrivals = self._arrivals(x)
        taken = x.new_empty(len(x), dtype=torch.long)
        for target, (_, rows) in arrivals.items():
            taken[slice(None) if rows is None else rows] = target - len(self.targets)
        return self._single_path(x, arrivals), taken

    def forward(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> log-probabilities [B, K]. Training always runs every path."""
        if not self._is_single_path() or self.num_classes == 0:
            return self._multi_path(x)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a block only under this test alone)
            if torch.compiler.is_exporting():
                return single_path_graph(self, x)
        return self._single_path(x, self._arrivals(x))
