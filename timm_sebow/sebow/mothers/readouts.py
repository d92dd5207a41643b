"""More channels on a copied leaf's output, so that the solver's mean over places keeps more than the mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_module
from torch import Tensor, fx, nn

from .base import Section


@register_notrace_module
class Grid(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, H, W] -> [B, side² × C, H, W]: a copy for each cell, which fades out towards the next cells' centres.

        The copies add up to `x`, so a step of Adam moves a solver's logits no further than it would without them.
        """
        cells = torch.eye(self.side * self.side, device=x.device).view(-1, 1, self.side, self.side)
        masks = F.interpolate(cells, [x.shape[2], x.shape[3]], mode="bilinear").to(x.dtype)
        return (x.unsqueeze(1) * masks).flatten(1, 2)


def with_grid(section: Section, side: int) -> Section:
    section.template.add_module("grid", Grid(side))
    return _ending(section, side**2, lambda x: fx.Proxy(x.node.graph.call_module("grid", (x.node,))))


def with_class_token(section: Section) -> Section:
    """Tokens [B, C, L, 1] -> [B, 2C, L, 1]: each has the first beside it, so that pooling keeps that one whole."""
    return _ending(section, 2, lambda x: torch.cat([x, x.narrow(2, 0, 1).expand_as(x)], 1))


def _ending(section: Any, times: int, last: Callable[[Any], Any]) -> Section:
    graph = section.template.graph
    output = graph.output_node()
    with graph.inserting_before(output):
        output.args = (last(fx.Proxy(output.args[0])).node,)
    section.template.recompile()
    return replace(section, channels=times * section.channels)
