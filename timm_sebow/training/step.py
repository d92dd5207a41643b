"""One optimiser step, as the loop and the benchmark both take it."""

from functools import partial

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn
from torchvision.transforms.v2 import MixUp

from ..forest import DeepForest
from ..models import Supernet
from .losses import Traced, routed_loss
from .optimizers import create_optimizer, create_schedule
from .recipes import Recipe, temperature


class Stepper:
    """Moves `model` to the device, channels-last, and trains it in place over a schedule of `steps` steps."""

    def __init__(
        self, model: nn.Module, recipe: Recipe, steps: int, accelerator: Accelerator, teacher: nn.Module | None = None
    ) -> None:
        self.teacher = None if teacher is None else teacher.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.model, self.recipe, self.steps, self.accelerator = model, recipe, steps, accelerator
        model.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if accelerator.device.type == "cpu" and accelerator.mixed_precision == "bf16":
            for layer in model.modules():
                if type(layer) is nn.Conv2d and layer.stride == (2, 2):
                    layer.register_forward_pre_hook(_avoid_single_pixel)
        optimizer = create_optimizer(model, recipe)
        self.schedule = create_schedule(optimizer, recipe, steps)
        self.traced, self.optimizer = accelerator.prepare(Traced(model), optimizer)

    def __call__(self, step: int, images: Tensor, labels: Tensor) -> Tensor:
        self.schedule.step_update(step)
        if isinstance(self.model, Supernet):
            self.model.set_temperature(temperature(step, self.steps))
        if self.recipe.mixup:
            images, labels = self._mixed(images, labels)
        trace = self.traced(images)
        if isinstance(self.model, DeepForest):
            loss = trace.loss(labels, self.recipe.label_smoothing)
            total = partial(self.accelerator.reduce, reduction="sum")
            self.model.update_leaves(trace, labels, self.recipe.label_smoothing, total)
        else:
            loss = routed_loss(trace, labels, self.recipe, self._taught(images))
        self.accelerator.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def _mixed(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return MixUp(alpha=self.recipe.mixup, num_classes=self.model.num_classes)(images, labels)

    @torch.no_grad()
    def _taught(self, images: Tensor) -> Tensor | None:
        with self.accelerator.autocast():
            return None if self.teacher is None else self.teacher(images)


def _avoid_single_pixel(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """oneDNN's bf16 weight gradient reads uninitialised memory when a strided convolution meets a 1×1 map.

    One more row and column of zeros leave the output as it is.
    """
    return F.pad(inputs[0], (0, 1, 0, 1)) if inputs[0].shape[2:] == (1, 1) else None
