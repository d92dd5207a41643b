"""Cut a timm model into sections, and make learners of her own kind of block."""

from .blueprint import SMALL_IMAGE, Blueprint, check_registered

__all__ = ["SMALL_IMAGE", "Blueprint", "check_registered"]
