"""Heat maps: which places of an image spoke for a choice."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

SIDE = 192
# A map with fewer places a side than this is too coarse to show where anything is.
MIN_MAP = 5
PLACES = 7


def layer_heat(weight: Tensor, maps: Tensor, choice: int) -> Tensor:
    """The same for any linear layer on pooled maps, such as a solver."""
    heat = (maps[0].permute(1, 2, 0) @ (weight[choice] - weight.mean(0))).detach().float().cpu()
    side = math.isqrt(len(heat))
    # Tokens come as one column: any class tokens, and then the patches, row by row.
    return heat[-(side**2) :].view(side, side) if heat.shape[1] == 1 else heat


def hiding_heat(logits: Callable[[Tensor], Tensor], x: Tensor, choice: int) -> Tensor:
    """How much a choice's lead falls when a patch of the image [1, C, H, W] is hidden, for a grid of patches."""
    rows, columns = (_spans(side) for side in x.shape[2:])
    hidden = (rows[:, None, :, None] & columns[None, :, None, :]).flatten(0, 1).to(x.device)
    scores = logits(torch.cat([x, x.masked_fill(hidden[:, None], 0)])).float().cpu()
    leads = scores[:, choice] - scores.mean(1)
    return (leads[0] - leads[1:]).view(PLACES, PLACES)


def _spans(side: int) -> Tensor:
    """The pixels that each patch covers along one side [PLACES, side]. Neighbours overlap by half."""
    cells = torch.arange(side) * (PLACES + 1) // side
    first = torch.arange(PLACES)[:, None]
    return (cells == first) | (cells == first + 1)


def overlay(picture: Image.Image, heat: Tensor) -> Image.Image:
    """The picture in grey, turning red and then yellow where the heat is above zero."""
    grey = ImageOps.contain(picture.convert("L"), (max(SIDE, *picture.size),) * 2)
    heat = F.interpolate(heat[None, None], grey.size[::-1], mode="bilinear")[0, 0].clamp(min=0)
    level = Image.fromarray(np.uint8(255 * (heat / heat.max().clamp(min=1e-12)).numpy()))
    colours = ImageOps.colorize(level, black="#000000", mid="#d6301c", white="#ffe14d")
    return Image.blend(grey.convert("RGB"), colours, 0.55)
