"""What a routed model did with one image. Each method registers its own account."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, NamedTuple

from torch import Tensor

from ..core.routed import RoutedModel, name_routes
from ..core.targets import targets_of, without_bias
from ..progress import show_probability

# An explanation lists this many of the most probable classes.
TOP = 5


class Turn(NamedTuple):
    """A choice on the way to the answer: what was chosen, in words, and how much each place [H, W] spoke for it."""

    caption: str
    heat: Tensor


@dataclass(frozen=True)
class Account:
    """
    Args:
        route: A dataclass for each step that ran.
        lines: The route as it is printed.
        heat: How much each place [H, W] spoke for the answer.
        turns: By the node that made the choice.
        disagrees: Whether images of the answer's class usually go another way.
        diagram: The model as SVG, with the route marked.
    """

    story: str
    route: Sequence[Any] = ()
    lines: Sequence[str] = ()
    heat: Tensor | None = None
    turns: dict[str, Turn] = field(default_factory=dict)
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
    return Account(f"It took the route {route}, and answered {answer_in_words(model, names, output)}.")


def answer_in_words(model: RoutedModel, names: Sequence[str], output: Tensor) -> str:
    """From one image's output [K]: its label, and the probability of that."""
    label = int(output.argmax())
    probability = without_bias(output[None], targets_of(model))[0, label].exp()
    return f"{names[label]} ({show_probability(float(probability))})"
