"""3×3 convolutions by Winograd's F(4×4, 3×3), for training in fp32 on a CPU (Lavin and Gray, 2016).

A 4×4 tile of output takes 36 products for each pair of channels, where torch's kernels take 144.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 4
WINDOW = 6
# With fewer channels or tiles, the transforms take longer than the products that they save.
MIN_CHANNELS = 96
MIN_TILES = 64
# Tiles are taken this many at a time, so that their transforms stay in the cache.
CHUNK = 256


def _transforms() -> list[Tensor]:
    """Of a window [36, 36], a filter [36, 9] and a tile [36, 16]: Toom-Cook, at five points and at infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64, device="cpu")

    def values(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms).to(points)[-1:]])

    along_one_axis = (values(WINDOW).inverse().T.contiguous(), values(3), values(TILE))
    return [torch.kron(matrix, matrix).float() for matrix in along_one_axis]


_WINDOW, _FILTER, _TILE = _transforms()


def _tiles(x: Tensor) -> tuple[int, int]:
    return -(-x.shape[2] // TILE), -(-x.shape[3] // TILE)


def _chunks(x: Tensor) -> Iterator[slice]:
    rows, columns = _tiles(x)
    step = max(1, CHUNK // (rows * columns))
    return (slice(start, start + step) for start in range(0, len(x), step))


def _transformed(x: Tensor, transform: Tensor, side: int) -> Tensor:
    """Maps [B, C, H, W] -> [36, tiles, C], from the square of this side around each tile."""
    rows, columns = _tiles(x)
    border = (side - TILE) // 2
    padding = (0, 0, border, border + TILE * columns - x.shape[3], border, border + TILE * rows - x.shape[2])
    x = x.permute(0, 2, 3, 1)
    squares = (F.pad(x, padding) if any(padding) else x).unfold(1, side, TILE).unfold(2, side, TILE)
    return (transform @ squares.permute(4, 5, 0, 1, 2, 3).reshape(side**2, -1)).view(WINDOW**2, -1, x.shape[3])


def _convolved(x: Tensor, filters: Tensor, on_chunk: Callable[[slice, Tensor], None] | None = None) -> Tensor:
    """Maps [B, C, H, W] and filters [3, 3, C, K] -> [B, K, H, W]."""
    rows, columns = _tiles(x)
    count = filters.shape[3]
    filters = (_FILTER @ filters.reshape(9, -1)).view(WINDOW**2, -1, count)
    output = x.new_empty(len(x), rows * TILE, columns * TILE, count)
    tiles = output.view(-1, rows, TILE, columns, TILE, count)
    for chunk in _chunks(x):
        windows = _transformed(x[chunk], _WINDOW, WINDOW)
        if on_chunk:
            on_chunk(chunk, windows)
        products = _TILE.T @ (windows @ filters).flatten(1)
        tiles[chunk] = products.view(TILE, TILE, -1, rows, columns, count).permute(2, 3, 0, 4, 1, 5)
    return output[:, : x.shape[2], : x.shape[3]].contiguous().permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _convolved(x, weight.permute(2, 3, 1, 0)).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Both gradients come from one transform of the output's: each is a convolution with it, mirrored."""
        x, weight = context.saved_tensors
        sums = x.new_zeros(WINDOW**2, *weight.shape[:2])

        def add(chunk: slice, windows: Tensor) -> None:
            sums.baddbmm_(windows.transpose(1, 2), _transformed(x[chunk], _TILE, TILE))

        of_input = _convolved(gradient, weight.flip(2, 3).permute(2, 3, 0, 1), add)
        of_weight = (_FILTER.T @ sums.flatten(1)).flip(0).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return of_input, torch.empty_like(weight).copy_(of_weight)


def pays(x: Tensor, weight: Tensor) -> bool:
    """Whether this method is faster than torch's, for a convolution with a stride and a padding of 1."""
    if x.ndim != 4 or weight.shape[2:] != (3, 3) or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    rows, columns = _tiles(x)
    filled = x.shape[2] * x.shape[3] / (rows * columns * TILE**2)
    return min(weight.shape[:2]) >= MIN_CHANNELS and len(x) * rows * columns >= MIN_TILES and filled > 0.7
