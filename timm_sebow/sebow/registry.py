"""The registered names. SeBoW: Chen et al., "Self-born Wiring for Neural Trees", ICCV 2021."""

from typing import Any

from timm.models import generate_default_cfgs, register_model
from torch import nn

from ..core.base import ModelArgs
from ..core.build import CfgFields, preprocessing_of
from ..core.mothers import check_registered
from .construction import SUPERNETS, TREES, build_network
from .pretrained import shipped_cfgs, tag_args

_CFG: CfgFields = {"paper_name": "Self-born Wiring for Neural Trees"}
_CIFAR10_CFG = _CFG | {
    "num_classes": 10,
    "input_size": (3, 32, 32),
    "crop_pct": 1.0,
    "mean": (0.4914, 0.4822, 0.4465),
    "std": (0.247, 0.2435, 0.2616),
}
_SHIPPED = shipped_cfgs()
_WEIGHTLESS = {
    "sebow_tree": _CFG,
    "sebow_supernet": _CFG,
    "sebow_a_vgg13": _CIFAR10_CFG,
    "sebow_b_vgg13": _CIFAR10_CFG,
    "sebow_c_vgg13": _CIFAR10_CFG,
    "sebow_lean_vgg13": _CIFAR10_CFG,
    "sebow_a_vgg13_supernet": _CIFAR10_CFG,
    "sebow_b_vgg13_supernet": _CIFAR10_CFG,
    "sebow_c_vgg13_supernet": _CIFAR10_CFG,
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
    kwargs: ModelArgs,
) -> nn.Module:
    model_args: ModelArgs = {"mother": "vgg13", "width": width, "topology": topology}
    model_args |= tag_args(variant, pretrained, kwargs)
    if kwargs.keys() & {"topology", "exits"}:  # The name's exits belong to its own topology.
        model_args |= {"exits": None, "exit_margins": None}
    return build_network(TREES, variant, pretrained, {}, **model_args | kwargs)


def _vgg_supernet(variant: str, width: int, pretrained: bool, kwargs: ModelArgs) -> nn.Module:
    model_args: ModelArgs = {"mother": "vgg13", "width": width}
    return build_network(SUPERNETS, variant, pretrained, {}, **model_args | kwargs)


@register_model
def sebow_tree(pretrained: bool = False, mother: str = "vgg13", **kwargs: Any) -> nn.Module:
    """A tree of any mother."""
    check_registered("mother", mother)
    return build_network(TREES, "sebow_tree", pretrained, preprocessing_of(mother), mother=mother, **kwargs)


@register_model
def sebow_supernet(pretrained: bool = False, mother: str = "vgg13", **kwargs: Any) -> nn.Module:
    """The search space of any mother."""
    check_registered("mother", mother)
    return build_network(SUPERNETS, "sebow_supernet", pretrained, preprocessing_of(mother), mother=mother, **kwargs)


@register_model
def sebow_a_vgg13(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """SeBoW-A."""
    return _vgg_tree("sebow_a_vgg13", 96, [[0], [0, 0], [0, 1]], pretrained, kwargs)


@register_model
def sebow_b_vgg13(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """SeBoW-B."""
    return _vgg_tree("sebow_b_vgg13", 144, [[0], [0, 0], [0, 1]], pretrained, kwargs)


@register_model
def sebow_c_vgg13(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """SeBoW-C."""
    return _vgg_tree("sebow_c_vgg13", 256, [[0], [0, 0], [0, 1]], pretrained, kwargs)


@register_model
def sebow_lean_vgg13(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """A tree whose width grows with depth, as its mother's does."""
    kwargs = {"sender": "pooled"} | kwargs
    return _vgg_tree("sebow_lean_vgg13", [32, 64, 96, 160], [[0, 0], [1, 0], [0, 1, 0]], pretrained, kwargs)


@register_model
def sebow_a_vgg13_supernet(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """The search space of SeBoW-A."""
    return _vgg_supernet("sebow_a_vgg13_supernet", 96, pretrained, kwargs)


@register_model
def sebow_b_vgg13_supernet(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """The search space of SeBoW-B."""
    return _vgg_supernet("sebow_b_vgg13_supernet", 144, pretrained, kwargs)


@register_model
def sebow_c_vgg13_supernet(pretrained: bool = False, **kwargs: object) -> nn.Module:
    """The search space of SeBoW-C."""
    return _vgg_supernet("sebow_c_vgg13_supernet", 256, pretrained, kwargs)
