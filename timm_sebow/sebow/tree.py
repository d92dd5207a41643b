"""The neural tree: every node reads one parent, so an image can be classified along a single path."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from ..config.base import checked, checker_of
from ..core.base import ModelArgs
from ..core.costs import Cost, run_counted, total
from ..core.hierarchy import Hierarchy
from ..core.memory import Remembering, contrast
from ..core.routed import INFERENCES, Passage, Stage
from ..core.solver import KEEP_KNOWN, NO_MARGIN, Answer, Solver
from ..core.topology import Node, Topology, node_name
from ..errors import InputError, check_choice
from .choices import MAX_MARGIN, followed, leaving, with_even_exit, with_sure_exit, with_whole_exit
from .graph import single_path_graph
from .mothers.blueprint import Blueprint
from .network import Network, mix, node_key

# Maps on their way down; their rows in the batch, unless they are all of it; their log-reach, if it may be under 1.
Parcel = tuple[Tensor, Tensor | None, Tensor | None]
# On an H100, splitting a batch among the branches cost from 2 to 30 ms, and this many MACs take about 2 ms.
MACS_OF_A_SPLIT = 1e11
_MARGINS = checker_of(Sequence[Annotated[float, Field(ge=0, le=MAX_MARGIN)]])
_TRAFFIC = checker_of(list[list[Annotated[int, Field(ge=0, lt=2**31)]]])


class Tree(Network, Remembering):
    """
    Args:
        exit_margins: For each exit, the lead of its solver's best class over the next at which an image leaves. Without
            them, an exit is one more choice of its node's sender.
        class_traffic: For each solver, how many held-out images of each class it got. It explains the routes, and has
            no part in computing them.
        hierarchy: Groups of classes, to answer with when unsure. It has no part in routing either.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        topology: Topology,
        inference: str = "multi_path",
        second_branch: float | None = None,
        exit_margins: Sequence[float] | None = None,
        class_traffic: list[list[int]] | None = None,
        hierarchy: dict[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        nodes = topology.nodes
        solvers = topology.solvers
        number = {node: index for index, node in enumerate(nodes)}
        # Where each node can send an image: its children, then its own solver. Solvers are numbered after the nodes.
        targets = [[number[child] for child in topology.children(node)] for node in nodes]
        for index, node in enumerate(solvers):
            targets[number[node]].append(len(nodes) + index)
        margins: dict[Node, float] = {}
        if exit_margins is not None:
            exits = [node for node in solvers if topology.children(node)]
            given = checked("exit_margins", exit_margins, _MARGINS)
            if len(given) != len(exits):
                raise InputError(f"exit_margins must hold a number for each of the {len(exits)} exit(s).")
            margins = dict(zip(exits, given, strict=True))
        learned = {node: len(options) - (node in margins) for node, options in zip(nodes, targets, strict=True)}
        choices = {node: count for node, count in learned.items() if count > 1}
        own = [margins.get(node, NO_MARGIN) for node in solvers]
        super().__init__(blueprint, topology.counts, choices, solvers, own, **kwargs)
        self.topology = topology
        self.targets = targets
        self.sure_exits = [node in margins for node in nodes]
        self.most_unsplit_pixels = MACS_OF_A_SPLIT / max(self._branch_macs_per_pixel(), 1.0)
        self.set_inference(inference, second_branch)
        # Loaded with another `num_classes`, the tree has new solvers, of which the counts and groups say nothing.
        if class_traffic is not None:
            if len(set(map(len, checked("class_traffic", class_traffic, _TRAFFIC)))) != 1:
                raise InputError("class_traffic must hold, for each solver, a list of image counts by class.")
            if (len(class_traffic), len(class_traffic[0])) == (len(solvers), self.num_classes):
                self.class_traffic: list[list[int]] | None = class_traffic
        if hierarchy is not None:
            groups = Hierarchy.from_json(hierarchy)
            if groups.classes == self.num_classes:
                self.hierarchy: Hierarchy | None = groups

    def _branch_macs_per_pixel(self) -> float:
        """Roughly, the cost of the nodes that an image can skip: each weight is used at each place of its input."""
        paths = [self.topology.path(solver) for solver in self.topology.solvers]
        macs = 0.0
        for section, index in self.topology.nodes:
            if not all((section, index) in path for path in paths):
                weights = sum(weight.numel() for weight in self.learners[section][index].parameters())
                macs += weights / self.feature_info[section - 1]["reduction"] ** 2
        return macs

    def _is_faster_unsplit(self, x: Tensor) -> bool:
        """Whether to run every node on these images, and pick each one's route afterwards. The answers are the same.

        On a GPU, splitting a batch waits for the host and gives each branch a batch of a new size, which costs more
        than a small tree's other branches do. The meta device has no values to split by.
        """
        pixels = x.shape[0] * x.shape[2] * x.shape[3]
        return (x.is_cuda or x.is_meta) and x.shape[0] > 1 and pixels <= self.most_unsplit_pixels

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        self.class_traffic = None
        self.hierarchy = None

    def record_traffic(self, class_traffic: list[list[int]]) -> None:
        self.class_traffic = class_traffic

    @torch.jit.ignore
    def exit_margins(self) -> list[float]:
        return [margin for margin in self.solver_margins() if margin >= 0]

    @torch.jit.ignore
    def model_args(self) -> ModelArgs:
        args = super().model_args() | {"topology": self.topology.parents, "exits": self.topology.exits}
        groups = self.hierarchy and self.hierarchy.to_json()
        optional = {"exit_margins": self.exit_margins(), "class_traffic": self.class_traffic, "hierarchy": groups}
        return args | {name: value for name, value in optional.items() if value}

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
                choice = sender(x).float().log_softmax(1)
        if choice is None:
            choice = torch.zeros_like(x[:, :1, 0, 0], dtype=torch.float32)
        if not self.sure_exits[node]:
            return choice
        if self.training or self.num_classes == 0:
            return with_even_exit(choice)
        for index, solver in enumerate(self.solvers.values()):
            if self.solver_nodes[index] == node:
                choice = with_sure_exit(choice, solver.surplus(self.global_pool(x)))
        return choice

    def _choices(self, maps: list[Tensor]) -> list[Tensor]:
        choices: list[Tensor] = []
        for node, targets in enumerate(self.targets):
            if len(targets) > 1:
                choices.append(self.choose(node, maps[node]))
        return choices

    def weigh(self, node: int, choice: Tensor, single_path: bool) -> Tensor:
        """A node's choice -> the log-weights of its targets in the output. An exit with a margin gets all or none."""
        if not self.sure_exits[node] or self.training or self.num_classes == 0:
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

    def _send(self, node: int, parcel: Parcel, hedged: bool, waiting: dict[int, Parcel]) -> None:
        """Hand a node's maps to the targets that are followed."""
        maps, rows, reach = parcel
        targets = self.targets[node]
        choice = self.choose(node, maps)
        if not hedged:
            picked: list[int] = choice.argmax(1).tolist()
            if len(picked) == 0:  # An empty batch must still reach a solver.
                picked = [0]
            if min(picked) == max(picked):
                waiting[targets[picked[0]]] = parcel
                return
        weights = self.weigh(node, choice, True) if hedged else followed(choice, 0.5)
        for option, target in enumerate(targets):
            wanted = weights[:, option].isfinite().nonzero()[:, 0]
            if wanted.shape[0] > 0:
                weight = weights[wanted, option] if reach is None else weights[wanted, option] + reach[wanted]
                waiting[target] = (maps[wanted], wanted if rows is None else rows[wanted], weight if hedged else None)

    def _descend(self, x: Tensor, hedged: bool) -> dict[int, Parcel]:
        """Split the batch at each sender, and run only the nodes that some image reaches.

        Returns what arrives at the solvers, by their number among the targets. Unless `hedged`, only first choices are
        followed.
        """
        waiting: dict[int, Parcel] = {}
        waiting[0] = (x, None, None)
        node = 0
        for learners in self.learners:
            for learner in learners:
                if node in waiting:
                    maps, rows, reach = waiting.pop(node)
                    if len(self.targets[node]) == 1:
                        waiting[self.targets[node][0]] = (learner(maps), rows, reach)
                    else:
                        self._send(node, (learner(maps), rows, reach), hedged, waiting)
                node += 1
        return waiting

    def _gather(self, x: Tensor, arrivals: dict[int, Parcel]) -> Tensor:
        """Eq. 3 over the solvers that each image met."""
        output: Tensor | None = None
        for index, solver in enumerate(self.solvers.values()):
            if len(self.targets) + index in arrivals:
                maps, rows, reach = arrivals[len(self.targets) + index]
                answer = solver(self.global_pool(maps)).float().log_softmax(1)
                if rows is None:
                    return answer.to(x.dtype)
                if output is None:
                    output = answer.new_full([x.shape[0], self.num_classes], -torch.inf)
                output[rows] = answer if reach is None else output[rows].logaddexp(answer + reach.unsqueeze(1))
        assert output is not None
        return output.to(x.dtype)

    @torch.jit.ignore
    def answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        """Images [B, C, H, W] along the senders' first choices."""
        if self._is_faster_unsplit(x):
            trace = self.trace(x)
            output = trace.solver_output.take_along_dim(trace.taken[:, None, None], 1)[:, 0]
            return Answer(output.to(x.dtype), trace.taken, self.unknown_in(x, trace.pooled, trace.taken, keep_known))
        arrivals = self._descend(x, False)
        solvers = self.solver_list()
        taken = x.new_empty(len(x), dtype=torch.long)
        unknown = torch.empty_like(taken, dtype=torch.bool) if self.can_tell_unknown() else None
        for target, (maps, rows, _) in arrivals.items():
            where = slice(None) if rows is None else rows
            solver = target - len(self.targets)
            taken[where] = solver
            if unknown is not None:
                unknown[where] = solvers[solver].is_unknown(self.global_pool(maps), contrast(x[where]), keep_known)
        return Answer(self._gather(x, arrivals), taken, unknown)

    def trace_answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        trace = self.trace(x)
        output = mix(trace.solver_reach, trace.solver_output).to(x.dtype)
        return Answer(output, trace.taken, self.unknown_in(x, trace.pooled, trace.taken, keep_known))

    def solver_list(self) -> list[Solver]:
        return list(self.solvers.values())

    def remembered_features(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        trace = self.trace(x)
        return list(trace.pooled), trace.taken

    def first_stage(self, keep_known: float = KEEP_KNOWN) -> Stage:
        root = self._stage_from((0, 0), keep_known)
        if not self.can_tell_unknown():
            return root
        return replace(root, run=lambda images: root.run(images, contrast(images)))

    def _stage_from(self, node: Node, keep_known: float) -> Stage:
        nodes = [node]
        below = self.topology.children(node)
        while len(below) == 1 and nodes[-1] not in self.topology.solvers:
            nodes += below
            below = self.topology.children(nodes[-1])
        onward = [self._stage_from(child, keep_known) for child in below]
        return Stage(f"node {' > '.join(map(node_name, nodes))}", partial(self._pass, nodes, keep_known), onward)

    def _pass(self, nodes: Sequence[Node], keep_known: float, maps: Tensor, contrasts: Tensor | None = None) -> Passage:
        """Through nodes that follow one another with no choice. With the images' `contrasts`, it says "unknown" too."""
        for section, index in nodes:
            maps = self.learners[section][index](maps)
        last = nodes[-1]
        answer = self._answer_at(last, maps, contrasts, keep_known)
        if not self.topology.children(last):
            return Passage(answer)
        # An exit is the choice after the children, so no child takes its images.
        way = self.choose(self.topology.nodes.index(last), maps).argmax(1)
        return Passage(answer, way, (maps,) if contrasts is None else (maps, contrasts))

    def _answer_at(self, node: Node, maps: Tensor, contrasts: Tensor | None, keep_known: float) -> Answer:
        """No image leaves at a node without a solver, so its answer is zeros for the onward stages to replace."""
        if node not in self.topology.solvers:
            output = torch.zeros_like(maps[:, :1, 0, 0]) + maps.new_zeros(self.num_classes)
            taken = torch.zeros_like(output[:, 0], dtype=torch.long)
            return Answer(output, taken, None if contrasts is None else taken < 0)
        solver = self.solvers[node_key(node)]
        pooled = self.global_pool(maps)
        output = solver(pooled).log_softmax(1)
        taken = torch.full_like(output[:, 0], self.topology.solvers.index(node), dtype=torch.long)
        return Answer(output, taken, None if contrasts is None else solver.is_unknown(pooled, contrasts, keep_known))

    def route_names(self) -> list[str]:
        return [self.topology.route_name(solver) for solver in self.topology.solvers]

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat(list(self.trace(x).pooled), 1)

    def forward(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> log-probabilities [B, K]. Training always runs every path."""
        if not self._is_single_path() or self.num_classes == 0:
            return self._from_every_node(x)
        hedged = self.second_branch < 0.5
        if not torch.jit.is_scripting():
            if torch.jit.is_tracing() or (hedged and torch.compiler.is_exporting()):
                return self.forward_head(self.forward_features(x))  # The same answer, from every node.
            if torch.compiler.is_exporting():
                return single_path_graph(self, x)
        if not hedged and self._is_faster_unsplit(x):
            return self._from_every_node(x)
        return self._gather(x, self._descend(x, hedged))

    @torch.jit.ignore
    def path_costs(self, image: Tensor) -> tuple[Cost, list[Cost]]:
        topology = self.topology
        maps: dict[Node, Tensor] = {}
        nodes = {}
        solvers = {}
        for node, sure_exit in zip(topology.nodes, self.sure_exits, strict=True):
            source = maps[topology.path(node)[-2]] if node[0] else image
            maps[node], nodes[node] = run_counted(self.learners[node[0]][node[1]], source)
            key = node_key(node)
            if key in self.senders:
                nodes[node] = total([nodes[node], run_counted(self.senders[key], maps[node])[1]])
            if key in self.solvers:
                _, solvers[node] = run_counted(self.solvers[key], self.global_pool(maps[node]))
                if sure_exit:  # It sees the images that go on, too.
                    nodes[node] = total([nodes[node], solvers[node]])
                    solvers[node] = Cost(0, 0)
        paths = [total([solver, *(nodes[step] for step in topology.path(node))]) for node, solver in solvers.items()]
        return total([*nodes.values(), *solvers.values()]), paths
