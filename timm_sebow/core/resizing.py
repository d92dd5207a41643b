"""One model's input as another's, which may differ in size and normalisation."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function
from torch import Tensor

from ..machine import beside


@register_notrace_function
def adapted(x: Tensor, size: list[int], scale: list[float], shift: list[float]) -> Tensor:
    """One model's input as another's: at this size, and scaled and shifted by channel, unless those are empty."""
    if x.shape[2] != size[0] or x.shape[3] != size[1]:
        x = F.interpolate(x.float().contiguous(), size, mode="bicubic", antialias=True).to(x.dtype)
    if len(scale) > 0:
        both = beside(torch.tensor([scale, shift], dtype=x.dtype, device="cpu"), x)[:, :, None, None]
        x = x * both[0] + both[1]
    # Convolutions follow their input's layout, and are much faster in this one.
    return x if x.is_mps else x.contiguous(memory_format=torch.channels_last)


def conversion(
    source: Sequence[Sequence[float]], target: Sequence[Sequence[float]], channels: int = 3
) -> tuple[list[float], list[float]]:
    """`adapted`'s scale and shift, from one (mean, std) to another."""
    if tuple(map(tuple, source)) == tuple(map(tuple, target)):
        return [], []
    (mean, std), (new_mean, new_std) = (torch.tensor(pair, device="cpu").double() for pair in (source, target))
    scale = std / new_std
    shift = (mean - new_mean) / new_std
    return (
        (scale.tolist(), shift.tolist()) if len(scale) == channels else ([scale.mean().item()], [shift.mean().item()])
    )
