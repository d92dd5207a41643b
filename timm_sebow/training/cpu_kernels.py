"""Convolutions for training on a CPU: faster forms in fp32, and ways around two faults of oneDNN's in bf16."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import winograd


class CpuKernels(TorchFunctionMode):
    """Within this context, each convolution layer takes the form that suits it. The results are torch's."""

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        is_from_layer = function is F.conv2d and len(args) == 7
        if not is_from_layer:
            return function(*args, **kwargs or {})
        is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        return _in_bf16(*args) if is_bf16 else _in_fp32(*args)


def _in_fp32(x: Tensor, weight: Tensor, bias: Tensor | None, *layout: Any) -> Tensor:
    """`layout` is the stride, the padding, the dilation and the groups."""
    if layout == ((1, 1), (0, 0), (1, 1), 1) and x.shape[2:] == weight.shape[2:] == (1, 1):
        # Of pooled maps, as in squeeze-and-excitation, a convolution is only a matrix product.
        return F.linear(x.flatten(1), weight.flatten(1), bias)[:, :, None, None]
    if layout == ((1, 1), (1, 1), (1, 1), 1) and winograd.pays(x, weight):
        output = winograd.Convolution.apply(x, weight)
        return output if bias is None else output + bias[:, None, None]
    return F.conv2d(x, weight, bias, *layout)


def _in_bf16(x: Tensor, weight: Tensor, bias: Tensor | None, *layout: Any) -> Tensor:
    stride, _, _, groups = layout
    is_depthwise = groups > 1 and weight.shape[1] == 1
    if is_depthwise and torch.is_grad_enabled() and (weight.shape[2:], stride) != ((3, 3), (1, 1)):
        # Only that one shape has a fast gradient in bf16. The others take 4 to 15 times as long as in fp32.
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(x.float(), weight, bias, *layout).bfloat16()
    if stride == (2, 2) and x.shape[2:] == (1, 1) and torch.is_grad_enabled():
        # The weight's gradient would read uninitialised memory. One more row and column of zeros change no output.
        x = F.pad(x, (0, 1, 0, 1))
    return F.conv2d(x, weight, bias, *layout)
