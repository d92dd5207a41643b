"""The registered names. SeBoW: Chen et al., "Self-born Wiring for Neural Trees", ICCV 2021."""

from typing import Any

from timm.models import generate_default_cfgs, register_model
from torch import nn

from .build import build, make_supernet, make_tree
from .shipped import shipped_cfgs, tag_args


def _cfg(**kwargs: Any) -> dict[str, Any]:
    return {"paper_name": "Self-born Wiring for Neural Trees", **kwargs}


def _cifar10_cfg() -> dict[str, Any]:
    return _cfg(
        num_classes=10, input_size=(3, 32, 32), crop_pct=1.0, mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.2435, 0.2616)
    )


_SHIPPED = shipped_cfgs()
_WEIGHTLESS = {
    "sebow_tree": _cfg(),
    "sebow_supernet": _cfg(),
    "sebow_a_vgg13": _cifar10_cfg(),
    "sebow_b_vgg13": _cifar10_cfg(),
    "sebow_c_vgg13": _cifar10_cfg(),
    "sebow_lean_vgg13": _cifar10_cfg(),
    "sebow_a_vgg13_supernet": _cifar10_cfg(),
    "sebow_b_vgg13_supernet": _cifar10_cfg(),
    "sebow_c_vgg13_supernet": _cifar10_cfg(),
}
default_cfgs = generate_default_cfgs(
    _SHIPPED
    | {name: cfg for name, cfg in _WEIGHTLESS.items() if not any(key.startswith(f"{name}.") for key in _SHIPPED)}
)


def _vgg_tree(
    variant: str,
    width: int | list[int],
    topology: list[list[int]],
    pretrained: bool,
    kwargs: dict[str, Any],
    **more: Any,
) -> nn.Module:
    model_args: dict[str, Any] = {"mother": "vgg13", "width": width, "topology": topology} | more
    model_args |= tag_args(variant, pretrained, kwargs)
    if kwargs.keys() & {"topology", "exits"}:  # The name's exits belong to its own topology.
        model_args |= {"exits": None, "exit_margins": None}
    return build(make_tree, variant, pretrained, **model_args | kwargs)


@register_model
def sebow_tree(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """A tree of any mother."""
    model_args: dict[str, Any] = {"mother": "vgg13"}
    return build(make_tree, "sebow_tree", pretrained, True, **model_args | kwargs)


@register_model
def sebow_supernet(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The search space of any mother."""
    model_args: dict[str, Any] = {"mother": "vgg13"}
    return build(make_supernet, "sebow_supernet", pretrained, True, **model_args | kwargs)


@register_model
def sebow_a_vgg13(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """SeBoW-A."""
    return _vgg_tree("sebow_a_vgg13", 96, [[0], [0, 0], [0, 1]], pretrained, kwargs)


@register_model
def sebow_b_vgg13(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """SeBoW-B."""
    return _vgg_tree("sebow_b_vgg13", 144, [[0], [0, 0], [0, 1]], pretrained, kwargs)


@register_model
def sebow_c_vgg13(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """SeBoW-C."""
    return _vgg_tree("sebow_c_vgg13", 256, [[0], [0, 0], [0, 1]], pretrained, kwargs)


@register_model
def sebow_lean_vgg13(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """A tree whose width grows with depth, as its mother's does."""
    kwargs = {"sender": "pooled"} | kwargs
    return _vgg_tree("sebow_lean_vgg13", [32, 64, 96, 160], [[0, 0], [1, 0], [0, 1, 0]], pretrained, kwargs)


@register_model
def sebow_a_vgg13_supernet(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The search space of SeBoW-A."""
    model_args: dict[str, Any] = {"mother": "vgg13", "width": 96}
    return build(make_supernet, "sebow_a_vgg13_supernet", pretrained, **model_args | kwargs)


@register_model
def sebow_b_vgg13_supernet(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The search space of SeBoW-B."""
    model_args: dict[str, Any] = {"mother": "vgg13", "width": 144}
    return build(make_supernet, "sebow_b_vgg13_supernet", pretrained, **model_args | kwargs)


@register_model
def sebow_c_vgg13_supernet(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The search space of SeBoW-C."""
    model_args: dict[str, Any] = {"mother": "vgg13", "width": 256}
    return build(make_supernet, "sebow_c_vgg13_supernet", pretrained, **model_args | kwargs)
