"""The defaults that depend on the data and on the mother."""

from dataclasses import replace
from typing import Any

import timm
import torch
from timm.models import resolve_pretrained_cfg
from torch import Tensor, nn

from ..data.decoding import typical_size
from ..data.splits import Data
from ..errors import InputError
from ..mothers import SMALL_IMAGE, check_pretrained, check_registered, default_learner
from ..search.exits import MIN_IMAGES
from ..training import recipes
from ..training.recipes import Recipe
from .settings import RunSettings

# A default batch is halved until what the backward pass keeps is no larger than this, in fp32.
ACTIVATION_BYTES = 4 * 2**30
MIN_BATCH = 4
# The root's width in a search on many images, where later sections are wider.
FIRST_WIDTH = 32


def default_img_size(data: Data, recipe: str) -> int:
    """The images' own size, within limits: from scratch, few images cannot teach what large ones would add."""
    count = len(data.splits["train"])
    limit = 224 if recipe == "paper" or count >= 100_000 else 128 if count >= 20_000 else SMALL_IMAGE
    return max(16, min(limit, typical_size(data.splits["train"])))


def tree_args(settings: RunSettings, data: Data) -> dict[str, Any]:
    """`timm.create_model`'s arguments, but for the topology."""
    mother = settings.mother or ("resnet18" if settings.inherit else "vgg13")
    name = check_registered("mother", mother)
    learner = settings.learner or ("copied" if settings.inherit else default_learner(name))
    model = {"model_name": "sebow_tree", "mother": mother, "learner": learner, "num_classes": len(data.class_names)}
    size = settings.img_size or default_img_size(data, settings.recipe)
    if learner == "plain":
        wide = settings.recipe == "paper" or len(data.splits["train"]) >= 10_000
        return model | {"width": list(settings.width or [96 if wide else 48]), "img_size": size}

    if settings.inherit:
        check_pretrained(mother)
    if not settings.img_size:
        # Copies keep her strides, so they need larger images than plain learners do.
        size = _own_size(mother) if settings.inherit else workable_size(mother, max(size, SMALL_IMAGE))
    return model | {"width": settings.width and list(settings.width), "img_size": size}


def may_have_exits(settings: RunSettings, data: Data, model: dict[str, Any]) -> bool:
    return settings.recipe == "fast" and model["learner"] == "plain" and len(data.splits["validation"]) >= MIN_IMAGES


def choose_recipe(settings: RunSettings, data: Data, img_size: int, epochs: int | None, search: bool = False) -> Recipe:
    count = len(data.splits["train"])
    recipe = recipes.choose(settings.recipe, count, img_size, search, epochs, settings.batch_size, settings.lr)
    distill = recipes.DISTILL * bool(settings.teacher)
    return (
        recipe if search else replace(recipe, cutout=settings.cutout or 0, mixup=settings.mixup or 0, distill=distill)
    )


def network_recipe(
    settings: RunSettings, data: Data, sketch: Any, img_size: int, epochs: int | None, search: bool = False
) -> Recipe:
    """For a new tree or supernet, of which `sketch` is one on the meta device."""
    recipe = choose_recipe(settings, data, img_size, epochs, search)
    if not sketch.blueprint.copy:
        return recipe
    if settings.inherit:
        recipe = recipes.for_pretrained(recipe, sketch.learners, len(data.splits["train"]), epochs, settings.lr, search)
        recipe = replace(recipe, distill=recipes.DISTILL * settings.distill)
    else:
        recipe = recipes.for_copies(recipe, sketch.learners, settings.lr)
    if settings.batch_size is None and settings.recipe == "fast":
        fitting = ACTIVATION_BYTES // _bytes_per_image(sketch, img_size)
        while recipe.batch_size > max(fitting, 2 * MIN_BATCH - 1):
            recipe = replace(recipe, batch_size=recipe.batch_size // 2)
    return recipe


def workable_size(mother: str, wanted: int) -> int:
    """Her own, if copies of her cannot take the one wanted."""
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
