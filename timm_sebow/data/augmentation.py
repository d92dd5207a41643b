"""The one policy, for data of any size: photos get random crops, and small images shifts. It runs on the device."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms import RandomResizedCrop


@dataclass(frozen=True)
class Augmentation:
    """
    Args:
        flip: Whether to mirror half of the images.
        shift: For small images: the largest shift, in pixels.
        min_crop: For photos: the smallest random crop, as a share of the area.
        alternate: Mirror each image in every other epoch, and fill shifts by reflection. Otherwise mirror at random
            and fill with black, as is usual on CIFAR.
        cutout: The side of a square that is painted grey in each image, in pixels.
    """

    flip: bool
    shift: int
    min_crop: float
    alternate: bool
    cutout: int = 0


class Request(NamedTuple):
    """A batch is a function of its request alone, which is what makes resuming exact."""

    rows: Tensor
    augmentation: Augmentation | None = None
    epoch: int = 0
    seed: int = 0


def augment(images: Tensor, request: Request, shifted: bool) -> Tensor:
    """Pixels [B, C, H, W] -> the same, mirrored, perhaps `shifted`, and cut out."""
    if not (augmentation := request.augmentation):
        return images
    count, _, height, width = images.shape
    generator = torch.Generator().manual_seed(request.seed)
    if augmentation.flip:
        # In short runs, random flips waste epochs by showing an image the same way twice (Jordan 2024, airbench).
        coin = (
            request.rows + request.epoch if augmentation.alternate else torch.randint(2, (count,), generator=generator)
        )
        images = torch.where(_beside(images, coin)[:, None, None, None] % 2 == 1, images.flip(3), images)
    if shifted:
        pad = augmentation.shift
        padded = F.pad(images, (pad,) * 4, mode="reflect" if augmentation.alternate else "constant")
        top, left = _beside(images, torch.randint(2 * pad + 1, (2, count), generator=generator))
        images = padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(count, device=top.device), :, top, left]
    return cut_out(images, augmentation.cutout, generator)


def crop(squares: Tensor, aspects: Tensor, request: Request, size: list[int], crop_pct: float) -> Tensor:
    """Whole photos, squeezed into squares [B, C, S, S] from these widths over heights [B] -> a crop of each.

    The crop is random, or without augmentation the centre.
    """
    boxes = []
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(request.seed)
        for index, aspect in enumerate(aspects.clamp(1 / 100, 100).tolist()):
            height, width = 1000, round(1000 * aspect)
            tall = wide = crop_pct * min(height, width)
            top, left = (height - tall) / 2, (width - wide) / 2
            if request.augmentation:
                shape, areas = torch.empty(0, height, width), [request.augmentation.min_crop, 1.0]
                top, left, tall, wide = RandomResizedCrop.get_params(shape, areas, [3 / 4, 4 / 3])
            shares = (left / width, top / height, (left + wide) / width, (top + tall) / height)
            boxes.append([index, *(share * squares.shape[2] for share in shares)])
    return roi_align(squares.float(), _beside(squares, torch.tensor(boxes)), size, sampling_ratio=1, aligned=True)


def cut_out(images: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Cutout (DeVries and Taylor, 2017). The square's centre lies anywhere, so it may stick out of the image."""
    if not side:
        return images
    rows, columns = (
        _beside(images, torch.arange(length) - torch.randint(length, (len(images), 1), generator=generator) + side // 2)
        for length in images.shape[2:]
    )
    square = ((rows >= 0) & (rows < side))[:, None, :, None] & ((columns >= 0) & (columns < side))[:, None, None, :]
    return images.masked_fill(square, 128)


def _beside(images: Tensor, draws: Tensor) -> Tensor:
    """Draws are made on the CPU, so that they are the same on any device."""
    return draws.to(images.device, non_blocking=True)
