"""Decoding many images: ahead of their use, and with every unreadable one named."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from ..errors import InputError
from ..input_config import PixelRange
from ..progress import progress_bar
from .ahead import ahead
from .pictures import ImageFile, decode, deep_values, is_deep, read_bytes, why_unreadable
from .splits import Split, file_digest

# The side, in pixels, from which decoding in threads pays.
LEAST_FOR_THREADS = 128
_CHUNK = 32
Kept = TypeVar("Kept")


def find_pixel_range(split: Split) -> PixelRange | None:
    """For images of more than 8 bits: the smallest usual range that holds a sample's values, or else their own."""
    if not any(split.opened(200, is_deep)):
        return None

    def extremes(image: Image.Image) -> list[float]:
        values = deep_values(image) if is_deep(image) else np.empty(0)
        finite = values[np.isfinite(values)]
        return [finite.min(), finite.max()] if finite.size else []

    values = [float(value) for pair in split.opened(2000, extremes) for value in pair] or [0.0]
    low = min(values)
    high = max(values)
    usual = [top for top in (1, 255, 1023, 4095, 16383, 65535) if low >= 0 and high <= top]
    return (0.0, float(usual[0])) if usual else (low, max(high, low + 1))


def are_small(split: Split, side: int) -> bool:
    """Whether the images, read for this side, spend most of their time in Python, so that threads would only queue."""
    return max(side, split.typical_side) < LEAST_FOR_THREADS


@dataclass
class Reader:
    """Decodes, and remembers what it could not read, so that all splits' failures are named at once."""

    side: int
    pixel_range: PixelRange | None = None
    failures: list[tuple[str, int, str]] = field(default_factory=list)

    def read(
        self,
        name: str,
        split: Split,
        keep: Callable[[Image.Image], Kept],
        rows: Sequence[int] | None = None,
        progress: bool = False,
    ) -> Iterator[tuple[int, Kept]]:
        """Yield each readable row, and `keep` of its picture."""

        def read_chunk(chunk: list[tuple[int, ImageFile | None]]) -> list[tuple[int, Kept]]:
            pictures = ((row, self._picture(name, split, row, file)) for row, file in chunk)
            return [(row, keep(picture)) for row, picture in pictures if picture is not None]

        rows = range(len(split)) if rows is None else rows
        files = zip(rows, split.files(rows), strict=True)
        chunks = iter(lambda: list(islice(files, _CHUNK)), [])
        with progress_bar(f"Reading {name}", len(rows), progress) as bar:
            for kept in ahead(read_chunk, chunks, 0 if are_small(split, self.side) else torch.get_num_threads()):
                bar.update(len(kept))
                yield from kept

    def kept_pixels(self, split: Split, row: int) -> np.ndarray | None:
        """An image [H, W, 3] that need not be decoded again."""
        return split.scan.pixels[row] if split.scan and split.scan.pixel_range == self.pixel_range else None

    def _picture(self, name: str, split: Split, row: int, file: ImageFile | None) -> Image.Image | None:
        pixels = self.kept_pixels(split, row)
        if pixels is not None:
            return Image.fromarray(pixels)
        try:
            if file is None:
                raise ValueError("it is empty")
            if split.file_digests is not None:  # What is made of the image will be stored under that digest.
                file_as_read = file | {"bytes": read_bytes(file)}
                if file_digest(file_as_read) != split.file_digests[row]:
                    raise ValueError("it has changed since the run began, so repeat the command")
                return decode(file_as_read, self.side, self.pixel_range)
            return decode(file, self.side, self.pixel_range)
        except Exception as error:  # Pillow's decoders raise many kinds.
            self.failures.append((name, row, f"{split.describe(name, row, file)} ({why_unreadable(error)})"))
            return None

    def check(self) -> None:
        if self.failures:
            named = "; ".join(text for _, _, text in sorted(self.failures)[:10])
            more = f"; and {len(self.failures) - 10} more" if len(self.failures) > 10 else ""
            raise InputError(
                f"Cannot read {len(self.failures)} image(s), so replace them or give --skip-unreadable: {named}{more}."
            )
