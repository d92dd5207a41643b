"""One optimiser step, as the loop and the benchmark both take it."""

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..models import Supernet
from .losses import Traced, routed_loss
from .optimizers import create_optimizer, create_schedule
from .recipes import Recipe, temperature


class Stepper:
    """Moves `model` to the device, channels-last, and trains it in place over a schedule of `steps` steps."""

    def __init__(self, model: nn.Module, recipe: Recipe, steps: int, accelerator: Accelerator) -> None:
        self.model, self.recipe, self.steps, self.accelerator = model, recipe, steps, accelerator
        model.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = create_optimizer(model, recipe)
        self.schedule = create_schedule(optimizer, recipe, steps)
        self.traced, self.optimizer = accelerator.prepare(Traced(model), optimizer)

    def __call__(self, step: int, images: Tensor, labels: Tensor) -> Tensor:
        self.schedule.step_update(step)
        if isinstance(self.model, Supernet):
            self.model.set_temperature(temperature(step, self.steps))
        loss = routed_loss(self.traced(images), labels, self.recipe)
        self.accelerator.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
