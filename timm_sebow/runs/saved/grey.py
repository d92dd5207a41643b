"""A model of grey images as one of RGB images, which is what the other looks of its tree take."""

from statistics import fmean
from typing import Any

import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

from ...core.build import stem_names
from ...errors import InputError
from ...input_config import InputConfig

# Of red, green and blue in Pillow's grey (ITU-R 601).
LUMA = (0.299, 0.587, 0.114)


def has_grey_weights(state: dict[str, Tensor], cfg: PretrainedCfg) -> bool:
    weights = [state.get(f"{name}.weight") for name in stem_names(cfg.first_conv)]
    return any(weight is not None and weight.shape[1:2] == (1,) for weight in weights)


@torch.no_grad()
def widen_if_grey(model: Any, config: InputConfig, title: str) -> InputConfig:
    """In place: its first convolution also turns the image grey. Returns the config of its new input."""
    names = stem_names(model.pretrained_cfg.get("first_conv"))
    layers = [layer for name, layer in model.named_modules() if name in names]
    if not layers or any(getattr(layer, "in_channels", None) != 1 for layer in layers):
        return config
    _, height, width = config["input_size"]
    luma = torch.tensor(LUMA).view(1, 3, 1, 1)
    image = torch.randn(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    for layer in layers:
        expected = layer((luma * image).sum(1, keepdim=True))
        layer.weight = nn.Parameter(layer.weight * luma)
        layer.in_channels = 3
        if not torch.allclose(layer(image), expected, 1e-3, 1e-3):
            raise InputError(f"{title} takes grey images, and its first layer cannot be made to take RGB ones.")
    # timm's loader averages the three numbers of an architecture's defaults for a model of one channel.
    mean, std = (3 * (fmean(values),) for values in (config["mean"], config["std"]))
    return config | {"input_size": [3, height, width], "mean": mean, "std": std}
