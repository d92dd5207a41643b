"""A mother in two parts: a frozen stem, whose maps are kept on disk, and the tail that learns from them."""

from typing import IO

import torch
from torch import Tensor, nn

from ..core.cutting import END, Anatomy, from_map
from .backbones import Backbone, Look
from .policy import POLICY


class Tail(nn.Module):
    """The `stem`'s maps -> logits. It shares its layers with the backbone, so training it tunes that in place.

    A mother that cannot be cut there has no stem, and its tail takes the images.
    """

    def __init__(self, look: Look, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.num_classes = classes
        self.backbone = backbone
        self.head = nn.Linear(backbone.widths[0], classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.stem: nn.Module = nn.Identity()
        self.body: nn.Module | None = None
        anatomy = _anatomy(look)
        pixels = (look.size // POLICY.stem_reduction) ** 2
        cuts = [name for name, joint in anatomy.joints.items() if joint.pixels >= pixels] if anatomy else []
        if anatomy and cuts and END not in cuts:
            self.stem, self.body = anatomy.cut(backbone.mother, [cuts[-1], END])
            self.layout = anatomy.joints[END].layout
        for layer in backbone.modules():
            if _is_slow_to_train(layer):
                layer.requires_grad_(False)

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, maps: Tensor) -> Tensor:
        if self.body is None:
            return self.head(self.backbone.pool(self.backbone.mother.forward_features(maps)))
        return self.head(self.backbone.pool(from_map(self.body(maps), self.layout)))


def _is_slow_to_train(layer: nn.Module) -> bool:
    """Depthwise filters wider than 3×3 hold few weights, and on a CPU their gradient takes an eighth of a step."""
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1 and max(layer.kernel_size) > 3


def _anatomy(look: Look) -> Anatomy | None:
    with torch.device("meta"):
        mother = Backbone(look, [look.size]).mother
    try:
        return Anatomy(mother, (3, look.size, look.size))
    except Exception:  # Tracing fails in as many ways as there are mothers.
        return None


class MapFile:
    """Maps of one shape [C, H, W], by number, in half precision. They are read as needed, so memory stays flat."""

    def __init__(self, file: IO[bytes], shape: torch.Size) -> None:
        self.file = file
        self.shape = shape
        self.layout = torch.channels_last

    def append(self, maps: Tensor) -> None:
        self.layout = torch.contiguous_format if maps.is_contiguous() else torch.channels_last
        largest = torch.finfo(torch.float16).max
        self.file.write(maps.float().clamp(-largest, largest).half().permute(0, 2, 3, 1).cpu().numpy().tobytes())

    def read(self, numbers: Tensor) -> Tensor:
        """[B, C, H, W], in the layout that they came in, as MPS must not train on channels-last maps."""
        channels, height, width = self.shape
        size = 2 * self.shape.numel()
        content = bytearray()
        for number in numbers.tolist():
            self.file.seek(number * size)
            content += self.file.read(size)
        maps = torch.frombuffer(content, dtype=torch.float16).view(-1, height, width, channels)
        return maps.permute(0, 3, 1, 2).to(torch.float32, memory_format=self.layout)
