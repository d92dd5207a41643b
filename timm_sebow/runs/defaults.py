"""The defaults that depend on the data and on the mother."""

import math
import statistics
from dataclasses import replace

import timm
import torch
from timm.models import resolve_pretrained_cfg
from torch import Tensor, nn

from ..config.training import TrainConfig, TrainingConfig
from ..data.splits import Data
from ..errors import InputError
from ..heads.exits import MIN_IMAGES
from ..models import Network
from ..models.spec import TreeSpec
from ..mothers import SMALL_IMAGE, check_pretrained, check_registered, default_learner
from ..mothers.checkpoints import Checkpoint
from ..mothers.copied import pools_token
from ..training import recipes
from ..training.recipes import Recipe

# A default batch is halved until what the backward pass keeps is no larger than this, in fp32.
ACTIVATION_BYTES = 4 * 2**30
MIN_BATCH = 4
# The root's width in a search on many images, where later sections are wider.
FIRST_WIDTH = 32
SIZE_SAMPLE = 200


def sees_whole_image(config: TrainingConfig) -> bool:
    """For a new model. The paper crops the centre."""
    return config.crop == "whole" if config.crop else config.recipe != "paper"


def typical_side(data: Data, whole: bool) -> int:
    """The median side of a square with as many pixels as the model sees of an image: all, or its centre square."""
    sizes = data.splits["train"].opened(SIZE_SAMPLE, lambda image: image.size)
    return statistics.median_low([math.isqrt(math.prod(size)) if whole else min(size) for size in sizes] or [1])


def default_img_size(config: TrainingConfig, data: Data) -> int:
    """The images' own size, within limits: from scratch, few images cannot teach what large ones would add."""
    count = len(data.splits["train"])
    if config.recipe == "paper" or count >= 100_000:
        limit = 224
    elif count >= 20_000:
        limit = 128
    else:
        limit = SMALL_IMAGE
    return max(16, min(limit, typical_side(data, sees_whole_image(config))))


def mother_name(config: TrainingConfig) -> str:
    """With the tag of its weights, if one was given. A tree's own arguments hold only the architecture."""
    if isinstance(config.mother, Checkpoint):
        return config.mother.mother
    return config.mother or ("resnet18" if config.inherit else "vgg13")


def is_sized(config: TrainingConfig) -> bool:
    """Whether a flag sets the tree's size. Only then is an inherited tree narrower than its mother."""
    return any(getattr(config, name, None) is not None for name in ("width", "max_macs", "max_params"))


def tree_spec(config: TrainingConfig, data: Data) -> TreeSpec:
    """All but the topology."""
    mother = mother_name(config)
    architecture = check_registered("mother", mother)
    classes = len(data.class_names)
    width = list(config.width) if config.width else None
    if config.inherit:
        own = config.mother if isinstance(config.mother, Checkpoint) else None
        if own is None:
            check_pretrained(mother)
        return TreeSpec(
            mother,
            "copied",
            classes,
            config.img_size or (own.size if own else _own_size(mother)),
            width=width,
            class_token=pools_token(architecture) or None,
            channels=None if is_sized(config) else {},
        )

    learner = config.learner or default_learner(architecture)
    size = config.img_size or default_img_size(config, data)
    if learner == "plain" and not width:
        wide = config.recipe == "paper" or len(data.splits["train"]) >= recipes.MANY_IMAGES
        width = [96 if wide else 48]
    if learner == "copied" and not config.img_size:
        # Copies keep the mother's strides, so they need larger images than plain learners do.
        size = workable_size(mother, max(size, SMALL_IMAGE))
    return TreeSpec(mother, learner, classes, size, width=width)


def may_have_exits(config: TrainingConfig, data: Data, spec: TreeSpec) -> bool:
    suited = spec.learner == "plain" or config.inherit
    return config.recipe == "fast" and suited and len(data.splits["validation"]) >= MIN_IMAGES


def resolve_recipe(
    config: TrainingConfig,
    data: Data,
    sketch: nn.Module,
    img_size: int,
    epochs: int | None,
    search: bool = False,
    exits: bool = False,
) -> Recipe:
    """Every default of a phase but its crops.

    Args:
        sketch: A model of the shape that is to be trained, perhaps without weights.
        epochs: The user's own number, if one was given.
        search: Whether the phase is the supernet's.
        exits: Whether the tree is to have exits.
    """
    count = len(data.splits["train"])
    recipe = recipes.choose(config.recipe, count, img_size, search, epochs, config.batch_size, config.lr)
    is_tree = isinstance(sketch, Network)
    is_copied = isinstance(sketch, Network) and sketch.blueprint.copy is not None
    has_many_classes = count >= recipes.MANY_IMAGES and len(data.class_names) >= recipes.MANY_CLASSES

    if isinstance(config, TrainConfig) and config.init is not None:
        if is_copied or not is_tree:
            recipe = recipes.for_pretrained(recipe, sketch, count, epochs, config.batch_size, config.lr)
        recipe = recipes.for_tuning(recipe, config.lr)
    elif config.pretrained:
        recipe = recipes.for_pretrained(recipe, sketch, count, epochs, config.batch_size, config.lr, search)
    elif is_copied:
        recipe = recipes.for_copies(recipe, sketch, config.lr)
    elif not is_tree:  # Not every architecture takes a smaller input than it was built for.
        recipe = replace(recipe, small_images=0.0)
    elif has_many_classes and not (search or exits):
        recipe = recipes.for_many_classes(recipe, config.lr)

    if is_copied and config.batch_size is None and config.recipe == "fast" and next(sketch.parameters()).is_meta:
        fitting = ACTIVATION_BYTES // _bytes_per_image(sketch, img_size)
        while recipe.batch_size > max(fitting, 2 * MIN_BATCH - 1):
            recipe = replace(recipe, batch_size=recipe.batch_size // 2)

    recipe = replace(recipe, distill=recipes.DISTILL if _is_taught(config, search) else 0.0, balance=config.balanced)
    if search:
        return recipe
    return replace(recipe, cutout=config.cutout or 0, mixup=config.mixup or 0.0, keep_best=config.inherit)


def _is_taught(config: TrainingConfig, search: bool) -> bool:
    """A narrowed tree has to win back what its mother's probe knows. A whole one would only be held back by that."""
    if config.inherit:
        return config.teacher is not None or config.distill or is_sized(config)
    return config.teacher is not None and not search


def workable_size(mother: str, wanted: int) -> int:
    """The mother's own, if copies of it cannot take the one wanted."""
    try:
        timm.create_model("sebow_tree", mother=mother, learner="copied", img_size=wanted, device="meta")
    except InputError:
        return _own_size(mother)
    return wanted


def _own_size(mother: str) -> int:
    return resolve_pretrained_cfg(mother).input_size[-1]


def _bytes_per_image(sketch: nn.Module, img_size: int) -> int:
    batch = 1024  # So large that the weights do not count.
    kept: dict[int, Tensor] = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(id(x), x), lambda x: x):
        sketch.train()(torch.zeros(batch, 3, img_size, img_size, device="meta"))
    return sum(tensor.nbytes for tensor in kept.values()) // batch
