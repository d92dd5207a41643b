"""The size of a new tree and of its images, which depend on the data and on the mother."""

import math
import statistics

import timm
from timm.models import resolve_pretrained_cfg

from ..core.checkpoint import Checkpoint
from ..core.mothers import check_pretrained, check_registered, pools_token
from ..data.splits import Data
from ..errors import InputError
from . import defaults
from .exits import MIN_IMAGES
from .mothers.blueprint import SMALL_IMAGE, default_learner
from .settings import TrainingConfig
from .spec import TreeSpec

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
            sender=config.sender,
            class_token=pools_token(architecture) or None,
            channels=None if is_sized(config) else {},
        )

    learner = config.learner or default_learner(architecture)
    size = config.img_size or default_img_size(config, data)
    if learner == "plain" and not width:
        wide = config.recipe == "paper" or len(data.splits["train"]) >= defaults.MANY_IMAGES
        width = [defaults.WIDTH if wide else defaults.WIDTH // 2]
    if learner == "copied" and not config.img_size:
        # Copies keep the mother's strides, so they need larger images than plain learners do.
        size = workable_size(mother, max(size, SMALL_IMAGE))
    usual_sender = defaults.PAPER_SENDER if config.recipe == "paper" and learner == "plain" else None
    return TreeSpec(mother, learner, classes, size, width=width, sender=config.sender or usual_sender)


def may_have_exits(config: TrainingConfig, data: Data, spec: TreeSpec) -> bool:
    suited = spec.learner == "plain" or config.inherit
    return config.recipe == "fast" and suited and len(data.splits["validation"]) >= MIN_IMAGES


def workable_size(mother: str, wanted: int) -> int:
    """The mother's own, if copies of it cannot take the one wanted."""
    try:
        timm.create_model("sebow_tree", mother=mother, learner="copied", img_size=wanted, device="meta")
    except InputError:
        return _own_size(mother)
    return wanted


def _own_size(mother: str) -> int:
    return resolve_pretrained_cfg(mother).input_size[-1]
