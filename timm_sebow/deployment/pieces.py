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
from ..models.solver import remembers
from ..reports.traffic import node_name
from ..training.tasks import task_for


class Part(nn.Module):
    """Takes some images' state, which at the root is the images. Gives a tensor for each of `results`.

    A part with children also gives, for each image, the child that it goes to or -1, and then the children's state.
    Their results replace its own.
    """

    def __init__(self, model: Any, results: Sequence[str], keep_known: float, place: Any = None) -> None:
        super().__init__()
        self.model, self.results, self.keep_known, self.place = model, results, keep_known, place

    def _results(self, output: Tensor, number: int, solver: Any = None, pooled: Tensor | None = None) -> list[Tensor]:
        taken = torch.full_like(output[:, 0], number, dtype=torch.long)
        values = {"output": output, "route": taken}
        if "unknown" in self.results:
            values["unknown"] = taken < 0 if solver is None else solver.is_unknown(pooled, self.keep_known)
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
        views = [model.view(look, images) for look in range(len(model.looks))]
        features = torch.cat([model.centred(look, view) for look, view in enumerate(views)], 1)
        logits = [solver(features[:, :end]) for solver, end in zip(model.solvers, model.ends[1:], strict=True)]
        output, taken = route(logits, model.layout, model.threshold, model.hold)
        pairs = zip(model.solvers, views, strict=True)
        if "unknown" not in self.results:
            return [output, taken]
        unknown = torch.stack([solver.is_unknown(x, self.keep_known) for solver, x in pairs], 1)
        return [output, taken, unknown.long().gather(1, taken[:, None])[:, 0] > 0]


class Stretch(Part):
    """A tree's nodes from one choice to the next."""

    def forward(self, maps: Tensor) -> list[Tensor]:
        tree, last = self.model, self.place[-1]
        for section, index in self.place:
            maps = tree.learners[section][index](maps)
        if last in tree.topology.solvers:
            solver, pooled = tree.solvers[node_key(last)], tree.global_pool(maps)
            results = self._results(solver(pooled).log_softmax(1), tree.topology.solvers.index(last), solver, pooled)
        else:
            results = self._results(maps.new_zeros(maps.shape[0], tree.num_classes), 0)
        if not tree.topology.children(last):
            return results
        # An exit is the choice after the children, so no child takes its images.
        return [*results, tree.choose(tree.topology.nodes.index(last), maps).argmax(1), maps]


class Glance(Part):
    """One look of a look tree."""

    def forward(self, images: Tensor, *earlier: Tensor) -> list[Tensor]:
        tree, look = self.model, self.place
        view, solver = tree.view(look, images), tree.solvers[look]
        features = torch.cat([*earlier[:1], tree.centred(look, view)], 1)
        logits, hold = solver(features), max(tree.hold, tree.threshold)
        output = redivide(earlier[1], logits, tree.layout, hold) if earlier else logits.log_softmax(1)
        results = self._results(output, look, solver, view)
        if look == len(tree.looks) - 1:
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
        picked, *onward = self.part(*state)[len(self.part.results) :] or [None]
        for option, child in enumerate(self.children):
            rows = picked == option if (picked == option).sum() >= least else slice(None)
            if len(onward[0][rows]):
                yield from child.feed(*(each[rows] for each in onward), least=least)


def cut(model: Any, single_path: bool, routes: bool, keep_known: float) -> Piece:
    solvers = getattr(model, "solvers", [])
    unknown = routes and remembers(solvers.values() if isinstance(solvers, nn.ModuleDict) else solvers)
    shared = model, ["output", *["route"] * routes, *["unknown"] * unknown], keep_known

    def from_node(node: Any) -> Piece:
        nodes = [node]
        while len(below := model.topology.children(nodes[-1])) == 1 and nodes[-1] not in model.topology.solvers:
            nodes += below
        return Piece(f"node {' > '.join(map(node_name, nodes))}", Stretch(*shared, nodes), list(map(from_node, below)))

    def from_look(look: int) -> Piece:
        return Piece(
            str(model.looks[look]),
            Glance(*shared, look),
            [from_look(each) for each in range(len(model.looks))[look + 1 : look + 2]],
        )

    if single_path and isinstance(model, Tree | LookTree) and model.num_classes:
        return from_node((0, 0)) if isinstance(model, Tree) else from_look(0)
    return Piece("the whole model", Whole(*shared))
