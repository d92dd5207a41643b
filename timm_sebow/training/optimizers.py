"""A recipe's optimiser and schedule."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from timm.optim import Muon, create_optimizer_v2
from timm.optim.muon import _COEFFICIENTS, resolve_ns_coefficients, zeropower_via_newtonschulz
from timm.scheduler import CosineLRScheduler, MultiStepLRScheduler, PolyLRScheduler
from timm.scheduler.scheduler import Scheduler
from torch import nn

from ..machine import cpu_has_bf16
from .recipe import Recipe
from .tasks import task_for

NEGLIGIBLE_MOMENTUM = 1e-15


class BatchedMuon(Muon):
    """timm's Muon, but filter banks of one shape, as a supernet has many, are orthogonalised together."""

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Steps the filters itself, and leaves timm the rest."""
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group.get("use_muon") and weights:
                self._step_filters(weights, group)
        return super().step(closure)

    def _step_filters(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(use_muon=True, momentum_buffer=torch.zeros_like(weight))
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
        # Emulated, bf16 would outlast the rest of the step.
        dtype = torch.float32 if weights[0].is_cpu and not cpu_has_bf16() else torch.bfloat16
        if dtype == torch.float32:
            # A dead filter's momentum decays into denormals and stays there, which such CPUs are very slow on.
            for momentum in momenta:
                momentum.masked_fill_(momentum.abs() < NEGLIGIBLE_MOMENTUM, 0)
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        torch._foreach_lerp_(gradients, momenta, group["momentum"])
        if group["weight_decay"]:
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])

        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        coefficients = resolve_ns_coefficients(group["ns_coefficients"], _COEFFICIENTS)
        for alike in by_shape.values():
            # Channels-last filters lie in this order already, and the order of a matrix's columns does not matter.
            stacked = torch.stack([weight.grad.permute(0, 2, 3, 1) for weight in alike])
            updates = zeropower_via_newtonschulz(
                stacked.flatten(2), group["ns_steps"], coefficients, group["eps"], group["safety_factor"], dtype
            )
            updates = (updates.float() * group["lr"]).reshape_as(stacked).permute(0, 1, 4, 2, 3)
            torch._foreach_sub_(alike, list(updates))
        for weight in weights:
            weight.grad = None


class StepSchedule(MultiStepLRScheduler):
    """The paper's drops, at epoch 30 of 100 and every 20 after, and then the recipe's cooldown."""

    def __init__(self, optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> None:
        # timm counts its milestones from one.
        milestones = [max(1, steps * percent // 100) + 1 for percent in (30, 50, 70, 90)]
        super().__init__(optimizer, milestones, decay_rate=recipe.lr_drop, t_in_epochs=False)
        self.steps = steps
        self.cooldown_steps = max(1, round(recipe.cooldown * steps))

    def _get_lr(self, t: int) -> list[float]:
        share_left = min(1, (self.steps - t) / self.cooldown_steps)
        return [rate * share_left for rate in super()._get_lr(t)]


def create_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.optimizer == "sgd":
        # The paper exempts nothing from weight decay, so give timm the parameters and not the model.
        return create_optimizer_v2(list(model.parameters()), "nesterov", recipe.lr, recipe.weight_decay, momentum=0.9)

    if recipe.optimizer == "adamw":
        return _adamw(model, recipe)
    return _muon(model, recipe)


def _adamw(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    new = set(task_for(model).new_weights())
    groups = [
        {"params": [weight for weight in model.parameters() if weight not in new], "lr": recipe.lr},
        {"params": [weight for weight in model.parameters() if weight in new], "lr": recipe.head_scale * recipe.lr},
    ]
    return create_optimizer_v2(groups, "adamw", recipe.lr, recipe.weight_decay, fused=True)


def _muon(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    filters: list[torch.Tensor] = [weight for weight in model.parameters() if _is_filter_bank(weight)]
    others = _by_adamw_scale(model, recipe)
    optimizer = BatchedMuon(
        [{"params": filters, "use_muon": True}]
        + [{"params": weights, "use_fallback": True, "lr": recipe.lr * scale} for scale, weights in others.items()],
        lr=recipe.lr,
        weight_decay=recipe.weight_decay,
        momentum=0.6,
        nesterov=True,
        ns_steps=3,
        adjust_lr_fn=None,
    )

    @torch.no_grad()
    def rescale(*_: object) -> None:
        # Under BatchNorm only a step's size relative to the weights matters. Holding filters at unit norm on average
        # makes the learning rate that relative size, so it decays just as scheduled and needs no weight decay.
        scales = torch._foreach_norm(filters)
        torch._foreach_clamp_min_(scales, 1e-12)
        torch._foreach_div_(scales, [len(weight) ** 0.5 for weight in filters])
        torch._foreach_div_(filters, scales)

    if filters:
        optimizer.register_step_post_hook(rescale)
    return optimizer


def _by_adamw_scale(model: nn.Module, recipe: Recipe) -> dict[float, list[nn.Parameter]]:
    """All weights but the filters, by their rate over Muon's. A checkpoint holds the groups in this order."""
    scales = task_for(model).rate_scales()
    groups = defaultdict(list)
    for weight in model.parameters():
        if not _is_filter_bank(weight):
            groups[scales.get(weight, recipe.adamw_scale)].append(weight)
    return dict(sorted(groups.items(), reverse=True))


def create_schedule(optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> Scheduler:
    """A function of the step alone, so there is no state to save."""
    if recipe.optimizer == "sgd":
        return StepSchedule(optimizer, recipe, steps)
    if recipe.one_cycle:
        warmup = steps // 4
        return CosineLRScheduler(
            optimizer, max(2, steps - warmup), warmup_t=warmup, warmup_prefix=True, t_in_epochs=False
        )
    warmup = steps // 10 if recipe.optimizer == "adamw" else 0
    return PolyLRScheduler(optimizer, max(2, steps), power=1.0, warmup_t=warmup, t_in_epochs=False)


def _is_filter_bank(weight: torch.Tensor) -> bool:
    return weight.ndim == 4 and min(weight.shape[:2]) > 1
