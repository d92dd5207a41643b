"""The neural tree: every node reads one parent, so an image can be classified along a single path."""

import reprlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, check_choice
from ..mothers import Blueprint
from ..topology import Node, Topology
from .exits import check_margins, lead, leaving, with_even_exit, with_sure_exit, with_whole_exit
from .graph import single_path_graph
from .hedging import followed, hedged_paths
from .network import Network

INFERENCES = ("multi_path", "single_path")


def _check_traffic(rows: object) -> None:
    table = isinstance(rows, list) and rows and all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows)
    if not table or not all(type(count) is int and 0 <= count < 2**31 for row in rows for count in row):  # type: ignore[attr-defined]
        raise InputError("class_traffic must hold, for each solver, a list of image counts by class.")


class Tree(Network):
    """
    Args:
        exit_margins: For each exit, the lead of its solver's best class over the next at which an image leaves. Without
            them, an exit is one more choice of its node's sender.
        class_traffic: For each solver, how many held-out images of each class it got. It explains the routes, and has
            no part in computing them.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        topology: Topology,
        inference: str = "multi_path",
        second_branch: float | None = None,
        exit_margins: Sequence[float] | None = None,
        class_traffic: list[list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        nodes, solvers = topology.nodes, topology.solvers
        number = {node: index for index, node in enumerate(nodes)}
        # Where each node can send an image: its children, then its own solver. Solvers are numbered after the nodes.
        targets = [[number[child] for child in topology.children(node)] for node in nodes]
        for index, node in enumerate(solvers):
            targets[number[node]].append(len(nodes) + index)
        margins: dict[Node, float] = {}
        if exit_margins is not None:
            exits = [node for node in solvers if topology.children(node)]
            margins = dict(zip(exits, check_margins(exit_margins, len(exits)), strict=True))
        learned = {node: len(options) - (node in margins) for node, options in zip(nodes, targets, strict=True)}
        choices = {node: count for node, count in learned.items() if count > 1}
        super().__init__(blueprint, topology.counts, choices, solvers, **kwargs)
        self.topology = topology
        self.targets = targets
        self.margins = [margins.get(node, -1.0) for node in nodes]  # Negative where a node has none.
        self.set_inference(inference, second_branch)
        if class_traffic is not None:
            _check_traffic(class_traffic)
            # Loaded with another `num_classes`, the tree has new solvers, of which the counts say nothing.
            if (len(class_traffic), len(class_traffic[0])) == (len(solvers), self.num_classes):
                self.class_traffic: list[list[int]] | None = class_traffic

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        self.class_traffic = None

    @torch.jit.ignore
    def exit_margins(self) -> list[float]:
        return [margin for margin in self.margins if margin >= 0]

    @torch.jit.ignore
    def model_args(self) -> dict[str, Any]:
        shape: dict[str, Any] = {"topology": self.topology.parents, "exits": self.topology.exits}
        shape |= {"exit_margins": self.exit_margins()} if self.exit_margins() else {}
        return super().model_args() | shape | ({"class_traffic": self.class_traffic} if self.class_traffic else {})

    def set_inference(self, inference: str, second_branch: float | None = None) -> None:
        """In eval mode, mix all leaves (`"multi_path"`) or follow each sender's first choice (`"single_path"`).

        With `second_branch`, a single path also follows each second choice that has more than this probability.
        """
        check_choice("inference", inference, INFERENCES)
        if second_branch is not None:
            if not isinstance(second_branch, int | float) or not 0 <= second_branch <= 0.5:
                raise InputError(f"second_branch must be from 0 to 0.5, not {reprlib.repr(second_branch)}.")
            if inference != "single_path":
                raise InputError("second_branch needs single_path inference, as multi_path follows every branch.")
        self.inference = inference
        self.second_branch = 0.5 if second_branch is None else float(second_branch)

    def choose(self, node: int, x: Tensor) -> Tensor:
        """A node's maps [B, C, H, W] -> log-probabilities over its targets."""
        choice: Tensor | None = None
        for index, sender in enumerate(self.senders.values()):
            if self.sender_nodes[index] == node:
                choice = sender(x)
        if choice is None:
            choice = torch.zeros_like(x[:, :1, 0, 0], dtype=torch.float32)
        if self.margins[node] < 0:
            return choice
        if self.training or self.num_classes == 0:
            return with_even_exit(choice)
        for index, solver in enumerate(self.solvers.values()):
            if self.solver_nodes[index] == node:
                surplus = lead(solver(self.global_pool(x)), self.num_classes) - self.margins[node]
                choice = with_sure_exit(choice, surplus)
        return choice

    def _choices(self, maps: list[Tensor]) -> list[Tensor]:
        choices: list[Tensor] = []
        for node, targets in enumerate(self.targets):
            if len(targets) > 1:
                choices.append(self.choose(node, maps[node]))
        return choices

    def weigh(self, node: int, choice: Tensor, single_path: bool) -> Tensor:
        """A node's choice -> the log-weights of its targets in the output. An exit with a margin gets all or none."""
        if self.margins[node] < 0 or self.training or self.num_classes == 0:
            return followed(choice, self.second_branch) if single_path else choice
        children = choice[:, :-1].log_softmax(1)
        if not single_path:
            return with_whole_exit(children, torch.zeros_like(choice[:, -1:]))
        return with_whole_exit(followed(children, self.second_branch), leaving(choice, self.second_branch))

    def _weights(self, choices: list[Tensor], single_path: bool) -> list[Tensor]:
        weights: list[Tensor] = []
        for node, targets in enumerate(self.targets):
            if len(targets) > 1:
                weights.append(self.weigh(node, choices[len(weights)], single_path))
        return weights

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
        picked = self.choose(node, x).argmax(1)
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
        if self.second_branch < 0.5:
            if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a block only under this test alone)
                if not torch.compiler.is_exporting():
                    return hedged_paths(self, x)
            return self.forward_head(self.forward_features(x))  # The same answer from every node.
        if not torch.jit.is_scripting():  # noqa: SIM102
            if torch.compiler.is_exporting():
                return single_path_graph(self, x)
        return self._single_path(x, self._arrivals(x))


def follow_second_branch(model: object, inference: str, second_branch: float) -> None:
    if not isinstance(model, Tree):
        raise InputError(f"Only trees have a second branch to follow, and this is a {type(model).__name__}.")
    model.set_inference(inference, second_branch)
