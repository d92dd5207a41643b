"""The settings of one phase of training."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Recipe:
    """The settings of one phase. A run's record stores them, so a field that is added later needs a default.

    Args:
        optimizer: `sgd` is the paper's, with its step schedule. `muon` and `adamw` decay to zero.
        shift, min_crop, alternate, cutout: See `Augmentation`.
        mixture, expected, every_leaf, information: The weights of the loss's terms: see `routed_loss`.
        small_images: The share of the epochs, at the start, in which the images are made smaller.
        as_chain: The share of the epochs, at the start, in which a tree is trained as a single chain.
        distill: The share of the loss that asks for the teacher's answer instead of the label.
        crops: Whether the images get random crops, or warps if they are seen whole, in place of shifts.
        balance: Whether every class is drawn equally often, and counts alike on validation.
        mixup: The α of Mixup (Zhang et al., 2018), or 0 for none.
        one_cycle: Whether `adamw` warms up for a quarter of the steps and decays along a cosine, and not linearly.
        head_scale: Under `adamw`, the rate of the classifier and the routers, which are new, over that of the rest.
        adamw_scale: Under `muon`, AdamW's rate over Muon's, for norms, biases and classifiers. Routers have their own.
        lr_drop: Under `sgd`, the factor on the rate at 30, 50, 70 and 90% of the steps.
        cooldown: Under `sgd`, the share of the steps, at the end, over which the rate falls to zero.
        keep_best: Whether the phase ends with the weights that did best on validation, the first ones included.
    """

    optimizer: Literal["sgd", "muon", "adamw"]
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    shift: int = 4
    min_crop: float = 0.08
    alternate: bool = False
    mixture: float = 1.0
    expected: float = 0.0
    every_leaf: float = 0.0
    information: float = 0.0
    small_images: float = 0.0
    as_chain: float = 0.0
    cutout: int = 0
    distill: float = 0.0
    mixup: float = 0.0
    crops: bool = False
    balance: bool = False
    one_cycle: bool = False
    head_scale: float = 10.0
    adamw_scale: float = 0.2
    keep_best: bool = False
    lr_drop: float = 0.5
    cooldown: float = 0.0

    @property
    def chain_epochs(self) -> int:
        return round(self.as_chain * self.epochs)

    def image_weights(self, labels: Tensor) -> Tensor:
        """Held-out labels [n] -> what each image counts for in a choice [n], which is 1 on average."""
        if not self.balance:
            return torch.ones(len(labels))
        weights = 1 / labels.bincount()[labels]
        return weights / weights.mean()


# AdamW's rates for pretrained weights. A transformer forgets what it knows at rates that a convolutional network needs.
BATCH_NORM_RATE = 1e-3
OTHER_NORM_RATE = 1e-4
TRANSFORMER_RATE = 2e-5


def pretrained_rate(model: nn.Module) -> float:
    if _has_only_batch_norm(model):
        return BATCH_NORM_RATE
    has_attention = any("Attention" in type(layer).__name__ for layer in model.modules())
    return TRANSFORMER_RATE if has_attention else OTHER_NORM_RATE


def _has_only_batch_norm(model: nn.Module) -> bool:
    """Under BatchNorm the filters' scale does not matter, so they bear rescaling and large steps."""
    body = getattr(model, "learners", model)
    norms = [layer for layer in body.modules() if "Norm" in type(layer).__name__]
    return bool(norms) and all(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in norms)


def image_size(recipe: Recipe, epoch: int, full: int) -> int:
    """Half the side, then three quarters, then all: coarse features are learned as well from small images."""
    progress = (epoch + 1) / recipe.epochs
    if progress > recipe.small_images or full <= 16:
        return full
    return max(16, full // 2 if progress <= recipe.small_images / 2 else full * 3 // 4)


def is_trained(model: nn.Module) -> bool:
    """Whether a module has weights that are worth keeping. A new normalisation layer scales all its channels alike."""
    scales = [getattr(layer, "weight", None) for layer in model.modules() if "Norm" in type(layer).__name__]
    return any(scale.min() < scale.max() for scale in scales if isinstance(scale, Tensor))
