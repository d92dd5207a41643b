"""Cut a timm model into sections, and make learners of its own kind of block."""

from .base import MAX_PARAMS
from .blueprint import SMALL_IMAGE, Blueprint, check_registered, default_learner, is_ours
from .inheritance import check_pretrained, inherit, pretrained_mother

__all__ = [
    "MAX_PARAMS",
    "SMALL_IMAGE",
    "Blueprint",
    "check_pretrained",
    "check_registered",
    "default_learner",
    "inherit",
    "is_ours",
    "pretrained_mother",
]
