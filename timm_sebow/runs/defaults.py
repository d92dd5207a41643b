"""The defaults that depend on the data and on the mother."""

from dataclasses import replace
from typing import Any, Literal

import timm
import torch
from timm.models import resolve_pretrained_cfg
from torch import Tensor, nn

from ..config.training import TrainConfig, TrainingConfig
from ..data.decoding import typical_size
from ..data.splits import Data
from ..errors import InputError
from ..heads.exits import MIN_IMAGES
from ..models import Network
from ..models.spec import TreeSpec
from ..mothers import SMALL_IMAGE, check_pretrained, check_registered, default_learner
from ..mothers.copied import pools_token
from ..training import recipes
from ..training.recipes import Recipe

# A default batch is halved until what the backward pass keeps is no larger than this, in fp32.
ACTIVATION_BYTES = 4 * 2**30
MIN_BATCH = 4
# The root's width in a search on many images, where later sections are wider.
FIRST_WIDTH = 32
Narrowing = Literal["gradual", "at once"] | None


def default_img_size(data: Data, recipe: str) -> int:
    """The images' own size, within limits: from scratch, few images cannot teach what large ones would add."""
    count = len(data.splits["train"])
    limit = 224 if recipe == "paper" or count >= 100_000 else 128 if count >= 20_000 else SMALL_IMAGE
    return max(16, min(limit, typical_size(data.splits["train"])))


def tree_spec(config: TrainingConfig, data: Data) -> TreeSpec:
    """All but the topology."""
    mother = config.mother or ("resnet18" if config.inherit else "vgg13")
    name = check_registered("mother", mother)
    learner = config.learner or ("copied" if config.inherit else default_learner(name))
    size, width = config.img_size or default_img_size(data, config.recipe), config.width and list(config.width)
    if learner == "plain":
        width = width or [96 if config.recipe == "paper" or len(data.splits["train"]) >= recipes.MANY_IMAGES else 48]
    elif config.inherit:
        check_pretrained(mother)
        size = config.img_size or _own_size(mother)
    elif not config.img_size:  # Copies keep the mother's strides, so they need larger images than plain learners do.
        size = workable_size(mother, max(size, SMALL_IMAGE))
    spec = TreeSpec(mother, learner, len(data.class_names), size, width=width or None)
    if config.inherit:
        spec = replace(spec, class_token=pools_token(name) or None, channels={} if narrowing(config) else None)
    return spec


def narrowing(config: TrainingConfig) -> Narrowing:
    """How a run finds an inherited tree's width, if no flag sets that. It is gradual unless branches are asked for."""

    def given(*names: str) -> bool:
        return any(getattr(config, name, None) is not None for name in names)

    if not config.inherit or given("width", "max_macs", "max_params"):
        return None
    branches = isinstance(config, TrainConfig) or given("learners", "search_epochs", "receiver")
    return "at once" if branches else "gradual"


def may_have_exits(config: TrainingConfig, data: Data, spec: TreeSpec) -> bool:
    suited = spec.learner == "plain" or config.inherit
    return config.recipe == "fast" and suited and len(data.splits["validation"]) >= MIN_IMAGES


def resolve_recipe(
    config: TrainingConfig,
    data: Data,
    sketch: Any,
    img_size: int,
    epochs: int | None,
    search: bool = False,
    pretrained: bool = False,
) -> Recipe:
    """Every default of a phase, for the model of which `sketch` is one. `pretrained` is for a `--model`."""
    count, lr = len(data.splits["train"]), config.lr
    recipe = recipes.choose(config.recipe, count, img_size, search, epochs, config.batch_size, lr)
    copied = isinstance(sketch, Network) and sketch.blueprint.copy is not None
    if getattr(config, "init", None) is not None:
        if copied or not isinstance(sketch, Network):
            recipe = recipes.for_pretrained(recipe, sketch, count, epochs, lr)
        share = recipes.TUNING[recipe.optimizer]
        recipe = replace(recipe, lr=lr or round(recipe.lr * share, 8), small_images=0.0, as_chain=0.0)
    elif config.inherit or pretrained:
        body = sketch.learners if config.inherit else sketch
        recipe = replace(recipes.for_pretrained(recipe, body, count, epochs, lr, search), as_chain=0.0)
        if narrowing(config) == "gradual":  # The epochs are those of each step, of which there may be three.
            recipe = replace(recipe, epochs=epochs or -(-recipe.epochs // 2), features=recipes.FEATURES)
    elif copied:
        recipe = recipes.for_copies(recipe, sketch.learners, lr)
    elif not isinstance(sketch, Network):  # Not every architecture takes a smaller input than it was built for.
        recipe = replace(recipe, small_images=0.0)

    if copied and config.batch_size is None and config.recipe == "fast" and next(sketch.parameters()).is_meta:
        fitting = ACTIVATION_BYTES // _bytes_per_image(sketch, img_size)
        while recipe.batch_size > max(fitting, 2 * MIN_BATCH - 1):
            recipe = replace(recipe, batch_size=recipe.batch_size // 2)
    taught = config.inherit or (config.teacher is not None and not search)
    recipe = replace(recipe, distill=recipes.DISTILL * taught, balance=config.balance)
    return recipe if search else replace(recipe, cutout=config.cutout or 0, mixup=config.mixup or 0.0)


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
