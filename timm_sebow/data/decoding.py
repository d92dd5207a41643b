"""Passes over a split's files: their typical size, and the one that finds unreadable images before training."""

import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from PIL import Image

from ..errors import InputError
from ..progress import progress_bar
from .pictures import decode, open_file, why_unreadable
from .splits import Split

_CHUNK = 256


def typical_size(split: Split) -> int:
    """The median shorter side of a sample of the images."""
    sides = []
    for file in filter(None, split.sample(200)):
        try:
            with open_file(file) as image:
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
            failures.append((row, f"{where} ({why_unreadable(error)})"))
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
