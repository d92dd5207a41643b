"""Batches of uint8 images. Each is a function of its request alone, which is what makes resuming exact."""

import os
import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.data import create_transform
from torch import Tensor
from torch.utils.data import DataLoader

from ..machine import cores
from .decoding import decode_all
from .pictures import decode
from .splits import Data, Split

MEMORY_LIMIT = 1_500_000_000
"""Bytes of pixels, over all splits, up to which a data set stays in memory."""

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Augmentation:
    """
    Args:
        flip: Whether to mirror half of the images.
        shift: In memory: the largest shift, in pixels.
        min_crop: Streamed: the smallest random crop, as a share of the area.
        alternate: In memory: mirror each image in every other epoch, and fill shifts by reflection. Otherwise mirror
            at random and fill with black, as is usual on CIFAR.
        cutout: The side of a square that is painted grey in each image, in pixels.
    """

    flip: bool
    shift: int
    min_crop: float
    alternate: bool
    cutout: int = 0


class Request(NamedTuple):
    rows: Tensor
    augmentation: Augmentation | None = None
    epoch: int = 0
    seed: int = 0


class ImageSet(ABC):
    """One split, at the input size of a timm data config."""

    def __init__(self, split: Split, config: dict[str, Any]) -> None:
        self.labels = torch.tensor(split.labels)
        self.config = {key: config[key] for key in ("input_size", "interpolation")}
        self.side = max(config["input_size"][1:])
        # The transform that timm gives the model's users, so that they see the accuracy that we report.
        self.center = create_transform(
            **self.config, crop_pct=config["crop_pct"], crop_mode=config["crop_mode"], use_prefetcher=True
        )

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def batches(self, requests: Iterable[Request]) -> Iterator[Batch]:
        """uint8 images [B, 3, H, W] and labels [B] for each request."""


class MemorySet(ImageSet):
    """Decoded once, and augmented a batch at a time."""

    def __init__(self, name: str, split: Split, config: dict[str, Any], progress: bool) -> None:
        super().__init__(split, config)
        _, height, width = config["input_size"]
        self.pixels = torch.empty(len(split), height, width, 3, dtype=torch.uint8)
        for row, image in enumerate(decode_all(name, split, self.center, self.side, progress)):
            self.pixels[row] = image.permute(1, 2, 0)

    def batches(self, requests: Iterable[Request]) -> Iterator[Batch]:
        for request in requests:
            images = self.pixels[request.rows].permute(0, 3, 1, 2)
            if request.augmentation:
                images = _augment(images, request, request.augmentation)
            yield images, self.labels[request.rows]


def _augment(images: Tensor, request: Request, augmentation: Augmentation) -> Tensor:
    count, _, height, width = images.shape
    generator = torch.Generator().manual_seed(request.seed)
    if augmentation.flip:
        # In short runs, random flips waste epochs by showing an image the same way twice (Jordan 2024, airbench).
        coin = (
            request.rows + request.epoch if augmentation.alternate else torch.randint(2, (count,), generator=generator)
        )
        images = torch.where(coin[:, None, None, None] % 2 == 1, images.flip(3), images)
    pad = augmentation.shift
    padded = F.pad(images, (pad,) * 4, mode="reflect" if augmentation.alternate else "constant")
    top, left = torch.randint(2 * pad + 1, (2, count), generator=generator)
    shifted = padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(count), :, top, left]
    return _cut_out(shifted, augmentation.cutout, generator)


def _cut_out(images: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Cutout (DeVries and Taylor, 2017). The square's centre lies anywhere, so it may stick out of the image."""
    if not side:
        return images
    rows, columns = (
        torch.arange(length) - torch.randint(length, (len(images), 1), generator=generator) + side // 2
        for length in images.shape[2:]
    )
    square = ((rows >= 0) & (rows < side))[:, None, :, None] & ((columns >= 0) & (columns < side))[:, None, None, :]
    return images.masked_fill(square, 128)


class StreamedSet(ImageSet):
    """Decoded and transformed in worker processes, as needed."""

    def __init__(self, split: Split, config: dict[str, Any], workers: int | None) -> None:
        super().__init__(split, config)
        self.images = split.images
        share = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.workers = min(8, max(1, share)) if workers is None else workers

    def __getitem__(self, request: Request) -> Batch:
        transform = self.center
        if request.augmentation:
            # timm's transforms draw from the global generators.
            random.seed(request.seed)
            torch.default_generator.manual_seed(request.seed)
            transform = create_transform(
                **self.config,
                is_training=True,
                scale=(request.augmentation.min_crop, 1.0),
                hflip=0.5 * request.augmentation.flip,
                color_jitter=None,
                use_prefetcher=True,
            )
        files = self.images[request.rows.tolist()]["image"]
        images = torch.stack([transform(decode(file, self.side)) for file in files])
        if request.augmentation:
            images = _cut_out(images, request.augmentation.cutout, torch.default_generator)
        return images, self.labels[request.rows]

    def batches(self, requests: Iterable[Request]) -> Iterator[Batch]:
        yield from DataLoader(self, batch_size=None, sampler=requests, num_workers=self.workers)  # type: ignore[arg-type]


def fits_in_memory(data: Data, height: int, width: int) -> bool:
    return sum(map(len, data.splits.values())) * height * width * 3 <= MEMORY_LIMIT


def open_sets(
    data: Data, config: dict[str, Any], workers: int | None, progress: bool, checked: bool = False
) -> dict[str, ImageSet]:
    """Every split, with every image known to be readable. `checked` spares a streamed set a second such pass."""
    if fits_in_memory(data, *config["input_size"][1:]):
        return {name: MemorySet(name, split, config, progress) for name, split in data.splits.items()}
    if not checked:
        for name, split in data.splits.items():
            deque(decode_all(name, split, lambda image: None, 1, progress), maxlen=0)
    return {name: StreamedSet(split, config, workers) for name, split in data.splits.items()}
