"""`sebow_look_tree`, and what the builder must know of a look tree."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.models import generate_default_cfgs, get_pretrained_cfg, register_model, resolve_pretrained_cfg
from timm.models._features import FeatureGetterNet
from torch import Tensor, nn

from ..core.build import CfgFields, Family, Size, State, build_model, stem_names
from ..core.imagenet import imagenet_names
from ..core.resizing import adapted
from ..core.targets import warn_of_target
from ..errors import InputError, check_format
from ..training.tasks import AnswerTask, task_for
from . import in1k
from .backbones import Look
from .model import FORMAT_VERSION, LookTree, input_look, resolve_looks

_LOOKS = ("mobilenetv3_large_100.ra_in1k@160", "vit_small_patch14_dinov2.lvd142m@168")
_NEW_CFG = {"input_size": (3, 168, 168), "pool_size": (1, 1), "crop_pct": 1.0, "interpolation": "bicubic"}
default_cfgs = generate_default_cfgs({"sebow_look_tree": _NEW_CFG, in1k.NAME: in1k.registered_cfg()})
# timm puts a tag with weights first, which would make every new tree take ImageNet's looks and classes.
default_cfgs["sebow_look_tree"].tags.reverse()
task_for.register(LookTree, AnswerTask)


class FirstLookFeatures(FeatureGetterNet):
    """What `features_only=True` returns: the levels of the first look's mother."""

    def __init__(self, model: LookTree, out_indices: int | Sequence[int] | None = None) -> None:
        mother = model.viewers[0].mother
        super().__init__(mother, min(5, len(mother.feature_info)) if out_indices is None else out_indices)
        self.scale = model.scales[0][1:]
        self.shift = model.shifts[0][1:]

    def forward(self, x: Tensor) -> list[Tensor]:
        return super().forward(adapted(x, list(x.shape[2:]), self.scale, self.shift) if self.scale else x)


def _construct(img_size: Size, **kwargs: Any) -> LookTree:
    """Each look resizes the input for itself, so `img_size` is no part of the architecture."""
    return LookTree(**kwargs)


def _describe(tree: LookTree, size: Size) -> CfgFields:
    stems: list[str] = []
    for index in range(len(tree.viewers)):
        cfg = get_pretrained_cfg(tree.looks[tree.backbone_of.index(index)].mother)
        stems += stem_names(getattr(cfg, "first_conv", None), f"viewers.{index}.mother.")
    return {
        "pool_size": (1, 1),
        "first_conv": tuple(stems),
        "classifier": tuple(f"solvers.{look}" for look in range(len(tree.looks))),
    }


def _check_saved(tree: LookTree, state: State) -> State:
    saved = tree.pretrained_model_args.get("looks")
    if saved is not None and list(map(Look.resolve, saved)) != tree.looks:
        raise InputError("The weights were fitted with other looks, and do not fit these.")
    threshold = tree.pretrained_model_args.get("threshold", tree.threshold)
    if threshold != tree.threshold and "solvers.1.recall_bias" in state:
        warn_of_target(f"at a threshold of {threshold}")
    if tree.pretrained_model_args.get("format_version") == 1:
        return {"scale": torch.ones_like(tree.scale)} | state
    return state


_LOOK_TREES = Family(
    title="This look tree",
    format_version=FORMAT_VERSION,
    construct=_construct,
    describe=_describe,
    check_saved=_check_saved,
    head=("solvers.",),
    features=FirstLookFeatures,
)


def _in1k(pretrained: bool, pretrained_cfg_overlay: CfgFields | None = None, **kwargs: Any) -> nn.Module:
    saved = in1k.saved_config()
    arguments = saved["model_args"]
    overlay: CfgFields = {"label_names": list(imagenet_names())}
    if pretrained:
        looks = resolve_looks(arguments["looks"])
        overlay["state_dict"] = in1k.assembled_weights(looks, saved["inverse_temperatures"], kwargs.get("cache_dir"))
        kwargs["pretrained_model_args"] = arguments
    overlay |= pretrained_cfg_overlay or {}
    model: Any = build_model(
        _LOOK_TREES, "sebow_look_tree", pretrained, {}, pretrained_cfg_overlay=overlay, **arguments | kwargs
    )
    model.pretrained_cfg.pop("state_dict", None)
    return model


@register_model
def sebow_look_tree(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """A look tree. A new one has random weights, and takes images of its largest look's size."""
    cfg = resolve_pretrained_cfg("sebow_look_tree", kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))
    if cfg.file == str(in1k.CONFIG):
        return _in1k(pretrained, **kwargs)
    # A later format may describe its looks in another way.
    check_format(_LOOK_TREES.title, kwargs.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    looks = resolve_looks(kwargs.setdefault("looks", _LOOKS))
    side = max(look.size for look in looks)
    new_cfg = {"input_size": (3, side, side), "mean": input_look(looks).mean, "std": input_look(looks).std}
    return build_model(_LOOK_TREES, "sebow_look_tree", pretrained, new_cfg, **kwargs)
