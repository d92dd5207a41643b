"""One image: from a file to an RGB picture, and from there to a model's input."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from timm.data import create_transform, resolve_input_data_config
from torch import Tensor, nn

from ..errors import InputError, summary


def open_file(file: dict[str, Any]) -> Image.Image:
    """`file` is an entry of an undecoded image column: it has `bytes`, or else a `path`."""
    return Image.open(io.BytesIO(file["bytes"]) if file.get("bytes") else file["path"])


def decode(file: dict[str, Any], side: int | None = None) -> Image.Image:
    """Given the `side` that it will be shrunk to, a large JPEG is decoded at a reduced scale, which is much faster."""
    with open_file(file) as opened:
        if side:
            opened.draft(None, (4 * side, 4 * side))
        return as_shown(opened)


def as_shown(image: Image.Image) -> Image.Image:
    """As a viewer shows it: upright, 8-bit RGB, and white where transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        image = Image.fromarray(np.uint8(np.asarray(image).clip(0, 65535) >> 8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def why_unreadable(error: Exception) -> str:
    return "not in a format that Pillow reads" if isinstance(error, Image.UnidentifiedImageError) else summary(error)


def preprocessor(model: nn.Module) -> Callable[[Any], Tensor]:
    """The model's own preprocessing, from a path or a picture to [C, H, W]."""
    config = resolve_input_data_config(model)
    channels, *size = config["input_size"]
    if channels not in (1, 3):
        raise InputError(f"Pictures have 1 or 3 channels, and the model takes {channels}.")
    transform = create_transform(**config)

    def preprocess(image: Any) -> Tensor:
        try:
            picture = as_shown(image) if isinstance(image, Image.Image) else decode({"path": image}, max(size))
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise InputError(f"Cannot read {image}: {why_unreadable(error)}.") from error
        return transform(picture.convert("L") if channels == 1 else picture)

    return preprocess
