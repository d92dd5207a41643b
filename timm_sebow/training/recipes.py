"""How a model is trained: the paper's settings, and faster ones."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The settings of one phase. A run's record stores them, so a field that is added later needs a default.

    Args:
        optimizer: `sgd` is the paper's, with its step schedule. `muon` decays linearly to zero.
        shift, min_crop, alternate: See `Augmentation`.
        mixture, expected, every_leaf, information: The weights of the loss's terms: see `routed_loss`.
        small_images: The share of the epochs, at the start, in which the images are made smaller.
        as_chain: The share of the epochs, at the start, in which a tree is trained as a single chain.
    """

    optimizer: Literal["sgd", "muon"]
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


@dataclass(frozen=True)
class Method:
    """A recipe for each phase, and the kind of receiver that the search uses."""

    search: Recipe
    train: Recipe
    receiver: str


def paper() -> Method:
    """Section 3.1 of the paper."""
    search = Recipe("sgd", epochs=100, batch_size=128, lr=0.1, weight_decay=1e-4)
    return Method(search, replace(search, weight_decay=5e-4), receiver="gumbel_hard")


def fast(images: int, img_size: int) -> Method:
    """For a training split of this many images: the fewer there are, the more epochs and the smaller the batches."""
    epochs = min(40, max(16, round(200_000 / images)))
    base = Recipe(
        "muon",
        epochs=epochs,
        batch_size=32 if images < 1_000 else 64 if images < 10_000 else 128,
        lr=0.1,
        label_smoothing=0.1,
        shift=max(1, img_size // (16 if images >= 10_000 else 8)),
        min_crop=0.35,
        alternate=True,
        small_images=0.7,
    )
    search = replace(base, epochs=round(epochs / 4))
    train = replace(base, mixture=0.0, expected=1.0, every_leaf=0.2, information=0.2, as_chain=0.6)
    return Method(search, train, receiver="softmax")


def temperature(step: int, steps: int) -> float:
    """Eq. 2's τ: 10 / (epoch + 1) over 100 epochs, stretched to a run of any length."""
    return 10 / (100 * step // steps + 1)


def image_size(recipe: Recipe, epoch: int, full: int) -> int:
    """Half the side, then three quarters, then all: coarse features are learned as well from small images."""
    progress = (epoch + 1) / recipe.epochs
    if progress > recipe.small_images or full <= 16:
        return full
    return max(16, full // 2 if progress <= recipe.small_images / 2 else full * 3 // 4)
