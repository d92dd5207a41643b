"""Show images to looks, once each, and keep their features in the cache."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress, islice

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list, gather_object
from PIL import Image
from torch import Tensor

from ..core.ridge import CHUNK, Features
from ..data.decoding import Reader
from ..data.pictures import Preprocessing
from ..data.splits import Split
from ..input_config import InputConfig
from ..progress import progress_bar
from ..training.runtime import place
from .cache import FeatureCache
from .candidates import Candidate

# The images that each process looks at between two writes to the cache.
ROUND = 64
Wanted = Mapping[int, Sequence[str]]
"""For each row, the keys of the candidates that are to look at it."""


@dataclass
class Extractor:
    """The first process decides what is looked at, and the others `serve` it.

    Args:
        images: All that may be looked at.
        earlier: Another run's cache, from which features are copied.
        shared: The candidates that every process has. The first process runs any others alone.
        seconds: How long it has looked so far.
    """

    images: Split
    cache: FeatureCache
    earlier: FeatureCache
    accelerator: Accelerator
    batch_size: int
    shared: Sequence[Candidate]
    seconds: float = field(default=0.0, init=False)

    def digests(self, rows: Tensor) -> list[bytes]:
        digests = self.images.digests
        return [digests[row] for row in rows.tolist()]

    def lacking(self, key: str, rows: Tensor) -> list[int]:
        """Those of these rows whose features neither this run nor the earlier one has."""
        digests = self.digests(rows)
        self.cache.adopt(self.earlier, key, digests)
        return list(compress(rows.tolist(), self.cache.lacks(key, digests)))

    def look(self, candidates: Sequence[Candidate], rows: Tensor) -> None:
        """Afterwards the cache has each candidate's features of these rows."""
        start = time.perf_counter()
        wanted: dict[int, list[str]] = {}
        for candidate in candidates:
            for row in self.lacking(candidate.key, rows):
                wanted.setdefault(row, []).append(candidate.key)
        together = all(candidate in self.shared for candidate in candidates)
        if wanted and together:
            broadcast_object_list([wanted])
        if wanted:
            self._extract(candidates, wanted, together)
        self.seconds += time.perf_counter() - start

    def streamed(self, key: str) -> Features:
        """Features that are read from the cache as they are asked for."""
        return lambda rows: self.cache.get(key, self.digests(rows)).float()

    def table(self, key: str, rows: Tensor, columns: slice = slice(None)) -> Tensor:
        """Features [n, D] in memory, in half precision."""
        return torch.cat([self.cache.get(key, self.digests(chunk))[:, columns].clone() for chunk in rows.split(CHUNK)])

    def pixels(self, config: InputConfig, rows: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Each of these rows with its pixels [3, H, W], as a data config describes them."""
        preprocessing = Preprocessing(config)
        reader = Reader(preprocessing.side, config["pixel_range"])
        yield from reader.read("train", self.images, preprocessing.pixels, rows)
        reader.check()

    @contextmanager
    def leading(self) -> Iterator[None]:
        """In the first process: the others stop serving when this ends.

        After an error they may be in the midst of a gather, where a broadcast would hang. They end with this process.
        """
        yield
        broadcast_object_list([None])

    def serve(self) -> None:
        while True:
            (wanted,) = broadcast_object_list([None])
            if wanted is None:
                return
            self._extract(self.shared, wanted, together=True)

    def _extract(self, candidates: Sequence[Candidate], wanted: Wanted, together: bool) -> None:
        accelerator = self.accelerator
        keys = set().union(*wanted.values())
        needed = {candidate.key: candidate for candidate in candidates if candidate.key in keys}
        for candidate in needed.values():
            place(candidate.backbone, accelerator.device)
        reading = candidates[0].reading
        sizes = {
            candidate.look.size: Preprocessing(reading.pixel_config(candidate.look)) for candidate in needed.values()
        }
        # JPEG decodes faster at a smaller scale. The scale must not depend on which looks are still in the running.
        side = max(Preprocessing(reading.pixel_config(candidate.look)).side for candidate in self.shared)
        reader = Reader(side, reading.pixel_range)

        def at_each_size(picture: Image.Image) -> dict[int, Tensor]:
            return {size: preprocessing.pixels(picture) for size, preprocessing in sizes.items()}

        def work(rows: Sequence[int]) -> int:
            return sum(needed[key].macs for row in rows for key in wanted[row])

        rows = sorted(wanted)
        processes = accelerator.num_processes if together else 1
        step = max(ROUND, self.batch_size)
        stream = reader.read("train", self.images, at_each_size, rows[accelerator.process_index :: processes])
        with progress_bar("Looking", work(rows)) as bar:
            for start in range(0, len(rows), step * processes):
                pictures = dict(islice(stream, step))
                reader.check()
                done = []
                for key, candidate in needed.items():
                    seen = [row for row in pictures if key in wanted[row]]
                    if seen:
                        pixels = torch.stack([pictures[row][candidate.look.size] for row in seen])
                        features = [candidate.features(batch, accelerator) for batch in pixels.split(self.batch_size)]
                        done.append((key, seen, torch.cat(features)))
                for key, seen, table in gather_object(done) if together else done:
                    if accelerator.is_main_process:
                        self.cache.put(key, self.digests(torch.tensor(seen)), table)
                bar.update(work(rows[start : start + step * processes]))
