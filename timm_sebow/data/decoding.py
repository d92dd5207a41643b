"""From files to RGB pictures, and the pass that finds unreadable ones before training starts."""

import io
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from ..errors import InputError, summary
from ..progress import progress_bar
from .splits import Split

_CHUNK = 256


def _open(file: dict[str, Any]) -> Image.Image:
    return Image.open(io.BytesIO(file["bytes"]) if file["bytes"] else file["path"])


def decode(file: dict[str, Any], side: int | None = None) -> Image.Image:
    """An entry of an undecoded image column, as a viewer shows it: upright, 8-bit RGB, and white where transparent.

    Given the `side` that it will be shrunk to, a large JPEG is decoded at a reduced scale, which is much faster.
    """
    with _open(file) as opened:
        if side:
            opened.draft(None, (4 * side, 4 * side))
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        image = Image.fromarray(np.uint8(np.asarray(image).clip(0, 65535) >> 8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def typical_size(split: Split) -> int:
    """The median shorter side of a sample of the images."""
    sides = []
    for file in filter(None, split.sample(200)):
        try:
            with _open(file) as image:
                sides.append(min(image.size))
        except Exception:  # `decode_all` names it
            continue
    return statistics.median_low(sides or [1])


def decode_all(name: str, split: Split, keep: Callable[[Image.Image], Any], side: int, progress: bool) -> Iterator[Any]:
    """Yield `keep` of every image in order, then raise if any could not be read."""
    failures = []

    def read(row: int, file: dict[str, Any] | None) -> Any:
        try:
            if file is None:
                raise ValueError("it is empty")
            image = decode(file, side)
        except Exception as error:  # Pillow's decoders raise many kinds.
            where = f"row {row} of the {name} split" if not file or file["bytes"] else file["path"]
            unknown = isinstance(error, Image.UnidentifiedImageError)
            failures.append((row, f"{where} ({'not in a format that Pillow reads' if unknown else summary(error)})"))
            return None
        return keep(image)

    bar = progress_bar(f"Reading {name}", len(split), shown=progress)
    with bar, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(split), _CHUNK):
            files = split.images[start : start + _CHUNK]["image"]
            for result in pool.map(read, range(start, start + _CHUNK), files):
                if not failures:
                    yield result
            bar.update(len(files))
    if failures:
        named = "; ".join(text for _, text in sorted(failures)[:10])
        more = f"; and {len(failures) - 10} more" if len(failures) > 10 else ""
        raise InputError(f"Cannot read {len(failures)} image(s), so remove or replace them: {named}{more}.")
