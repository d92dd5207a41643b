"""A model cut at its choices into pieces that have none, so that each can be exported and quantised on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..forest import DeepForest
from ..models import LookTree, Tree
from ..models.looks import is_stuck, redivide, route
from ..models.network import node_key
from ..models.solver import Solver, remembers
from ..reports.traffic import node_name
from ..topology import Node
from ..training.tasks import task_for


class Part(nn.Module):
    """Takes some images' state, which at the root is the images. Gives a tensor for each of `results`.

    A part with children also gives, for each image, the child that it goes to or -1, and then the children's state.
    Their results replace its own.
    """

    def __init__(self, model: Any, results: Sequence[str], keep_known: float) -> None:
        super().__init__()
        self.model = model
        self.results = results
        self.keep_known = keep_known

    def _results(
        self, output: Tensor, route: int, solver: Solver | None = None, pooled: Tensor | None = None
    ) -> list[Tensor]:
        taken = torch.full_like(output[:, 0], route, dtype=torch.long)
        values = {"output": output, "route": taken}
        if "unknown" in self.results:
            if solver is None or pooled is None:
                values["unknown"] = taken < 0
            else:
                values["unknown"] = solver.is_unknown(pooled, self.keep_known)
        return [values[name] for name in self.results]


class Whole(Part):
    """Any model, with no branch skipped."""

    def forward(self, images: Tensor) -> list[Tensor]:
        model = self.model
        if len(self.results) == 1:
            return [model(images)]
        if isinstance(model, DeepForest):
            return [model(images), model.routes(images)[0][..., -1]]
        if isinstance(model, Tree):
            outcome: Any = task_for(model).outcome(images, self.keep_known)
            return [outcome.multi_path, outcome.taken, outcome.unknown][: len(self.results)]
        return self._every_look(images)

    def _every_look(self, images: Tensor) -> list[Tensor]:
        tree = self.model
        views = [tree.view(look, images) for look in range(len(tree.looks))]
        features = torch.cat([tree.centred(look, view) for look, view in enumerate(views)], 1)
        logits = [solver(features[:, :end]) for solver, end in zip(tree.solvers, tree.ends[1:], strict=True)]
        output, taken = route(logits, tree.layout, tree.threshold, tree.hold)
        if "unknown" not in self.results:
            return [output, taken]
        flags = [solver.is_unknown(view, self.keep_known) for solver, view in zip(tree.solvers, views, strict=True)]
        return [output, taken, torch.stack(flags, 1).long().gather(1, taken[:, None])[:, 0] > 0]


class Stretch(Part):
    """A tree's nodes from one choice to the next."""

    def __init__(self, model: Tree, results: Sequence[str], keep_known: float, nodes: Sequence[Node]) -> None:
        super().__init__(model, results, keep_known)
        self.nodes = nodes

    def forward(self, maps: Tensor) -> list[Tensor]:
        tree = self.model
        for section, index in self.nodes:
            maps = tree.learners[section][index](maps)
        last = self.nodes[-1]
        if last in tree.topology.solvers:
            solver = tree.solvers[node_key(last)]
            pooled = tree.global_pool(maps)
            results = self._results(solver(pooled).log_softmax(1), tree.topology.solvers.index(last), solver, pooled)
        else:
            results = self._results(maps.new_zeros(maps.shape[0], tree.num_classes), 0)
        if not tree.topology.children(last):
            return results
        # An exit is the choice after the children, so no child takes its images.
        return [*results, tree.choose(tree.topology.nodes.index(last), maps).argmax(1), maps]


class Glance(Part):
    """One look of a look tree. Its state is the images, and the features and the output of the looks before."""

    def __init__(self, model: LookTree, results: Sequence[str], keep_known: float, look: int) -> None:
        super().__init__(model, results, keep_known)
        self.look = look

    def forward(self, images: Tensor, features: Tensor | None = None, output: Tensor | None = None) -> list[Tensor]:
        tree = self.model
        solver = tree.solvers[self.look]
        view = tree.view(self.look, images)
        centred = tree.centred(self.look, view)
        if features is None or output is None:
            features = centred
            output = solver(features).log_softmax(1)
        else:
            features = torch.cat([features, centred], 1)
            output = redivide(output, solver(features), tree.layout, max(tree.hold, tree.threshold))
        results = self._results(output, self.look, solver, view)
        if self.look == len(tree.looks) - 1:
            return results
        return [*results, is_stuck(output, tree.threshold).long() - 1, images.clone(), features, output.clone()]


@dataclass(eq=False)
class Piece:
    name: str
    part: Part
    children: list["Piece"] = field(default_factory=list)

    def __iter__(self) -> Iterator["Piece"]:
        yield self
        for child in self.children:
            yield from child

    @torch.no_grad()
    def feed(self, *state: Tensor, least: int = 0) -> Iterator[tuple["Piece", tuple[Tensor, ...]]]:
        """Each piece from here on, with the state that reaches it. One that gets under `least` images gets them all."""
        yield self, state
        if not self.children:
            return
        picked, *onward = self.part(*state)[len(self.part.results) :]
        for option, child in enumerate(self.children):
            wanted = picked == option
            if wanted.sum() < least:
                yield from child.feed(*onward, least=least)
            elif wanted.any():
                yield from child.feed(*(tensor[wanted] for tensor in onward), least=least)


def cut(model: nn.Module, single_path: bool, routes: bool, keep_known: float) -> Piece:
    """The model's first piece. With `routes`, each piece also gives the route and, if it can tell, `unknown`."""
    results = ["output"]
    if routes:
        results.append("route")
        solvers: Any = getattr(model, "solvers", [])
        if remembers(solvers.values() if isinstance(solvers, nn.ModuleDict) else solvers):
            results.append("unknown")
    if single_path and isinstance(model, Tree) and model.num_classes:
        return _from_node(model, results, keep_known, (0, 0))
    if single_path and isinstance(model, LookTree) and model.num_classes:
        return _from_look(model, results, keep_known, 0)
    return Piece("the whole model", Whole(model, results, keep_known))


def _from_node(tree: Tree, results: Sequence[str], keep_known: float, node: Node) -> Piece:
    nodes = [node]
    below = tree.topology.children(node)
    while len(below) == 1 and nodes[-1] not in tree.topology.solvers:
        nodes += below
        below = tree.topology.children(nodes[-1])
    children = [_from_node(tree, results, keep_known, child) for child in below]
    return Piece(f"node {' > '.join(map(node_name, nodes))}", Stretch(tree, results, keep_known, nodes), children)


def _from_look(tree: LookTree, results: Sequence[str], keep_known: float, look: int) -> Piece:
    piece = Piece(str(tree.looks[look]), Glance(tree, results, keep_known, look))
    if look + 1 < len(tree.looks):
        piece.children.append(_from_look(tree, results, keep_known, look + 1))
    return piece
