"""One optimiser step. Every gradient step of the package is this one."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import DynamoBackend
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torchvision.transforms.v2 import MixUp

from ..errors import InputError
from .cpu_kernels import CpuKernels
from .losses import Total
from .optimizers import create_optimizer, create_schedule
from .recipe import Recipe
from .replay import Replayed
from .runtime import place, tuned_kernels
from .tasks import OwnLoss, task_for

# With fewer images than this in a process's pass, BatchNorm's statistics are too noisy to be its own.
SMALL_SHARE = 32
# All models share the tasks' `forward`, and each size of image is a graph. Past its limit, torch stops compiling.
MOST_GRAPHS = 256


class Stepper:
    """Moves `model` to the device, and trains it in place over a schedule of `steps` steps.

    It is called with this process's share of a step's images, which accumulation divides into parts.

    Args:
        alone: Whether this process trains it by itself, though there may be others.
        loss: In place of the task's own.
    """

    def __init__(
        self,
        model: Any,
        recipe: Recipe,
        steps: int,
        accelerator: Accelerator,
        teacher: Callable[[Tensor], Tensor] | None = None,
        alone: bool = False,
        loss: OwnLoss | None = None,
    ) -> None:
        self.model = place(model, accelerator.device)
        self.recipe = recipe
        self.steps = steps
        self.accelerator = _unused_copy(accelerator)
        self.teacher = teacher if recipe.distill else None
        self.mixup = MixUp(alpha=recipe.mixup, num_classes=model.num_classes) if recipe.mixup else None
        self.processes = 1 if alone else accelerator.num_processes
        self.parts = accelerator.gradient_accumulation_steps
        check_divisible(recipe.batch_size, self.processes * self.parts)

        share = recipe.batch_size // (self.processes * self.parts)
        is_synchronised = self.processes > 1 and share < SMALL_SHARE and accelerator.device.type == "cuda"
        self.task = task_for(with_sync_batch_norm(model) if is_synchronised else model)
        self.task.own_loss = loss
        self.optimizer = create_optimizer(model, recipe)
        self.schedule = create_schedule(self.optimizer, recipe, steps)
        # Accelerate's evaluation mode leaves out DDP, and nothing else.
        self.prepared = self.accelerator.prepare_model(self.task, evaluation_mode=alone)
        self.prepared_optimizer = self.accelerator.prepare(self.optimizer)

        self.is_compiled = accelerator.state.dynamo_plugin.backend != DynamoBackend.NO
        # In fp32 our kernels are only for speed, which is a compiler's job.
        needs_kernels = accelerator.mixed_precision == "bf16" or not self.is_compiled
        self.kernels = CpuKernels if accelerator.device.type == "cpu" and needs_kernels else nullcontext
        self.take: Callable[[Tensor, Tensor], Tensor] = self._step
        if accelerator.device.type == "cuda" and self.is_replayable():
            self.take = Replayed(self._step, self.optimizer)

    def is_replayable(self) -> bool:
        """Whether this is a kind of step that has run as a CUDA graph."""
        is_plain = self.task.is_replayable()
        is_simple = self.processes == self.parts == 1 and not self.teacher and not self.is_compiled
        return (
            is_plain and is_simple and self.recipe.optimizer != "adamw" and self.accelerator.mixed_precision == "bf16"
        )

    def __call__(self, step: int, images: Tensor, labels: Tensor) -> Tensor:
        self.schedule.step_update(step)
        self.task.begin_step(step, self.steps)
        if self.mixup:
            images, labels = self.mixup(images, labels)
        with torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS) if self.is_compiled else nullcontext():
            return self.take(images, labels)

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        accelerator = self.accelerator
        parts = list(zip(images.tensor_split(self.parts), labels.tensor_split(self.parts), strict=True))
        total = self._total(parts)
        losses = []
        for images, labels in parts:
            with torch.no_grad(), accelerator.autocast(), self.kernels():
                taught = self.teacher(images) if self.teacher else None
            with accelerator.accumulate(self.prepared), torch.enable_grad(), tuned_kernels():
                with self.kernels():
                    trace = self.prepared(images)
                loss = self.task.loss(trace, labels, self.recipe, taught, total)
                accelerator.backward(loss)
                self.prepared_optimizer.step()
                self.prepared_optimizer.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    @torch.no_grad()
    def _total(self, parts: list[tuple[Tensor, Tensor]]) -> Total:
        """The information term needs the whole batch's counts before any part's gradient, which takes one more pass."""
        over_processes = partial(self.accelerator.reduce, reduction="sum") if self.processes > 1 else torch.clone
        count = self.task.batch_counter(self.recipe)
        if len(parts) == 1 or count is None:
            return over_processes
        with self.kernels():
            counts = torch.stack([count(self.task(images), labels) for images, labels in parts])
        whole = over_processes(counts.sum(0))
        return lambda _: whole


def check_divisible(batch_size: int, parts: int) -> None:
    """BatchNorm cannot learn from one image."""
    if parts > 1 and batch_size < 2 * parts:
        raise InputError(
            f"A batch of {batch_size} images is too small for {parts} parts of two images or more: "
            "take fewer processes or --accumulation-steps, or for search and train a larger --batch-size."
        )


def _unused_copy(accelerator: Accelerator) -> Accelerator:
    """An `Accelerator` keeps all that it prepares, and `save_state` would write our models among the caller's."""
    unused = copy.copy(accelerator)
    unused.free_memory()
    unused.scaler = copy.deepcopy(accelerator.scaler)
    return unused


def with_sync_batch_norm(model: nn.Module) -> nn.Module:
    """A twin that holds the very same weights and statistics, so training it trains `model`, whose layers stay."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    return convert_sync_batchnorm(copy.deepcopy(model, shared))
