"""VGG: each stage is some 3×3 convolutions and a max-pooling."""

from collections.abc import Sequence

from torch import nn

from ...errors import InputError
from .base import Mother, Stage


class VGGMother(Mother):
    def __init__(self, model: nn.Module) -> None:
        self.ends = []
        self.depths = []
        depth = 0
        for name, layer in model.get_submodule("features").named_children():
            depth += isinstance(layer, nn.Conv2d)
            if isinstance(layer, nn.MaxPool2d):
                self.ends.append(f"features.{name}")
                self.depths.append(depth)
                depth = 0

    def narrow(self, widths: Sequence[int], in_chans: int, *, small_stem: bool, drop_path_rate: float) -> list[Stage]:
        """Learners always have BatchNorm (the paper's Table 1). VGG's own stem suits small images as it is."""
        if drop_path_rate:
            raise InputError("A VGG has no residual blocks to drop, so it takes no drop_path_rate.")
        stages = []
        for depth, width in zip(self.depths, widths, strict=False):
            layers: list[nn.Module] = []
            for _ in range(depth):
                conv = nn.Conv2d(in_chans, width, 3, padding=1, bias=False)
                layers += [conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
                in_chans = width
            # ReLU commutes with max-pooling, so it can follow it and see a quarter of the pixels.
            # Rounding up keeps the last row of an odd-sized map, and lets the smallest images through.
            layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
            stages.append(Stage(layers, width, 2))
        return stages
