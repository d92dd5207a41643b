"""What every routed model offers: SeBoW trees, look trees and deep forests.

Predicting, explaining and exporting are written against this class, so a new kind of model that fills it in gets them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from .base import TimmModel
from .costs import Cost
from .hierarchy import Hierarchy
from .solver import KEEP_KNOWN, Answer

INFERENCES = ("multi_path", "single_path")


class Passage(NamedTuple):
    """What one stage makes of B images."""

    answer: Answer  # It holds for the images that leave here.
    way: Tensor | None = None  # [B]: the place in `onward` of the stage that each goes on to. Any other value leaves.
    state: tuple[Tensor, ...] = ()  # What the onward stages take, each [B, ...]


@dataclass(frozen=True, eq=False)
class Stage:
    """A part of a model from one choice to the next. It has no control flow, so it can be exported as it is.

    Args:
        name: What a log calls it.
        run: Takes the images if it is the first stage, and otherwise the `state` of the stage before.
        onward: The stages that an image can go on to.
    """

    name: str
    run: Callable[..., Passage]
    onward: Sequence["Stage"] = ()


class RoutedModel(TimmModel, ABC):
    """A classifier that sends each image along a route of its own. All but `set_inference` need eval mode."""

    if TYPE_CHECKING:  # TorchScript would try to compile the types of a class's annotations.
        hierarchy: Hierarchy | None
    hierarchy = None
    is_cascade = False
    """Whether every route is a part of the longest one, so that both kinds of inference give the same answer."""
    has_teacher = False
    """Whether it stands in for a classifier, which it holds as its last stage."""

    @abstractmethod
    def set_inference(self, inference: str) -> None:
        """Whether `forward` gives the output of `answer` (`"single_path"`) or of `trace_answer` (`"multi_path"`)."""

    @abstractmethod
    def answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        """Images [B, C, H, W], each along its own route. Other routes are skipped where that is faster."""

    @abstractmethod
    def trace_answer(self, x: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        """Multi-path inference, which runs everything and has no control flow. The routes are those of `answer`."""

    @abstractmethod
    def first_stage(self, keep_known: float = KEEP_KNOWN) -> Stage:
        """The model as stages. An image that is passed from one to the next until it leaves gets its `answer`."""

    @abstractmethod
    def path_costs(self, image: Tensor) -> tuple[Cost, list[Cost]]:
        """For one image [1, C, H, W]: the cost of the whole model, and of each route."""

    @abstractmethod
    def route_names(self) -> list[str]:
        """The way to each solver, in the order of an answer's `taken`. A forest has too many routes to list."""

    @abstractmethod
    def embed(self, x: Tensor) -> Tensor:
        """Images [B, C, H, W] -> all that the solvers read of them [B, features], by which like images are found."""

    def record_traffic(self, class_traffic: list[list[int]]) -> None:
        """Keep what its picture and explanations need of these counts: for each solver, its images of each class."""

    @torch.jit.ignore
    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Single-path inference: images [B, C, H, W] -> log-probabilities [B, K], and the route that each took."""
        return self.answer(x)[:2]


def with_routes(model: nn.Module) -> RoutedModel:
    """The model, for a job that needs its routes."""
    if not isinstance(model, RoutedModel) or not model.num_classes:
        raise InputError(f"Only trees and forests with classes have routes, and this is a {type(model).__name__}.")
    return model


def hierarchy_of(model: nn.Module) -> Hierarchy | None:
    """A model's groups of classes. An exported file may have them too, and a plain timm model has none."""
    return getattr(model, "hierarchy", None)


def name_routes(taken: Tensor, route_names: Sequence[str]) -> list[str]:
    """Each image's route in words, from its solver [B], or from its leaf in each tree of a forest [B, trees]."""
    if taken.ndim == 2:
        return ["leaves " + " ".join(map(str, leaves)) for leaves in taken.tolist()]
    return [route_names[solver] for solver in taken.tolist()]
