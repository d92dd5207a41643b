"""The registered names, and the way from their arguments, which may come from a downloaded file, to a checked model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from timm.models import (
    PretrainedCfg,
    build_model_with_cfg,
    generate_default_cfgs,
    get_pretrained_cfg,
    register_model,
    resolve_pretrained_cfg,
)
from timm.models._features import FeatureGetterNet
from timm.models._input import update_model_args
from torch import Tensor, nn

from ..errors import InputError, check_format, summary
from ..models.build import DATA_FIELDS, check_size, check_state, dry_run
from .deep import FORMAT_VERSION, DeepForest, MultiLevelForest, check_backbone

_CFG = {"paper_name": "Deep Neural Decision Forests"}
default_cfgs = generate_default_cfgs({"dndf": _CFG, "dndf_resnet18": _CFG})


@register_model
def dndf(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """A deep neural decision forest on any backbone."""
    model_args: dict[str, Any] = {"backbone": "resnet10t"}
    return _build("dndf", pretrained, **model_args | kwargs)


@register_model
def dndf_resnet18(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """A deep neural decision forest on ResNet-18."""
    model_args: dict[str, Any] = {"backbone": "resnet18"}
    return _build("dndf_resnet18", pretrained, **model_args | kwargs)


class BackboneFeatures(FeatureGetterNet):
    """What `features_only=True` returns: the backbone's levels, with no forests."""

    def __init__(self, model: DeepForest, out_indices: int | Sequence[int] | None = None) -> None:
        levels = min(5, len(model.backbone.feature_info))
        super().__init__(model.backbone, levels if out_indices is None else out_indices)


def _construct(
    pretrained_backbone: bool,
    /,
    aux_levels: Sequence[int] = (),
    drop_rate: float | None = None,
    drop_path_rate: float | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    **kwargs: Any,
) -> DeepForest:
    backbone_args = {"pretrained": pretrained_backbone, "drop_rate": drop_rate, "drop_path_rate": drop_path_rate}
    make = DeepForest if aux_levels in ((), []) else partial(MultiLevelForest, aux_levels)
    with torch.device(device or torch.get_default_device()):
        return make(backbone_args=backbone_args, **kwargs).to(dtype=dtype)


def _check_weights(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """Refuse weights of another architecture. With a new `num_classes`, the backbone loads and the forests are new."""
    saved = model.pretrained_model_args.get("backbone", model.backbone_name)
    if check_backbone(saved) != check_backbone(model.backbone_name):
        raise InputError(f"The weights were trained with backbone={saved!r}, and do not fit {model.backbone_name!r}.")
    return check_state(state, model, ("norms.", "forests."))


def _build(
    variant: str,
    pretrained: bool,
    /,
    pretrained_cfg: PretrainedCfg | dict[str, Any] | str | None = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    format_version: int = FORMAT_VERSION,
    pretrained_backbone: bool = False,
    **kwargs: Any,
) -> nn.Module:
    """A new model takes its backbone's input size and normalisation. A saved one never downloads its backbone."""
    check_format("This forest", format_version, FORMAT_VERSION)
    check_backbone(kwargs["backbone"])
    theirs = get_pretrained_cfg(kwargs["backbone"])
    overlay = dict(pretrained_cfg_overlay or {})
    if pretrained_cfg is None or isinstance(pretrained_cfg, str):
        overlay = {field: getattr(theirs, field) for field in (*DATA_FIELDS, "pool_size")} | overlay
    cfg = resolve_pretrained_cfg(variant, pretrained_cfg, overlay)
    if pretrained and not (cfg.has_weights or cfg.state_dict):
        raise InputError(f"{variant} has no pretrained weights of its own: use pretrained_backbone=True instead.")
    pretrained_backbone = pretrained_backbone and not pretrained and "pretrained_model_args" not in kwargs
    if pretrained_backbone and not theirs.has_weights:
        raise InputError(f"timm has no pretrained weights for the backbone {kwargs['backbone']!r}.")

    size = check_size(kwargs.get("img_size", cfg.input_size[1:]))
    kwargs["img_size"] = size
    try:
        meta_model, cfg = dry_run(partial(_construct, False), cfg, kwargs)
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"{kwargs['backbone']} cannot be built with these settings: {summary(error)}.") from error

    stems = [theirs.first_conv] if isinstance(theirs.first_conv, str) else theirs.first_conv or []
    cfg = replace(
        cfg,
        input_size=(cfg.input_size[0], *size),
        pool_size=cfg.pool_size if size == tuple(cfg.input_size[1:]) else None,
        fixed_input_size=theirs.fixed_input_size,
        first_conv=tuple(f"backbone.{name}" for name in stems),
        classifier=tuple(f"forests.{index}" for index in range(len(meta_model.widths))),
    )
    model = build_model_with_cfg(
        partial(_construct, pretrained_backbone),
        variant,
        pretrained,
        pretrained_cfg=cfg,
        pretrained_filter_fn=_check_weights,
        feature_cfg={"feature_cls": BackboneFeatures, "out_indices": None} | kwargs.pop("feature_cfg", {}),
        **kwargs,
    )
    if pretrained and isinstance(model, DeepForest):
        for forest, width in zip(model.forests, model.widths, strict=False):
            forest.check(width)
    update_model_args(model, **meta_model.model_args())
    return model
