"""Passes over the files: their typical size and depth, and the one that finds unreadable images before a job starts."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from ..errors import InputError
from ..input_config import PixelRange
from ..progress import progress_bar
from .pictures import ImageFile, decode, deep_values, is_deep, open_file, why_unreadable
from .splits import AnySplit

_CHUNK = 64
Kept = TypeVar("Kept")


def _sampled(split: AnySplit, count: int, read: Callable[[Image.Image], Kept]) -> Iterator[Kept]:
    for file in filter(None, split.sample(count)):
        with suppress(Exception), open_file(file) as image:  # `Reader` names it.
            yield read(image)


def typical_size(split: AnySplit) -> int:
    """The median shorter side of a sample of the images."""
    return statistics.median_low(list(_sampled(split, 200, lambda image: min(image.size))) or [1])


def find_pixel_range(split: AnySplit) -> PixelRange | None:
    """For images of more than 8 bits: the smallest usual range that holds a sample's values, or else their own."""
    if not any(_sampled(split, 200, is_deep)):
        return None

    def extremes(image: Image.Image) -> list[float]:
        values = deep_values(image) if is_deep(image) else np.empty(0)
        finite = values[np.isfinite(values)]
        return [finite.min(), finite.max()] if finite.size else []

    values = [float(value) for pair in _sampled(split, 2000, extremes) for value in pair] or [0.0]
    low = min(values)
    high = max(values)
    usual = [top for top in (1, 255, 1023, 4095, 16383, 65535) if low >= 0 and high <= top]
    return (0.0, float(usual[0])) if usual else (low, max(high, low + 1))


@dataclass
class Reader:
    """Decodes in threads, and remembers what it could not read, so that all splits' failures are named at once."""

    side: int
    pixel_range: PixelRange | None = None
    failures: list[tuple[str, int, str]] = field(default_factory=list)

    def read(
        self, name: str, split: AnySplit, keep: Callable[[Image.Image], Kept], rows: Sequence[int] | None = None
    ) -> Iterator[tuple[int, Kept]]:
        """Yield each readable row, and `keep` of its picture. The next chunk is decoded while this one is used."""

        def one(row: int, file: ImageFile | None) -> tuple[int, Kept] | None:
            try:
                if file is None:
                    raise ValueError("it is empty")
                picture = decode(file, self.side, self.pixel_range)
            except Exception as error:  # Pillow's decoders raise many kinds.
                self.failures.append((name, row, f"{split.describe(name, row, file)} ({why_unreadable(error)})"))
                return None
            return row, keep(picture)

        rows = range(len(split)) if rows is None else rows
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            earlier: Iterator[tuple[int, Kept] | None] = iter(())
            for start in range(0, len(rows), _CHUNK):
                part = list(rows[start : start + _CHUNK])
                later = pool.map(one, part, split.images[part]["image"])
                yield from filter(None, earlier)
                earlier = later
            yield from filter(None, earlier)

    def read_all(
        self, name: str, split: AnySplit, keep: Callable[[Image.Image], Kept], progress: bool, rows: range | None = None
    ) -> Iterator[tuple[int, Kept]]:
        with progress_bar(f"Reading {name}", len(split if rows is None else rows), progress) as bar:
            for row_and_kept in self.read(name, split, keep, rows):
                bar.update()
                yield row_and_kept

    def check(self) -> None:
        if self.failures:
            named = "; ".join(text for _, _, text in sorted(self.failures)[:10])
            more = f"; and {len(self.failures) - 10} more" if len(self.failures) > 10 else ""
            raise InputError(
                f"Cannot read {len(self.failures)} image(s), so replace them or give --skip-unreadable: {named}{more}."
            )
