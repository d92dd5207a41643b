"""Layers that several kinds of model use."""

import torch.nn.functional as F
from timm.layers import register_notrace_module
from torch import Tensor, nn

POOLS = ("avg", "max", "avgmax", "")


@register_notrace_module
class PooledNorm(nn.BatchNorm1d):
    """BatchNorm for pooled features. One image has no statistics of its own, so it gets the running ones."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        learning = self.training and x.shape[0] > 1
        momentum = self.momentum
        count = self.num_batches_tracked
        if learning and count is not None:
            count.add_(1)
            momentum = 1 / float(count) if momentum is None else momentum
        share = 0.0 if momentum is None else momentum
        return F.batch_norm(x, self.running_mean, self.running_var, None, None, learning, share, self.eps)
