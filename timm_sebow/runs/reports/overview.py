"""Any model in a few words, and in a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch

from torch import nn


@dataclass(frozen=True)
class Overview:
    """What cards and reports say of a model, whatever its kind.

    Args:
        summary: Its kind and its shape, as plain text.
        title: Its kind and its mothers, as Markdown.
        draw: From the names of its classes to SVG, if it has a shape to show.
        introduction, caption: The paragraphs before that picture, and after it.
        counts_images: Whether the picture has shares of images, so that a page must say where they were counted.
        pretrained_mothers: The timm models whose weights the model itself shows that it has.
    """

    summary: str
    title: str
    draw: Callable[[Sequence[str]], str] | None = None
    introduction: Sequence[str] = ()
    caption: Sequence[str] = ()
    counts_images: bool = False
    pretrained_mothers: Sequence[str] = ()


@singledispatch
def overview_of(model: nn.Module) -> Overview:
    architecture = getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__)
    return Overview("An image classifier", f"`{architecture}`", introduction=["An image classifier from timm."])


def draw(model: nn.Module, names: Sequence[str]) -> str | None:
    """SVG, for the models that have a shape to show."""
    overview = overview_of(model)
    return overview.draw(names) if overview.draw else None


def in_words(number: float) -> str:
    """Such as 1.2 million."""
    if number < 1e6:
        return f"{number:,.0f}"
    return f"{number / 1e6:.1f} million" if number < 1e9 else f"{number / 1e9:,.2f} billion"


def counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"
