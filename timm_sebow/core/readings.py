"""What a look reads off a mother's inner maps: their texture, and where things are."""

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function
from torch import Tensor

STATISTICS = 3
MOST_GRID = 4
# The most numbers that the grids of a look's maps may have together.
MOST_LAYOUT = 2560


def texture(maps: Tensor) -> Tensor:
    """[B, C, H, W] -> each channel's mean, standard deviation and maximum [B, 3C]. The last keeps small defects."""
    places = maps.flatten(2).float()
    mean = places.mean(2, keepdim=True)
    spread = ((places - mean).square().mean(2) + 1e-12).sqrt()
    return torch.cat([mean.flatten(1), spread, places.amax(2)], 1).to(maps.dtype)


@register_notrace_function
def layout(maps: Tensor, grid: int) -> Tensor:
    """[B, C, H, W] -> each channel's mean in each cell of a grid [B, C × grid²]. Cells overlap if they must."""
    stride = [int(side) // grid for side in maps.shape[2:]]
    kernel = [int(side) - (grid - 1) * step for side, step in zip(maps.shape[2:], stride, strict=True)]
    return F.avg_pool2d(maps, kernel, stride).flatten(1)


def usual_depths(reductions: list[int]) -> tuple[int, ...]:
    """Of a mother's levels: the two stages before the last, or without stages, half and three quarters of the way."""
    last_of_stage = {reduction: level for level, reduction in enumerate(reductions)}
    if len(last_of_stage) > 1:
        return tuple(last_of_stage.values())[-3:-1]
    return tuple(sorted({len(reductions) // 2 - 1, 3 * len(reductions) // 4 - 1} - {-1}))


def usual_grid(channels: int, side: int) -> int:
    """The finest that maps of this many channels in all, and this smallest side, allow. 0 is none."""
    grid = min(MOST_GRID, side, int((MOST_LAYOUT / channels) ** 0.5))
    return grid if grid > 1 else 0
