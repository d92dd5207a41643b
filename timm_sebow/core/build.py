"""The one way from `timm.create_model`'s arguments, which may come from a downloaded file, to a checked model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from timm.layers import to_2tuple
from timm.models import PretrainedCfg, build_model_with_cfg, get_pretrained_cfg, resolve_pretrained_cfg
from timm.models._features import FeatureGetterNet
from torch import Tensor, nn

from ..errors import InputError, check_format, check_int
from .base import ModelArgs, TimmModel
from .mothers import MAX_PARAMS
from .solver import CALIBRATION, MEMORY

MAX_IMG_SIZE = 4096
_DATA_FIELDS = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")
# timm's builder takes these for itself.
_LOADER_ARGS = ("cache_dir", "feature_cls", "features_only", "out_indices", "pretrained_model_args")

Model = TypeVar("Model", bound=TimmModel)
State = dict[str, Tensor]
Size = tuple[int, ...]
CfgFields = dict[str, Any]
"""Some fields of a `PretrainedCfg`."""


@dataclass(frozen=True, kw_only=True)
class Family(Generic[Model]):
    """What the builder must know of one kind of model.

    Args:
        title: What a message calls such a model.
        format_version: The newest that this release reads, and the one that it writes.
        construct: From `img_size` and the other arguments to a model. It downloads nothing.
        describe: The fields of `pretrained_cfg` that follow from a model and its input size, such as `classifier`.
        check_saved: Refuses weights that were saved for another architecture, and brings those of an older format up
            to date. Their arguments are the model's `pretrained_model_args`.
        head: How the names begin of the weights that a new `num_classes` replaces.
        features: What `features_only=True` wraps the model in.
    """

    title: str
    format_version: int
    construct: Callable[..., Model]
    describe: Callable[[Model, Size], CfgFields]
    check_saved: Callable[[Model, State], State]
    head: tuple[str, ...]
    features: type[FeatureGetterNet]


def build_model(
    family: Family[Model],
    variant: str,
    pretrained: bool,
    new_cfg: CfgFields,
    initialise: Callable[[Model, Size], None] | None = None,
    /,
    pretrained_cfg: PretrainedCfg | CfgFields | str | None = None,
    pretrained_cfg_overlay: CfgFields | None = None,
    format_version: int | None = None,
    img_size: int | Sequence[int] | None = None,
    feature_cfg: dict[str, object] | None = None,
    **kwargs: Any,
) -> nn.Module:
    """Build a registered model. Every argument is checked on the meta device first, so a bad one takes no memory.

    Args:
        family: The kind of model.
        variant: Its registered name.
        pretrained: Whether to load its weights.
        new_cfg: The preprocessing of a model that does not come from a saved config, such as its mother's.
        initialise: Gives the real model its first weights, if they are not to be random.
        pretrained_cfg, pretrained_cfg_overlay, feature_cfg: As in timm.
        format_version: That of a saved config.
        img_size: By default, that of the config.
        kwargs: For `family.construct`, and timm's own, such as `features_only`.
    """
    if format_version is not None:
        check_format(family.title, format_version, family.format_version)
    overlay = pretrained_cfg_overlay or {}
    if pretrained_cfg is None or isinstance(pretrained_cfg, str):
        overlay = new_cfg | overlay
    cfg = resolve_pretrained_cfg(variant, pretrained_cfg, overlay)
    size = _check_size(cfg.input_size[1:] if img_size is None else img_size)

    construct = partial(_placed, family.construct, img_size=size)
    meta_model, cfg = _dry_run(construct, cfg, kwargs)
    if size != tuple(cfg.input_size[1:]):
        cfg = replace(cfg, input_size=(cfg.input_size[0], *size), pool_size=None)
    cfg = replace(cfg, **family.describe(meta_model, size))

    def create(**arguments: Any) -> Model:
        model = construct(**arguments)
        if initialise:
            initialise(model, size)
        return model

    def checked(state: State, model: Model) -> State:
        return _check_state(family.check_saved(model, state), model, family.head)

    return build_model_with_cfg(
        create,
        variant,
        pretrained,
        pretrained_cfg=cfg,
        pretrained_filter_fn=checked,
        feature_cfg={"feature_cls": family.features, "out_indices": None} | (feature_cfg or {}),
        **kwargs,
    )


def preprocessing_of(name: str) -> CfgFields:
    """How a registered timm model's images are prepared."""
    cfg = get_pretrained_cfg(name) or PretrainedCfg()
    return {field: getattr(cfg, field) for field in _DATA_FIELDS}


def stem_names(first_conv: str | Sequence[str] | None, prefix: str = "") -> tuple[str, ...]:
    """A config's `first_conv` in one form, as the layers are named in a model that holds them under `prefix`."""
    names = [first_conv] if isinstance(first_conv, str) else first_conv or []
    return tuple(prefix + name for name in names)


def _check_size(img_size: object) -> Size:
    size = tuple(to_2tuple(img_size))
    check_int("The number of sides in img_size", len(size), 2, 2)
    return tuple(check_int("img_size", side, 1, MAX_IMG_SIZE) for side in size)


def _placed(
    construct: Callable[..., Model],
    /,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    **arguments: object,
) -> Model:
    with torch.device(device or torch.get_default_device()):
        return construct(**arguments).to(dtype=dtype)


def _dry_run(construct: Callable[..., Model], cfg: PretrainedCfg, kwargs: ModelArgs) -> tuple[Model, PretrainedCfg]:
    """The model on the meta device, and `cfg` without names of classes that the model does not have."""
    arguments = {name: value for name, value in kwargs.items() if name not in _LOADER_ARGS}
    model = construct(**{"num_classes": cfg.num_classes} | arguments | {"device": "meta"})
    values = sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))
    if values > MAX_PARAMS:
        raise InputError(f"This model would have {values:,} parameters, and the limit is {MAX_PARAMS:,}.")
    if model.num_classes != cfg.num_classes:
        cfg = replace(cfg, label_names=None, label_descriptions=None)
    return model, cfg


def _check_state(state: State, model: TimmModel, head: tuple[str, ...]) -> State:
    """The weights to load, if they are this model's. With a new `num_classes`, timm would load a part in silence."""
    cfg = model.pretrained_cfg
    wanted = model.state_dict()
    if model.num_classes != cfg["num_classes"]:
        state = _without(state, head)
        wanted = _without(wanted, head)
    adapted = []
    if model.in_chans != cfg["input_size"][0]:
        adapted = [f"{name}.weight" for name in stem_names(cfg.get("first_conv"))]
    for name in sorted(wanted.keys() | state.keys()):
        if name.startswith("solvers.") and name.endswith(MEMORY + CALIBRATION):  # A solver checks these itself.
            continue
        if name not in state or name not in wanted:
            problem = "missing" if name in wanted else "extra"
            raise InputError(f"The weights do not fit this model: {name} is {problem}.")
        if name not in adapted and state[name].shape != wanted[name].shape:
            shapes = f"{list(state[name].shape)}, not {list(wanted[name].shape)}"
            raise InputError(f"The weights do not fit this model: {name} is {shapes}.")
    return state


def _without(state: Mapping[str, Tensor], head: tuple[str, ...]) -> State:
    return {name: tensor for name, tensor in state.items() if not name.startswith(head)}
