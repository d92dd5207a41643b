"""One optimiser step, as the loop and the benchmark both take it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from accelerate.utils import reduce
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torchvision.transforms.v2 import MixUp

from .cpu_bf16 import CpuBf16
from .cpu_fp32 import CpuFp32
from .optimizers import create_optimizer, create_schedule
from .recipes import Recipe
from .runtime import JobAccelerator, place, tuned_kernels
from .tasks import task_for

_CPU_KERNELS: dict[str | None, Callable[[], AbstractContextManager[object]]] = {"no": CpuFp32, "bf16": CpuBf16}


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
        self.kernels = _CPU_KERNELS.get(cpu_precision, nullcontext)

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
        with torch.enable_grad(), tuned_kernels():
            total = partial(reduce, reduction="sum")
            with self.accelerator.autocast(), self.kernels():
                trace = self.prepared(images)
            loss = self.task.loss(trace, labels, self.recipe, taught, total)
            self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()
