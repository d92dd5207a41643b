"""Batches of pixels, the same from memory as from the disk."""

import os
from collections import deque
from collections.abc import Iterable, Iterator

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from PIL import Image
from torch import Tensor

from ..errors import InputError
from ..input_config import InputConfig
from ..machine import cores
from .ahead import ahead
from .augmentation import Request, augment, crop, warp
from .decoding import Reader, are_small
from .pictures import Preprocessing
from .splits import Data, Split

MEMORY_LIMIT = 1_500_000_000
"""Bytes of pixels, over all splits, up to which a data set stays in memory."""
# Photos that are to be cropped are kept whole, with this many pixels for each that a crop has.
ZOOM = 1.5
MOST_WORKERS = 8
CPU = torch.device("cpu")


class ImageSet:
    """One split, at the input size of a data config. With `crops`, its images are kept larger, to warp or to crop.

    They are decoded as needed, some batches ahead, unless `load` has decoded them all.
    """

    def __init__(self, split: Split, config: InputConfig, workers: int | None = None, crops: bool = False) -> None:
        self.split = split
        self.labels = torch.tensor(split.labels)
        self.subjects = torch.arange(len(split)) if split.subjects is None else torch.tensor(split.subjects)
        self.config = config
        self.crops = crops
        self.preprocessing = Preprocessing(config)
        self.pixels: Tensor | None = None
        share = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        most = 1 if are_small(split, self.preprocessing.side) else MOST_WORKERS
        self.workers = min(most, max(1, share)) if workers is None else workers

    def __len__(self) -> int:
        return len(self.labels)

    def _kept(self, picture: Image.Image) -> tuple[Tensor, float]:
        """The pixels that batches are made from, and the picture's width over its height."""
        side = round(ZOOM * max(self.config["input_size"][1:]))
        pixels = self.preprocessing.squeezed(picture, side) if self.crops else self.preprocessing.pixels(picture)
        return pixels, picture.width / picture.height

    def batches(self, requests: Iterable[Request], device: torch.device = CPU) -> Iterator[tuple[Tensor, Tensor]]:
        """Pixels [B, C, H, W] from 0 to 255, and labels [B], for each request."""
        requests = list(requests)
        pinned = device.type == "cuda"
        size = list(self.config["input_size"][1:])

        def moved(tensor: Tensor) -> Tensor:
            return tensor.pin_memory().to(device, non_blocking=True) if pinned else tensor.to(device)

        for request, (pixels, aspects) in zip(requests, ahead(self._fetch, requests, self.workers), strict=True):
            pixels = moved(pixels)
            labels = moved(self.labels[request.rows])
            if self.crops and self.config["crop_mode"] == "squash":
                pixels = warp(pixels, request, size)
            elif self.crops:
                pixels = crop(pixels, aspects, request, size, self.config["crop_pct"])
            yield augment(pixels, request, shifted=not self.crops), labels

    def load(self, name: str, reader: Reader, progress: bool) -> None:
        split = self.split
        self.workers = 0
        channels, *size = self._kept(Image.new("RGB", (1, 1)))[0].shape
        self.pixels = torch.empty(len(split), *size, channels, dtype=torch.uint8)
        self.aspects = torch.ones(len(split))
        is_unchanged = not self.crops and self.config["crop_pct"] == 1 and size[0] == size[1]
        stored = self.pixels.numpy()
        rest = []
        for row in range(len(split)):
            decoded = reader.kept_pixels(split, row)
            if is_unchanged and decoded is not None and decoded.shape == stored.shape[1:]:
                stored[row] = decoded
            else:
                rest.append(row)
        for row, (pixels, aspect) in reader.read(name, split, self._kept, rest, progress):
            self.pixels[row] = pixels.permute(1, 2, 0)
            self.aspects[row] = aspect

    def _fetch(self, request: Request) -> tuple[Tensor, Tensor]:
        """What is `_kept` of the request's images, stacked."""
        if self.pixels is not None:
            return self.pixels[request.rows].permute(0, 3, 1, 2), self.aspects[request.rows]
        rows = request.rows.tolist()
        kept = []
        for row, file in zip(rows, self.split.files(rows), strict=True):
            try:
                kept.append(self._kept(self.preprocessing.read(file or {})))
            except (OSError, ValueError, KeyError) as error:
                where = self.split.describe("streamed", row, file)
                raise InputError(f"{where} can no longer be read: put it back, and repeat the command.") from error
        return torch.stack([pixels for pixels, _ in kept]), torch.tensor([aspect for _, aspect in kept])


def find_unreadable(data: Data, progress: bool, accelerator: Accelerator | None = None) -> Reader:
    """Each of an accelerator's processes reads its share of what no scan has read, and all learn of every failure."""
    reader = Reader(1)
    rank = accelerator.process_index if accelerator else 0
    processes = accelerator.num_processes if accelerator else 1
    for name, split in data.splits.items():
        scanned = split.scan.pixel_digests.any(1).tolist() if split.scan else [False] * len(split)
        rows = [row for row in range(rank, len(split), processes) if not scanned[row]]
        deque(reader.read(name, split, lambda _: None, rows, progress), maxlen=0)
    return Reader(1, failures=gather_object(reader.failures)) if accelerator else reader


def open_sets(
    data: Data,
    config: InputConfig,
    workers: int | None,
    progress: bool,
    checked: bool = False,
    crops: bool = False,
    accelerator: Accelerator | None = None,
) -> dict[str, ImageSet]:
    """Every split, with every image known to be readable. `checked` spares a streamed set a second such pass."""
    cropped = {name: crops and name == "train" for name in data.splits}
    channels, height, width = config["input_size"]
    images = sum(len(split) * (ZOOM**2 if cropped[name] else 1) for name, split in data.splits.items())
    sets: dict[str, ImageSet] = {}
    reader = Reader(Preprocessing(config).side, config.get("pixel_range"))
    is_streamed = images * channels * height * width > MEMORY_LIMIT
    if is_streamed and not checked:
        reader = find_unreadable(data, progress, accelerator)
    for name, split in data.splits.items():
        sets[name] = ImageSet(split, config, workers, cropped[name])
        if not is_streamed:
            sets[name].load(name, reader, progress)
        if split.scan:
            split.scan.pixels.fill(None)  # They have served, and would double the memory.
    reader.check()
    return sets
