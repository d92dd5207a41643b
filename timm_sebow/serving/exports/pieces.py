"""A model as pieces with no control flow, one for each stage, which are exported and quantised on their own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ...core.routed import Passage, RoutedModel, Stage

WHOLE = "the whole model"


class Part(nn.Module):
    """A stage as the exporter wants it: a module that holds its weights, and that takes and gives plain tensors.

    It gives a tensor for each of `results`. If other stages follow, it also gives each image's way and their state.
    Their results then replace its own. Without `run`, it is the model as it is.
    """

    def __init__(self, model: nn.Module, run: Callable[..., Passage] | None, results: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.run = run
        self.results = results

    def forward(self, *state: Tensor) -> list[Tensor]:
        if self.run is None:
            return [self.model(*state)]
        answer, way, onward = self.run(*state)
        results = [tensor for tensor in answer[: len(self.results)] if tensor is not None]
        if way is None:
            return results
        # A graph's outputs must differ from one another, and from its inputs.
        return [*results, way, *(tensor.clone() for tensor in onward)]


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


def cut(model: nn.Module, images: Tensor, routes: bool, keep_known: float) -> Piece:
    """The first piece of a model, under its present inference. With `routes`, each gives the route and `unknown`."""
    if not isinstance(model, RoutedModel) or not model.num_classes:
        return Piece(WHOLE, Part(model, None, ["output"]))
    results = ["output", "route"] if routes else ["output"]
    if routes and model.answer(images[:1]).unknown is not None:
        results.append("unknown")

    def piece_of(stage: Stage) -> Piece:
        return Piece(stage.name, Part(model, stage.run, results), [piece_of(onward) for onward in stage.onward])

    if model.inference == "single_path":
        return piece_of(model.first_stage(keep_known))
    return piece_of(Stage(WHOLE, lambda x: Passage(model.trace_answer(x, keep_known))))
