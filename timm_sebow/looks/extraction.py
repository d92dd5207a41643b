"""Show each image once to each candidate look."""

import hashlib
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from PIL import Image
from torch import Tensor

from ..data.appearance import perceptual_hash
from ..data.decoding import Reader
from ..data.pictures import PixelRange, Preprocessing
from ..data.splits import Split
from ..errors import InputError, summary
from ..models.costs import run_counted
from ..mothers.looks import Look, Viewer
from ..progress import progress_bar
from ..training.runtime import Normalizer, place
from .cache import FeatureCache

PRINTS = "prints"
# The images that each process looks at between two writes to the cache.
ROUND = 64


def look_config(look: Look, size: int, pixel_range: PixelRange | None) -> dict[str, Any]:
    """A data config: the whole centre square, at this size."""
    geometry = {"input_size": [3, size, size], "interpolation": "bicubic", "crop_pct": 1.0, "crop_mode": "center"}
    return geometry | {"mean": look.mean, "std": look.std, "pixel_range": pixel_range}


@dataclass(frozen=True)
class Candidate:
    """A look that is ready to run. `key` names its features in the cache, and `size` is its weights' in bytes."""

    look: Look
    viewer: Viewer
    config: dict[str, Any]
    key: str
    macs: int
    size: int

    @classmethod
    def of(cls, look: Look, viewer: Viewer, pixel_range: PixelRange | None, precision: str) -> "Candidate":
        try:
            _, cost = run_counted(viewer, torch.zeros(1, 3, look.size, look.size))
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"{look.mother} does not run on {look.size}-pixel images: {summary(error)}.") from error
        digest, weights = hashlib.sha256(), viewer.state_dict().values()
        for tensor in weights:
            digest.update(tensor.contiguous().numpy().data if tensor.ndim else b"")
        key = f"{look} {digest.hexdigest()[:16]} {precision} {pixel_range}"
        size = sum(tensor.nbytes for tensor in weights)
        return cls(look, viewer, look_config(look, look.size, pixel_range), key, cost.macs, size)

    @torch.no_grad()
    def features(self, pixels: Tensor, accelerator: Accelerator) -> Tensor:
        with accelerator.autocast():
            features = self.viewer(Normalizer(self.config, accelerator.device)(pixels)).float().cpu()
        if not features.isfinite().all():
            raise InputError(f"The features of {self.look} are not finite: use --precision fp32, or another look.")
        return features

    def milliseconds(self, accelerator: Accelerator) -> float:
        """For one image."""
        times, pixels = [], torch.zeros(1, *self.config["input_size"], dtype=torch.uint8)
        for _ in range(6):
            start = time.perf_counter()
            self.features(pixels, accelerator)
            times.append(1000 * (time.perf_counter() - start))
        return statistics.median(times[1:])


def extract(
    candidates: Sequence[Candidate],
    splits: Mapping[str, Split],
    wanted: Mapping[str, Mapping[int, Sequence[str]]],
    cache: FeatureCache,
    accelerator: Accelerator,
    batch_size: int,
) -> None:
    """`wanted` gives, for each split, the keys that each row lacks. The first process's cache gets them all."""
    by_key, rank, processes = (
        {each.key: each for each in candidates},
        accelerator.process_index,
        accelerator.num_processes,
    )
    for each in candidates:
        place(each.viewer, accelerator.device)
    preparations = {each.look.size: Preprocessing(each.config) for each in candidates}
    reader = Reader(max(preparations), candidates[0].config["pixel_range"])

    def keep(picture: Image.Image) -> dict[Any, Tensor]:
        return {size: each.pixels(picture) for size, each in preparations.items()} | {PRINTS: perceptual_hash(picture)}

    def features(key: str, kept: list[dict[Any, Tensor]]) -> Tensor:
        if key == PRINTS:
            return torch.stack([each[PRINTS] for each in kept])
        pixels = torch.stack([each[by_key[key].look.size] for each in kept])
        return torch.cat([by_key[key].features(batch, accelerator) for batch in pixels.split(batch_size)])

    def work(keys: Sequence[str]) -> int:
        return sum(by_key[key].macs if key in by_key else 1 for key in keys)

    step = max(ROUND, batch_size)
    with progress_bar("Looking", sum(work(keys) for rows in wanted.values() for keys in rows.values())) as bar:
        for name, lacking in wanted.items():
            rows = list(lacking)
            stream = reader.read(name, splits[name], keep, rows[rank::processes])
            for start in range(0, len(rows), step * processes):
                kept, done = dict(islice(stream, step)), []
                for key in (*by_key, PRINTS):
                    if own := [row for row in kept if key in lacking[row]]:
                        done.append((key, own, features(key, [kept[row] for row in own])))
                reader.check()
                for key, own, values in gather_object(done):
                    if accelerator.is_main_process:
                        cache.put(key, [splits[name].digests[row] for row in own], values)
                bar.update(sum(work(lacking[row]) for row in rows[start : start + step * processes]))
