"""Which places of a look's maps made its features differ from the usual image's, and so spoke for a score."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.v2.functional import gaussian_blur

from ..core.readings import STATISTICS, layout, texture
from .backbones import Backbone

SIDE = 56
# In those cells. A unit of an inner map sees far more of the image than its own place.
BLUR = 2.5
BLUR_SPAN = 15


@dataclass(frozen=True)
class Sight:
    """What one look saw of one image.

    Args:
        maps: The backbone's.
        view: The features [1, width] that it read off them.
        centre: Those of the usual training image [width].
    """

    backbone: Backbone
    maps: list[Tensor]
    view: Tensor
    centre: Tensor

    @classmethod
    def of(cls, backbone: Backbone, image: Tensor, centre: Tensor) -> "Sight":
        with torch.no_grad():
            maps = backbone.maps(image)
        return cls(backbone, maps, backbone.read([level.requires_grad_().clone() for level in maps]), centre)

    def heat(self, score: Tensor) -> Tensor:
        """[SIDE, SIDE], for a score that is made of `view`. Its sum over the looks is the score's heat map."""
        backbone = self.backbone
        last = self.maps[-1]
        weights, gradient = torch.autograd.grad(score, [self.view, last], retain_graph=True, materialize_grads=True)
        grids = [_by_place((last * gradient)[0], backbone.mother)] if backbone.head else []

        inner = self.maps[: len(backbone.depths)]
        parts = list(zip(weights[0].split(backbone.widths), self.centre.split(backbone.widths), strict=True))
        inner_parts = parts[1:] if backbone.head else parts
        for maps, (own_weights, centre) in zip(inner, inner_parts, strict=False):
            grids.append(texture_heat(maps.float(), own_weights.float(), centre))
        if backbone.grid:
            widths = [maps.shape[1] * backbone.grid**2 for maps in inner]
            layout_weights, centres = (values.split(widths) for values in inner_parts[len(inner)])
            for maps, own_weights, centre in zip(inner, layout_weights, centres, strict=True):
                grids.append(layout_heat(maps, backbone.grid, own_weights, centre))

        densities = [(grid.detach().float().cpu() * grid.numel())[None, None] for grid in grids]
        total = torch.cat([F.interpolate(density, SIDE, mode="bilinear") for density in densities]).sum(0)
        return gaussian_blur(total, 2 * [BLUR_SPAN], 2 * [BLUR])[0]


def texture_heat(maps: Tensor, weights: Tensor, centre: Tensor) -> Tensor:
    """Maps [1, C, H, W] -> each place's part [H, W] of `weights @ (texture(maps) - centre)`."""
    places = maps[0].flatten(1)
    deviations = places - places.mean(1, keepdim=True)
    of_means, of_spreads, of_maxima = (weights * (texture(maps)[0] - centre)).chunk(STATISTICS)
    heat = (of_means.sum() + weights[: len(places)] @ deviations) / places.shape[1]
    heat = heat + of_spreads @ F.normalize(deviations.square(), p=1)
    return heat.index_add(0, places.argmax(1), of_maxima).view(maps.shape[2:])


def layout_heat(maps: Tensor, grid: int, weights: Tensor, centre: Tensor) -> Tensor:
    """Maps [1, C, H, W] -> each place's part [H, W] of `weights @ (layout(maps, grid) - centre)`."""
    maps = maps.detach().requires_grad_()
    cells = layout(maps, grid)[0]
    (slopes,) = torch.autograd.grad(cells, maps, weights, retain_graph=True)
    (usual,) = torch.autograd.grad(cells, maps, weights * centre)
    return (maps * slopes - usual).sum((0, 1))


def _by_place(values: Tensor, mother: nn.Module) -> Tensor:
    """One image's last map, in its mother's layout, summed over its channels [H, W]."""
    if values.ndim == 2:  # Any class tokens, and then the patches, row by row.
        side = math.isqrt(len(values) - getattr(mother, "num_prefix_tokens", 0))
        return values.sum(1)[-(side**2) :].view(side, side)
    return values.sum(2 if getattr(mother, "output_fmt", "NCHW") == "NHWC" else 0)
