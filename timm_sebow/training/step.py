"""One optimiser step, as the loop and the benchmark both take it."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from accelerate.utils import reduce
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torchvision.transforms.v2 import MixUp

from .optimizers import create_optimizer, create_schedule
from .recipes import Recipe
from .runtime import JobAccelerator, place, tuned_kernels
from .tasks import task_for
from .winograd import Winograd


class Stepper:
    """Moves `model` to the device, and trains it in place over a schedule of `steps` steps.

    Args:
        alone: Whether this process trains it by itself, though there may be others.
    """

    def __init__(
        self,
        model: Any,
        recipe: Recipe,
        steps: int,
        accelerator: JobAccelerator,
        teacher: Callable[[Tensor], Tensor] | None = None,
        alone: bool = False,
    ) -> None:
        self.model = model
        self.recipe = recipe
        self.steps = steps
        self.accelerator = accelerator
        self.teacher = teacher if recipe.distill else None
        self.task = task_for(place(model, accelerator.device))
        self.mixup = MixUp(alpha=recipe.mixup, num_classes=model.num_classes) if recipe.mixup else None

        cpu_precision = accelerator.mixed_precision if accelerator.device.type == "cpu" else None
        self.kernels = Winograd if cpu_precision == "no" else nullcontext
        self.strided = []
        if cpu_precision == "bf16":
            self.strided = [layer for layer in model.modules() if type(layer) is nn.Conv2d and layer.stride == (2, 2)]

        self.optimizer = create_optimizer(model, recipe)
        self.schedule = create_schedule(self.optimizer, recipe, steps)
        self.scaler = torch.GradScaler(accelerator.device.type, enabled=accelerator.mixed_precision == "fp16")
        self.prepared: nn.Module = self.task
        if accelerator.num_processes > 1 and not alone:
            self.prepared = DistributedDataParallel(self.task)

    def __call__(self, step: int, images: Tensor, labels: Tensor) -> Tensor:
        self.schedule.step_update(step)
        self.task.begin_step(step, self.steps)
        if self.mixup:
            images, labels = self.mixup(images, labels)
        with torch.no_grad(), self.accelerator.autocast(), self.kernels():
            taught = self.teacher(images) if self.teacher else None
        with torch.enable_grad(), tuned_kernels(), ExitStack() as hooks:
            for layer in self.strided:
                hooks.enter_context(layer.register_forward_pre_hook(_avoid_single_pixel))
            total = partial(reduce, reduction="sum")
            with self.accelerator.autocast(), self.kernels():
                trace = self.prepared(images)
            loss = self.task.loss(trace, labels, self.recipe, taught, total)
            self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()


def _avoid_single_pixel(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """oneDNN's bf16 weight gradient reads uninitialised memory when a strided convolution meets a 1×1 map.

    One more row and column of zeros leave the output as it is.
    """
    return F.pad(inputs[0], (0, 1, 0, 1)) if inputs[0].shape[2:] == (1, 1) else None
