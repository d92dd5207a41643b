"""Which features a tree reads, and which of those each of its splits sees."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor


def random_columns(trees: int, columns: int, count: int, generator: Generator | None = None) -> Tensor:
    """[trees, count]: a different subset of the columns for each tree, in ascending order."""
    if count == columns:
        return torch.arange(columns).repeat(trees, 1)
    return torch.rand(trees, columns, generator=generator).topk(count).indices.sort().values


def random_mask(shape: Sequence[int], count: int, generator: Generator | None = None) -> Tensor:
    """Booleans of which `count` along the last axis are true."""
    if count == shape[-1]:
        return torch.ones(shape, dtype=torch.bool)
    chosen = torch.rand(shape, generator=generator).topk(count, sorted=False).indices
    return torch.zeros(shape, dtype=torch.bool).scatter_(-1, chosen, True)


def random_patches(trees: int, image_shape: Sequence[int], count: int, generator: Generator | None = None) -> Tensor:
    """[trees, about count]: for each tree, the columns of one patch of the image, in the image's proportions.

    `image_shape` is (height, width) or (height, width, channels), with the last axis varying fastest.
    """
    pixels = torch.arange(math.prod(image_shape)).view(*image_shape[:2], -1)
    share = math.sqrt(count / pixels.numel())
    height, width = (max(1, round(side * share)) for side in image_shape[:2])
    patches = pixels.unfold(0, height, 1).unfold(1, width, 1)
    top, left = (torch.randint(places, (trees,), generator=generator) for places in patches.shape[:2])
    return patches[top, left].flatten(1)


def shifted_columns(image_shape: Sequence[int]) -> Tensor:
    """[6, columns]: the columns that show the image as it is, twice, and moved by one pixel in each direction."""
    pixels = torch.arange(math.prod(image_shape)).view(*image_shape[:2], -1)
    height, width = image_shape[:2]
    views = [
        pixels[(torch.arange(height) + down).clamp(0, height - 1)][:, (torch.arange(width) + right).clamp(0, width - 1)]
        for down, right in ((0, 0), (0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))
    ]
    return torch.stack(views).flatten(1)
