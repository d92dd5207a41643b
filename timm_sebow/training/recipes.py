"""How a model is trained: the paper's settings, and faster ones."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import nn


@dataclass(frozen=True)
class Recipe:
    """The settings of one phase. A run's record stores them, so a field that is added later needs a default.

    Args:
        optimizer: `sgd` is the paper's, with its step schedule. `muon` and `adamw` decay linearly to zero.
        shift, min_crop, alternate, cutout: See `Augmentation`.
        mixture, expected, every_leaf, information: The weights of the loss's terms: see `routed_loss`.
        small_images: The share of the epochs, at the start, in which the images are made smaller.
        as_chain: The share of the epochs, at the start, in which a tree is trained as a single chain.
        distill: The share of the loss that asks for the teacher's answer instead of the label.
        features: The weight of the likeness of the model's pooled features to its teacher's, where that is its mother.
        crops: Whether the images are photos, which get random crops in place of shifts.
        balance: Whether every class is drawn equally often.
        mixup: The α of Mixup (Zhang et al., 2018), or 0 for none.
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
    features: float = 0.0

    @property
    def chain_epochs(self) -> int:
        return round(self.as_chain * self.epochs)


MANY_IMAGES = 10_000
# With many images, branches that start as copies of a chain need no more epochs than this to part ways.
BRANCH_EPOCHS = 5
# A run this long learns even many images by heart, so it shifts them as far as it would few.
LONG_RUN = 30
# The paper samples one input per learner. Without the noise, the supernet learns more in the same time.
RECEIVER = {"paper": "gumbel_hard", "fast": "softmax"}
DISTILL = 0.5
FEATURES = 3.0
# The share of its usual rate at which each optimiser goes on with a trained tree.
TUNING = {"sgd": 0.25, "muon": 0.25, "adamw": 0.1}


def choose(
    name: str,
    images: int,
    img_size: int,
    search: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
) -> Recipe:
    """The recipe called `name` for a training split of this many images, with the user's own values where given."""
    recipe = _paper(search) if name == "paper" else _fast(search, images, img_size)
    recipe = replace(recipe, epochs=epochs or recipe.epochs, batch_size=min(images, batch_size or recipe.batch_size))
    if recipe.as_chain:
        chain = max(
            int(round(recipe.as_chain * recipe.epochs, 6)), (recipe.epochs - BRANCH_EPOCHS) * (images >= MANY_IMAGES)
        )
        recipe = replace(recipe, as_chain=chain / recipe.epochs)
    if name == "fast" and recipe.epochs >= LONG_RUN:
        recipe = replace(recipe, shift=max(1, img_size // 8))
    if lr is None and recipe.optimizer == "muon":
        # Each step turns the filters by about the rate, so a longer run needs smaller ones to get as far.
        steps = recipe.epochs * (images // recipe.batch_size)
        lr = round(recipe.lr * min(1.0, 1000 / steps) ** (1 / 3), 4)
    return replace(recipe, lr=lr or recipe.lr)


def for_pretrained(
    recipe: Recipe, model: nn.Module, images: int, epochs: int | None, lr: float | None, search: bool = False
) -> Recipe:
    """`fast` for a timm model's pretrained weights, which Muon's rescaling and its large steps would wipe out."""
    if recipe.optimizer != "muon":
        return recipe
    usual = min(15, max(4, round(30_000 / images)))
    return replace(
        recipe,
        optimizer="adamw",
        epochs=epochs or (max(1, usual // 4) if search else usual),
        lr=lr or (2e-3 if _has_only_batch_norm(model) else 2e-4),
        weight_decay=0.01,
        as_chain=0.0,  # Its branches have weights of their own already, which a chain's would replace.
        small_images=0.0,
    )


def for_copies(recipe: Recipe, learners: nn.Module, lr: float | None) -> Recipe:
    """For new copied learners. Not every mother takes a smaller input than it was built for."""
    if recipe.optimizer == "muon" and not _has_only_batch_norm(learners):
        recipe = replace(recipe, optimizer="adamw", lr=lr or 1e-3, weight_decay=0.05)
    return replace(recipe, small_images=0.0)


def _has_only_batch_norm(model: nn.Module) -> bool:
    """Under BatchNorm the filters' scale does not matter, so they bear rescaling and large steps."""
    norms = [layer for layer in model.modules() if "Norm" in type(layer).__name__]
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
