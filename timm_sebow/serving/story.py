"""Each kind of routed model tells of an image in its own words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, ClassVar, Protocol

from torch import Tensor

from ..core.routed import RoutedModel, name_routes

MOST_CLASSES = 8


def some(names: Sequence[str], most: int = MOST_CLASSES) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


class RouteStep(Protocol):
    """A dataclass that prints as one line of a route."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


@dataclass(frozen=True)
class Step:
    """
    Args:
        traffic, classes: The share of held-out images that pass here, and their usual classes. None if not recorded.
        choices: The probability of each way on, and of `"exit"`. Empty where there is no choice.
        probability: That of the choice taken.
    """

    node: str
    traffic: float | None
    classes: list[str] | None
    choices: dict[str, float]
    probability: float

    def passing(self) -> str:
        if self.traffic is None or self.classes is None:
            return ""
        if self.traffic == 1:
            return "all images"
        share = f"{self.traffic:.0%} of images"
        return f"{share}, usually {some(self.classes)}" if self.classes else share

    def sent(self) -> str:
        ranked = sorted(self.choices.items(), key=lambda choice: -choice[1])
        return ", ".join(f"{target} ({probability:.1%})" for target, probability in ranked)

    def __str__(self) -> str:
        parts = [self.passing(), f"sends to {self.sent()}" if self.choices else ""]
        return f"node {self.node}  {'; '.join(filter(None, parts))}".rstrip()


@dataclass(frozen=True)
class Account:
    """
    Args:
        heat: How much each place [H, W] spoke for the answer.
        turns: For each real turn, by its node: what was chosen, in words, and the same for that.
        disagrees: Whether images of the answer's class usually go another way.
    """

    story: str
    route: Sequence[RouteStep]
    heat: Tensor | None = None
    turns: dict[str, tuple[str, Tensor]] = field(default_factory=dict)
    disagrees: bool = False
    diagram: str = ""


@singledispatch
def account_of(model: RoutedModel, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    """How a model came to its answer for one image. A kind that registers nothing here only names its route.

    Args:
        x: The image, as the model's input [1, C, H, W].
        names: Those of the classes.
        output, taken: The image's row of the model's `answer`.
    """
    (route,) = name_routes(taken[None], model.route_names())
    return Account(f"By way of {route}, the answer was {names[int(output.argmax())]} ({output.max().exp():.0%}).", [])
