"""Ways around two faults of oneDNN's convolutions, for training in bf16 on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _convolved(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: object,
    dilation: object,
    groups: int,
) -> Tensor:
    layout: Any = (stride, padding, dilation, groups)
    is_depthwise = groups > 1 and weight.shape[1] == 1
    if is_depthwise and (weight.shape[2:], stride) != ((3, 3), (1, 1)):
        # Only that one shape has a fast gradient in bf16. The others take 4 to 15 times as long as in fp32.
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(x.float(), weight, bias, *layout).bfloat16()
    if stride == (2, 2) and x.shape[2:] == (1, 1):
        # The weight's gradient would read uninitialised memory. One more row and column of zeros change no output.
        x = F.pad(x, (0, 1, 0, 1))
    return F.conv2d(x, weight, bias, *layout)


class CpuBf16(TorchFunctionMode):
    """Within this context and autocast, convolutions get right gradients, and depthwise ones get them quickly."""

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        is_from_layer = function is F.conv2d and len(args) == 7
        if is_from_layer and torch.is_grad_enabled() and torch.is_autocast_enabled("cpu"):
            return _convolved(*args)
        return function(*args, **kwargs or {})
