"""From the defaults, the flags and the size of the data to the recipe of a phase."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..data.splits import Data
from ..errors import InputError
from ..training.recipe import BATCH_NORM_RATE, Recipe, _has_only_batch_norm, pretrained_rate
from ..training.tasks import task_for
from . import defaults
from .network import Network
from .settings import TrainConfig, TrainingConfig
from .sizes import is_sized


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
    paper = defaults.PAPER_SEARCH if search else defaults.PAPER_TREE
    recipe = paper if name == "paper" else _fast(search, images, img_size)
    recipe = replace(recipe, epochs=epochs or recipe.epochs, batch_size=min(images, batch_size or recipe.batch_size))
    if recipe.as_chain:
        chain = int(round(recipe.as_chain * recipe.epochs, 6))
        if images >= defaults.MANY_IMAGES:
            chain = max(chain, recipe.epochs - defaults.BRANCH_EPOCHS)
        recipe = replace(recipe, as_chain=chain / recipe.epochs)
    if name == "fast" and recipe.epochs >= defaults.LONG_RUN:
        recipe = replace(recipe, shift=max(1, img_size // 8))
    if lr is None and recipe.optimizer == "muon":
        steps = recipe.epochs * (images // recipe.batch_size)
        lr = round(recipe.lr * min(1.0, defaults.STEPS_AT_FULL_RATE / steps) ** (1 / 3), 4)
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
    is_one_rate = rate == BATCH_NORM_RATE and task_for(model).head_starts_as_probe
    usual_epochs = min(10, max(4, round(50_000 / images)))
    if search:
        usual_epochs = max(1, usual_epochs // 4)
    if batch_size is None and images < defaults.MANY_IMAGES:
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
    usual = round(recipe.lr * defaults.TUNING[recipe.optimizer], 8)
    return replace(recipe, lr=lr or usual, small_images=0.0, as_chain=0.0)


def for_copies(recipe: Recipe, tree: nn.Module, lr: float | None) -> Recipe:
    """For new copied learners, or a user's module. Not every mother takes a smaller input than it was built for."""
    if recipe.optimizer == "muon" and not _has_only_batch_norm(tree):
        recipe = replace(recipe, optimizer="adamw", lr=lr or 1e-3, weight_decay=0.05)
    return replace(recipe, small_images=0.0)


def resolve_recipe(
    config: TrainingConfig,
    data: Data,
    meta_model: nn.Module,
    img_size: int,
    epochs: int | None,
    search: bool = False,
    exits: bool = False,
) -> Recipe:
    """Every default of a phase but its crops.

    Args:
        meta_model: A model of the shape that is to be trained, perhaps without weights.
        epochs: The user's own number, if one was given.
        search: Whether the phase is the supernet's.
        exits: Whether the tree is to have exits.
    """
    count = len(data.splits["train"])
    recipe = choose(config.recipe, count, img_size, search, epochs, config.batch_size, config.lr)
    is_tree = isinstance(meta_model, Network)
    is_copied = isinstance(meta_model, Network) and meta_model.blueprint.copy is not None
    has_many_classes = count >= defaults.MANY_IMAGES and len(data.class_names) >= defaults.MANY_CLASSES

    if isinstance(config, TrainConfig) and config.init is not None:
        if is_copied or not is_tree:
            recipe = for_pretrained(recipe, meta_model, count, epochs, config.batch_size, config.lr)
        recipe = for_tuning(recipe, config.lr)
    elif config.pretrained:
        recipe = for_pretrained(recipe, meta_model, count, epochs, config.batch_size, config.lr, search)
    elif is_copied or isinstance(getattr(config, "model", None), nn.Module):
        recipe = for_copies(recipe, meta_model, config.lr)
    elif not is_tree:  # Not every architecture takes a smaller input than it was built for.
        recipe = replace(recipe, small_images=0.0)
    elif has_many_classes and not (search or exits):
        recipe = for_many_classes(recipe, config.lr)

    if is_copied and config.batch_size is None and config.recipe == "fast" and next(meta_model.parameters()).is_meta:
        fitting = defaults.ACTIVATION_BYTES // _bytes_per_image(meta_model, img_size)
        while recipe.batch_size > max(fitting, 2 * defaults.MIN_BATCH - 1):
            recipe = replace(recipe, batch_size=recipe.batch_size // 2)

    recipe = replace(recipe, distill=defaults.DISTILL if _is_taught(config, search) else 0.0, balance=config.balanced)
    if search:
        return recipe
    recipe = replace(recipe, **config.loss_weights())  # type: ignore[arg-type]
    if not (recipe.mixture or recipe.expected or recipe.every_leaf):
        raise InputError("With these weights the loss does not ask for right answers: raise --expected-weight.")
    return replace(recipe, cutout=config.cutout or 0, mixup=config.mixup or 0.0, keep_best=config.inherit)


def _is_taught(config: TrainingConfig, search: bool) -> bool:
    """A narrowed tree has to win back what its mother's probe knows. A whole one would only be held back by that."""
    if config.loss:
        return False
    if config.inherit:
        return config.teacher is not None or config.distill or is_sized(config)
    return config.teacher is not None and not search


def _bytes_per_image(meta_model: nn.Module, img_size: int) -> int:
    batch = 1024  # So large that the weights do not count.
    kept: dict[int, Tensor] = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(id(x), x), lambda x: x):
        meta_model.train()(torch.zeros(batch, 3, img_size, img_size, device="meta"))
    return sum(tensor.nbytes for tensor in kept.values()) // batch


def _fast(search: bool, images: int, img_size: int) -> Recipe:
    """The fewer the images, the more epochs, the smaller the batches and the larger the shifts."""
    recipe = defaults.FAST_SEARCH if search else defaults.FAST_TREE
    many = images >= defaults.MANY_IMAGES
    epochs = min(defaults.MOST_EPOCHS, max(recipe.epochs, round(defaults.IMAGES_SEEN / images)))
    if many:
        # A narrow supernet has many small weights, and on small images their updates would take a quarter of a step.
        batch_size = 256 if search and img_size <= 64 else recipe.batch_size
    else:
        batch_size = 64 if images >= 1_000 else min(32, max(8, images // 8))
    shift = max(1, img_size // (16 if many else 8))
    return replace(recipe, epochs=epochs // 4 if search else epochs, batch_size=batch_size, shift=shift)
