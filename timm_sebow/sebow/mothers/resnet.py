"""ResNet and the variants that share its class: ResNet-D, ResNeXt, SE-ResNet and so on."""

from collections.abc import Sequence

import timm
from torch import nn

from ...errors import InputError, as_input_error
from .base import Mother, Stage

# Below this a ResNeXt's groups, or the first layer of a tiered stem, would have no channels.
MIN_WIDTH = 8
MIN_GROUPED_WIDTH = 16


class ResNetMother(Mother):
    """Its stages are the stem and its four layers. A width is timm's `planes`: a bottleneck puts out four times it."""

    def __init__(self, name: str, model: nn.Module) -> None:
        self.name = name
        self.ends = ["maxpool", "layer1", "layer2", "layer3", "layer4"]
        self.deep_stem = isinstance(model.conv1, nn.Sequential)
        grouped = any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in model.modules())
        self.min_width = MIN_GROUPED_WIDTH if grouped else MIN_WIDTH

    def default_cuts(self, sections: int) -> list[str]:
        """The stem is a section of its own only when all five are asked for: alone, it has little to route on."""
        return list(self.ends) if sections == len(self.ends) else self.ends[1 : sections + 1]

    def narrow(self, widths: Sequence[int], in_chans: int, *, small_stem: bool, drop_path_rate: float) -> list[Stage]:
        if min(widths) < self.min_width:
            raise InputError(f"The width must be {self.min_width} or more for {self.name!r}, not {min(widths)}.")
        planes = [*widths[1:], *[self.min_width] * (len(self.ends) - len(widths))]
        # timm narrows only deep stems, so ask for one and put its plain convolution back in its place.
        stem_type = {} if self.deep_stem else {"stem_type": "deep"}
        narrowed = {"channels": tuple(planes), "stem_width": widths[0] // 2, "drop_path_rate": drop_path_rate}
        # GroupNorm, for one, takes only multiples of its groups.
        with as_input_error(f"{self.name!r} cannot be narrowed to this width", ValueError):
            model = timm.create_model(self.name, in_chans=in_chans, num_classes=0, **narrowed, **stem_type)
        channels = [level["num_chs"] for level in model.feature_info]

        if small_stem:
            stem = Stage([nn.Conv2d(in_chans, channels[0], 3, 1, 1, bias=False), model.bn1, model.act1], channels[0], 1)
        else:
            conv = model.conv1 if self.deep_stem else nn.Conv2d(in_chans, channels[0], 7, 2, 3, bias=False)
            stem = Stage([conv, model.bn1, model.act1, model.maxpool], channels[0], 4)
        return [stem] + [
            Stage(list(model.get_submodule(self.ends[index])), channels[index], 1 if index == 1 else 2)
            for index in range(1, len(widths))
        ]
