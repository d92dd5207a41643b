"""How a model is trained: the paper's settings, and faster ones."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from ..forest import DeepForest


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

    @property
    def chain_epochs(self) -> int:
        return round(self.as_chain * self.epochs)

    def image_weights(self, labels: Tensor) -> Tensor:
        """Held-out labels [n] -> what each image counts for in a choice [n], which is 1 on average."""
        if not self.balance:
            return torch.ones(len(labels))
        weights = 1 / labels.bincount()[labels]
        return weights / weights.mean()


MANY_IMAGES = 10_000
MANY_CLASSES = 50
# With many images, branches that start as copies of a chain need no more epochs than this to part ways.
BRANCH_EPOCHS = 5
# A run this long learns even many images by heart, so it shifts them as far as it would few.
LONG_RUN = 30
# The paper samples one input per learner. Without the noise, the supernet learns more in the same time.
RECEIVER = {"paper": "gumbel_hard", "fast": "softmax"}
DISTILL = 0.5
# The share of its usual rate at which each optimiser goes on with a trained tree.
TUNING = {"sgd": 0.25, "muon": 0.25, "adamw": 0.1}
# AdamW's rates for pretrained weights. A transformer forgets what it knows at rates that a convolutional network needs.
BATCH_NORM_RATE = 1e-3
OTHER_NORM_RATE = 1e-4
TRANSFORMER_RATE = 2e-5


def choose(
    name: str,
    images: int,
    img_size: int,
    search: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
) -> Recipe:
    """The recipe called `name` for a training split of this many images, with the user's own values where given.

    Args:
        name: `fast` or `paper`.
        search: Whether it is for a supernet.
    """
    recipe = _paper(search) if name == "paper" else _fast(search, images, img_size)
    recipe = replace(recipe, epochs=epochs or recipe.epochs, batch_size=min(images, batch_size or recipe.batch_size))
    if recipe.as_chain:
        chain = int(round(recipe.as_chain * recipe.epochs, 6))
        if images >= MANY_IMAGES:
            chain = max(chain, recipe.epochs - BRANCH_EPOCHS)
        recipe = replace(recipe, as_chain=chain / recipe.epochs)
    if name == "fast" and recipe.epochs >= LONG_RUN:
        recipe = replace(recipe, shift=max(1, img_size // 8))
    if lr is None and recipe.optimizer == "muon":
        # Each step turns the filters by about the rate, so a longer run needs smaller ones to get as far.
        steps = recipe.epochs * (images // recipe.batch_size)
        lr = round(recipe.lr * min(1.0, 1000 / steps) ** (1 / 3), 4)
    return replace(recipe, lr=lr or recipe.lr)


def for_many_classes(recipe: Recipe, lr: float | None) -> Recipe:
    """For a new tree of plain learners on many images. One with exits, or with few classes, would lose by it."""
    if recipe.optimizer != "muon":
        return recipe
    return replace(recipe, lr=lr or round(1.5 * recipe.lr, 4), adamw_scale=0.025, label_smoothing=0.3)


def for_pretrained(
    recipe: Recipe,
    model: nn.Module,
    images: int,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    search: bool = False,
) -> Recipe:
    """`fast` for pretrained weights, which Muon's rescaling and its large steps would wipe out.

    Args:
        recipe: As `choose` gave it. `paper` stays as it is.
        model: Its kinds of layer set the rate. It needs no weights.
        images: The size of the training split.
        epochs, batch_size, lr: The user's own values, where given.
    """
    if recipe.optimizer != "muon":
        return recipe
    rate = pretrained_rate(model)
    # A probe needs no larger steps than these, but a forest's splits start at random.
    is_one_rate = rate == BATCH_NORM_RATE and not isinstance(model, DeepForest)
    usual_epochs = min(10, max(4, round(50_000 / images)))
    if search:
        usual_epochs = max(1, usual_epochs // 4)
    if batch_size is None and images < MANY_IMAGES:
        recipe = replace(recipe, batch_size=min(32, recipe.batch_size))
    return replace(
        recipe,
        optimizer="adamw",
        epochs=epochs or usual_epochs,
        lr=lr or rate,
        head_scale=1.0 if is_one_rate else recipe.head_scale,
        one_cycle=True,
        weight_decay=0.05,
        label_smoothing=0.05,
        min_crop=0.6,
        as_chain=0.0,  # Its branches have weights of their own already, which a chain's would replace.
        small_images=0.0,
    )


def for_tuning(recipe: Recipe, lr: float | None) -> Recipe:
    """For a tree or a forest that was trained on like images already."""
    usual = round(recipe.lr * TUNING[recipe.optimizer], 8)
    return replace(recipe, lr=lr or usual, small_images=0.0, as_chain=0.0)


def for_copies(recipe: Recipe, tree: nn.Module, lr: float | None) -> Recipe:
    """For new copied learners. Not every mother takes a smaller input than it was built for."""
    if recipe.optimizer == "muon" and not _has_only_batch_norm(tree):
        recipe = replace(recipe, optimizer="adamw", lr=lr or 1e-3, weight_decay=0.05)
    return replace(recipe, small_images=0.0)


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


def _paper(search: bool) -> Recipe:
    """Section 3.1 of the paper."""
    return Recipe("sgd", epochs=100, batch_size=128, lr=0.1, weight_decay=1e-4 if search else 5e-4)


def _fast(search: bool, images: int, img_size: int) -> Recipe:
    """The fewer the images, the more epochs, the smaller the batches and the larger the shifts."""
    many = images >= MANY_IMAGES
    recipe = Recipe(
        "muon",
        epochs=min(40, max(18, round(200_000 / images))),
        batch_size=128 if many else 64 if images >= 1_000 else min(32, max(8, images // 8)),
        lr=0.12,
        label_smoothing=0.1,
        shift=max(1, img_size // (16 if many else 8)),
        min_crop=0.35,
        alternate=True,
        small_images=0.7,
    )
    if search:
        # A narrow supernet has many small weights, and on small images their updates would take a quarter of a step.
        batch_size = 256 if many and img_size <= 64 else recipe.batch_size
        return replace(recipe, epochs=recipe.epochs // 4, batch_size=batch_size)
    return replace(recipe, mixture=0.0, expected=1.0, every_leaf=0.2, information=0.2, as_chain=0.6)


def temperature(step: int, steps: int) -> float:
    """Eq. 2's τ: 10 / (epoch + 1) over 100 epochs, stretched to a run of any length."""
    return 10 / (100 * step // steps + 1)


def image_size(recipe: Recipe, epoch: int, full: int) -> int:
    """Half the side, then three quarters, then all: coarse features are learned as well from small images."""
    progress = (epoch + 1) / recipe.epochs
    if progress > recipe.small_images or full <= 16:
        return full
    return max(16, full // 2 if progress <= recipe.small_images / 2 else full * 3 // 4)
