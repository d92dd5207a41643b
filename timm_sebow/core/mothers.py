"""The timm models that ours are made from: their names, and their pretrained weights."""

import functools
import re
import reprlib
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, get_pretrained_cfg, split_model_name_tag

from ..errors import InputError, as_input_error, check_int

MAX_PARAMS = 1_000_000_000
MIN_SIZE = 16
MAX_SIZE = 1024


def check_registered(role: str, name: object) -> str:
    """The architecture in `name`, without its tag.

    Membership in the registry is the test, because `timm.is_model` also accepts names that load a folder or a
    repository.
    """
    if isinstance(name, str):
        architecture, tag = split_model_name_tag(name)
        if timm.is_model(architecture) and (
            not tag or name in timm.list_models(f"{architecture}.*", include_tags=True)
        ):
            return architecture
    raise InputError(f"The {role} {reprlib.repr(name)} is not a registered timm model: see timm.list_models().")


def is_ours(name: str) -> bool:
    """Of a registered model."""
    return timm.models.model_entrypoint(name).__module__.startswith("timm_sebow.")


def check_mother(name: object, role: str = "mother") -> str:
    architecture = check_registered(role, name)
    if is_ours(architecture):
        raise InputError(f"{architecture!r} cannot be a {role}: it is one of our own models, not a plain timm model.")
    return architecture


@functools.cache
def pools_token(name: str) -> bool:
    with torch.device("meta"):
        meta_model = timm.create_model(name, num_classes=0)
    return getattr(meta_model, "global_pool", None) == "token" and getattr(meta_model, "num_prefix_tokens", 0) > 0


def create(name: str, img_size: int | tuple[int, ...], in_chans: int = 3, **kwargs: object) -> Any:
    """The mother itself, with no classifier unless one is asked for."""
    size = {"img_size": img_size} if getattr(get_pretrained_cfg(name), "fixed_input_size", False) else {}
    return timm.create_model(name, **{"num_classes": 0, "in_chans": in_chans} | size | kwargs).eval()


def check_pretrained(name: str) -> None:
    if not getattr(get_pretrained_cfg(name), "has_weights", False):
        raise InputError(f"timm has no weights for {name!r} to inherit: see timm.list_pretrained().")


def pretrained_mother(
    name: str, img_size: int, in_chans: int = 3, num_classes: int = 0, overlay: dict[str, object] | None = None
) -> Any:
    """With timm's weights, or with those of a `Checkpoint`, whose `overlay` is then given."""
    if overlay is None:
        check_pretrained(name)
    # The Hub client, torch.hub and safetensors each raise their own.
    with as_input_error(f"Cannot get the pretrained weights of {name!r}", Exception):
        return create(
            name, img_size, in_chans, pretrained=True, num_classes=num_classes, pretrained_cfg_overlay=overlay
        )


def sized_mother(value: str) -> tuple[str, int, PretrainedCfg]:
    """From `name` or `name@size`: the name with its tag, the side of its images, and how they are prepared."""
    name, at, size = value.partition("@")
    if at and not re.fullmatch("[0-9]{1,9}", size):
        raise InputError(f"A model is written as name@size, such as resnet18.a1_in1k@160, not {value!r}.")
    check_mother(name)
    cfg = get_pretrained_cfg(name) or PretrainedCfg()
    tagged = f"{name}.{cfg.tag}" if cfg.tag and "." not in name else name
    return tagged, check_int("The size", int(size), MIN_SIZE, MAX_SIZE) if at else cfg.input_size[-1], cfg
