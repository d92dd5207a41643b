"""`sebow_look_tree`: from its arguments, which may come from a downloaded file, to a checked model."""

from collections.abc import Sequence
from dataclasses import replace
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

from ..errors import InputError, check_format
from ..mothers.looks import Look
from .build import check_size, check_state, dry_run
from .looks import FORMAT_VERSION, LookTree

_LOOKS = ("mobilenetv3_large_100.ra_in1k@160", "vit_small_patch14_dinov2.lvd142m@168")
default_cfgs = generate_default_cfgs(
    {"sebow_look_tree": {"input_size": (3, 168, 168), "pool_size": (1, 1), "crop_pct": 1.0, "interpolation": "bicubic"}}
)


class FirstLookFeatures(FeatureGetterNet):
    """What `features_only=True` returns: the levels of the first look's mother."""

    def __init__(self, model: LookTree, out_indices: int | Sequence[int] | None = None) -> None:
        mother = model.viewers[0].mother
        super().__init__(mother, min(5, len(mother.feature_info)) if out_indices is None else out_indices)


def _construct(device: torch.device | str | None = None, dtype: torch.dtype | None = None, **kwargs: Any) -> LookTree:
    with torch.device(device or torch.get_default_device()):
        return LookTree(**kwargs).to(dtype=dtype)


def _check_weights(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    saved = model.pretrained_model_args.get("looks")
    if saved is not None and list(map(Look.resolve, saved)) != model.looks:
        raise InputError("The weights were fitted with other looks, and do not fit these.")
    if model.pretrained_model_args.get("format_version") == 1:
        state = {"scale": torch.ones_like(model.scale)} | state
    return check_state(state, model, "solvers.")


@register_model
def sebow_look_tree(
    pretrained: bool = False,
    pretrained_cfg: PretrainedCfg | dict[str, Any] | str | None = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    format_version: int = FORMAT_VERSION,
    img_size: Any = None,
    **kwargs: Any,
) -> nn.Module:
    """A look tree. A new one has random weights, and takes images of its largest look's size."""
    check_format("This look tree", format_version, FORMAT_VERSION)
    kwargs.setdefault("looks", _LOOKS)
    cfg = resolve_pretrained_cfg("sebow_look_tree", pretrained_cfg, pretrained_cfg_overlay)
    sketch, cfg = dry_run(_construct, cfg, kwargs)
    size = cfg.input_size[1:]
    if pretrained_cfg is None or isinstance(pretrained_cfg, str):
        size, cfg = max(sketch.sizes), replace(cfg, mean=sketch.looks[0].mean, std=sketch.looks[0].std)

    stems = []
    for index in range(len(sketch.viewers)):
        own = getattr(get_pretrained_cfg(sketch.looks[sketch.viewer_of.index(index)].mother), "first_conv", None)
        stems += [f"viewers.{index}.mother.{name}" for name in ([own] if isinstance(own, str) else own or [])]
    cfg = replace(
        cfg,
        input_size=(cfg.input_size[0], *check_size(size if img_size is None else img_size)),
        first_conv=tuple(stems),
        classifier=tuple(f"solvers.{look}" for look in range(len(sketch.looks))),
    )
    model = build_model_with_cfg(
        _construct,
        "sebow_look_tree",
        pretrained,
        pretrained_cfg=cfg,
        pretrained_filter_fn=_check_weights,
        feature_cfg={"feature_cls": FirstLookFeatures, "out_indices": None} | kwargs.pop("feature_cfg", {}),
        **kwargs,
    )
    update_model_args(model, **sketch.model_args())
    return model
