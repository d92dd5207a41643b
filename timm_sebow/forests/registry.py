"""The deep forests' registered names, and what the builder must know of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from timm.models import generate_default_cfgs, get_pretrained_cfg, register_model, resolve_pretrained_cfg
from timm.models._features import FeatureGetterNet
from torch import nn

from ..core.build import CfgFields, Family, Size, State, build_model, preprocessing_of, stem_names
from ..core.mothers import check_mother, create
from ..errors import InputError, as_input_error
from .deep import FORMAT_VERSION, DeepForest, MultiLevelForest

_CFG = {"paper_name": "Deep Neural Decision Forests"}
default_cfgs = generate_default_cfgs({"dndf": _CFG, "dndf_resnet18": _CFG})


@register_model
def dndf(pretrained: bool = False, backbone: str = "resnet10t", **kwargs: Any) -> nn.Module:
    """A deep neural decision forest on any backbone."""
    return _build("dndf", pretrained, backbone, **kwargs)


@register_model
def dndf_resnet18(pretrained: bool = False, backbone: str = "resnet18", **kwargs: Any) -> nn.Module:
    """A deep neural decision forest on ResNet-18."""
    return _build("dndf_resnet18", pretrained, backbone, **kwargs)


class BackboneFeatures(FeatureGetterNet):
    """What `features_only=True` returns: the backbone's levels, with no forests."""

    def __init__(self, model: DeepForest, out_indices: int | Sequence[int] | None = None) -> None:
        levels = min(5, len(model.backbone.feature_info))
        super().__init__(model.backbone, levels if out_indices is None else out_indices)


def _construct(backbone: str, aux_levels: Sequence[int] = (), **kwargs: Any) -> DeepForest:
    make = DeepForest if aux_levels in ((), []) else partial(MultiLevelForest, aux_levels)
    with as_input_error(f"{backbone} cannot be built with these settings", AssertionError, RuntimeError):
        return make(backbone=backbone, **kwargs)


def _describe(model: DeepForest, size: Size) -> CfgFields:
    backbone_cfg = get_pretrained_cfg(model.backbone_name)
    return {
        "fixed_input_size": backbone_cfg.fixed_input_size,
        "first_conv": stem_names(backbone_cfg.first_conv, "backbone."),
        "classifier": tuple(f"forests.{index}" for index in range(len(model.widths))),
    }


def _check_saved(model: DeepForest, state: State) -> State:
    saved = model.pretrained_model_args.get("backbone", model.backbone_name)
    if check_mother(saved, "backbone") != check_mother(model.backbone_name):
        raise InputError(f"The weights were trained with backbone={saved!r}, and do not fit {model.backbone_name!r}.")
    return state


_FORESTS = Family(
    title="This forest",
    format_version=FORMAT_VERSION,
    construct=_construct,
    describe=_describe,
    check_saved=_check_saved,
    head=("norms.", "forests."),
    features=BackboneFeatures,
)


def _load_backbone(model: DeepForest, size: Size) -> None:
    pretrained = create(model.backbone_name, size, model.in_chans, pretrained=True, global_pool=model.pool_type)
    model.backbone.load_state_dict(pretrained.state_dict())


def _build(
    variant: str, pretrained: bool, /, backbone: str, pretrained_backbone: bool = False, **kwargs: Any
) -> nn.Module:
    """A new model takes its backbone's input size and normalisation. A saved one never downloads its backbone."""
    check_mother(backbone, "backbone")
    backbone_cfg = get_pretrained_cfg(backbone)
    cfg = resolve_pretrained_cfg(variant, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))
    if pretrained and not (cfg.has_weights or cfg.state_dict):
        raise InputError(f"{variant} has no pretrained weights of its own: use pretrained_backbone=True instead.")
    pretrained_backbone = pretrained_backbone and not pretrained and "pretrained_model_args" not in kwargs
    if pretrained_backbone and not backbone_cfg.has_weights:
        raise InputError(f"timm has no pretrained weights for the backbone {backbone!r}.")

    new_cfg = preprocessing_of(backbone) | {"pool_size": backbone_cfg.pool_size}
    initialise = _load_backbone if pretrained_backbone else None
    model = build_model(_FORESTS, variant, pretrained, new_cfg, initialise, backbone=backbone, **kwargs)
    if pretrained and isinstance(model, DeepForest):
        for forest, width in zip(model.forests, model.widths, strict=False):
            forest.check(width)
    return model
