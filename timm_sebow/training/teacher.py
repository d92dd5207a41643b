"""A model whose answers another learns."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..core.resizing import adapted, conversion
from ..input_config import InputConfig


class Teacher(nn.Module):
    """Takes the student's input, and gives logits in the student's order of classes.

    Args:
        own, student: The two models' data configs.
        order: For each of the student's classes, the model's output.
    """

    def __init__(self, model: nn.Module, own: InputConfig, student: InputConfig, order: Sequence[int]) -> None:
        super().__init__()
        self.model = model.float().eval()
        self.size = list(own["input_size"][1:])
        scale, shift = conversion((student["mean"], student["std"]), (own["mean"], own["std"]))
        # As lists, these would be copied to a GPU in every step, and the host would wait for that.
        self.order = nn.Buffer(torch.tensor(order))
        self.scale = nn.Buffer(torch.tensor(scale or [1.0]).view(-1, 1, 1))
        self.shift = nn.Buffer(torch.tensor(shift or [0.0]).view(-1, 1, 1))

    def shown(self, images: Tensor) -> Tensor:
        return adapted(images, self.size, [], []) * self.scale + self.shift

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.shown(images))[:, self.order]
