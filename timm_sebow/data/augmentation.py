"""The one policy, for data of any size: photos get warps or crops, and small images shifts. It runs on the device."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms import RandomResizedCrop

from ..machine import beside

# Past this, a warp would stretch one part of an image to several times the scale of another.
MOST_WARP = 0.65


@dataclass(frozen=True)
class Augmentation:
    """
    Args:
        flip: Whether to mirror half of the images.
        shift: For small images: the largest shift, in pixels.
        min_crop: For photos: the smallest random crop, as a share of the area. The smaller, the stronger a warp too.
        alternate: Mirror each image in every other epoch, and fill shifts by reflection. Otherwise mirror at random
            and fill with black, as is usual on CIFAR.
        cutout: The side of a square that is painted grey in each image, in pixels.
        turns: Whether to give each image from none to three quarter turns.
    """

    flip: bool
    shift: int
    min_crop: float
    alternate: bool
    cutout: int = 0
    turns: bool = False


class Request(NamedTuple):
    """A batch is a function of its request alone, which is what makes resuming exact."""

    rows: Tensor
    augmentation: Augmentation | None = None
    epoch: int = 0
    seed: int = 0


def augment(images: Tensor, request: Request, shifted: bool) -> Tensor:
    """Pixels [B, C, H, W] -> the same, mirrored, turned, perhaps `shifted`, and cut out."""
    augmentation = request.augmentation
    if not augmentation:
        return images
    count, _, height, width = images.shape
    generator = torch.Generator().manual_seed(request.seed)
    if augmentation.flip:
        # In short runs, random flips waste epochs by showing an image the same way twice (Jordan 2024, airbench).
        if augmentation.alternate:
            coins = (request.rows + request.epoch) % 2
        else:
            coins = torch.randint(2, (count,), generator=generator)
        images = _either(coins, images.flip(3), images)
    if augmentation.turns:
        for quarters in (1, 2):
            images = _either(torch.randint(2, (count,), generator=generator), images.rot90(quarters, (2, 3)), images)
    if shifted:
        pad = augmentation.shift
        padded = F.pad(images, (pad,) * 4, mode="reflect" if augmentation.alternate else "constant")
        top, left = beside(torch.randint(2 * pad + 1, (2, count), generator=generator), images)
        images = padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(count, device=top.device), :, top, left]
    return cut_out(images, augmentation.cutout, generator)


def warp(squares: Tensor, request: Request, size: list[int]) -> Tensor:
    """Whole photos, squeezed into squares [B, C, S, S] -> the whole of each, at `size`.

    Like a random crop, a warp moves and magnifies what is in the picture. But it squeezes the rest where a crop would
    cut it off, so that a small thing at an edge, which may be all that shows the class, stays in sight.
    """
    if not request.augmentation:
        return F.interpolate(squares.float(), size, mode="bilinear", antialias=True)
    strength = min(MOST_WARP, 1 - request.augmentation.min_crop)
    generator = torch.Generator().manual_seed(request.seed + 1)  # Other draws than those of `augment`.
    rows, columns = (beside(_warped_axis(len(squares), side, strength, generator), squares) for side in size)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), 3)
    last_centre = 1 - 1 / squares.shape[2]
    return F.grid_sample(squares.float(), grid.clamp(-last_centre, last_centre), align_corners=False)


def _warped_axis(count: int, side: int, strength: float, generator: torch.Generator) -> Tensor:
    """[count, side]: where from -1 to 1 each pixel is read. The ends stay, and the slope is within 1 ± `strength`."""
    places = (torch.arange(side) + 0.5) / side
    frequencies = torch.pi * torch.tensor([[1.0], [2.0]])  # The first wave moves the middle, and the second scales it.
    slopes = 2 * torch.rand(count, 2, generator=generator) - 1
    slopes = strength * slopes / slopes.abs().sum(1, keepdim=True).clamp(min=1)
    return 2 * (places + slopes @ ((frequencies * places).sin() / frequencies)) - 1


def crop(squares: Tensor, aspects: Tensor, request: Request, size: list[int], crop_pct: float) -> Tensor:
    """Whole photos, squeezed into squares [B, C, S, S] from these widths over heights [B] -> a crop of each.

    The crop is random, or without augmentation the centre.
    """
    boxes = []
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(request.seed)
        for index, aspect in enumerate(aspects.clamp(1 / 100, 100).tolist()):
            height = 1000
            width = round(height * aspect)
            side = crop_pct * min(height, width)
            box = ((height - side) / 2, (width - side) / 2, side, side)
            if request.augmentation:
                shape = torch.empty(0, height, width)
                areas = [request.augmentation.min_crop, 1.0]
                box = RandomResizedCrop.get_params(shape, areas, [3 / 4, 4 / 3])
            top, left, tall, wide = box
            shares = (left / width, top / height, (left + wide) / width, (top + tall) / height)
            boxes.append([index, *(share * squares.shape[2] for share in shares)])
    return roi_align(squares.float(), beside(torch.tensor(boxes), squares), size, sampling_ratio=1, aligned=True)


def cut_out(images: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Cutout (DeVries and Taylor, 2017). The square's centre lies anywhere, so it may stick out of the image."""
    if not side:
        return images
    rows, columns = (
        beside(torch.arange(length) - torch.randint(length, (len(images), 1), generator=generator) + side // 2, images)
        for length in images.shape[2:]
    )
    square = ((rows >= 0) & (rows < side))[:, None, :, None] & ((columns >= 0) & (columns < side))[:, None, None, :]
    return images.masked_fill(square, 128)


def _either(coins: Tensor, changed: Tensor, images: Tensor) -> Tensor:
    """The `changed` image where its coin [B] is 1."""
    return torch.where(beside(coins, images)[:, None, None, None] == 1, changed, images)
