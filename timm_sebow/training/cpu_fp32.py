"""Faster forms of two kinds of convolution, for training in fp32 on a CPU."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .winograd import Winograd


def _is_on_one_pixel(x: Tensor, weight: Tensor, _: Tensor | None = None, *layout: object) -> bool:
    return layout == ((1, 1), (0, 0), (1, 1), 1) and x.ndim == 4 and x.shape[2:] == weight.shape[2:] == (1, 1)


class CpuFp32(Winograd):
    """Winograd's method, and a matrix product for a convolution of pooled maps, as in squeeze-and-excitation."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.conv2d and not kwargs and _is_on_one_pixel(*args):
            x, weight, bias = args[:3]
            return F.linear(x.flatten(1), weight.flatten(1), bias)[:, :, None, None]
        return super().__torch_function__(function, types, args, kwargs)
