"""How images are prepared for a model: timm's data config, with one key of our own."""

from collections.abc import Sequence
from typing import NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot check typing's.

PixelRange = tuple[float, float]


class InputConfig(TypedDict):
    input_size: Sequence[int]  # Channels, height and width
    interpolation: str
    mean: Sequence[float]
    std: Sequence[float]
    crop_pct: float
    crop_mode: str
    pixel_range: NotRequired[PixelRange | None]  # What images of more than 8 bits run from, and to
