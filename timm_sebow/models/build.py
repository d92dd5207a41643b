"""From `timm.create_model`'s arguments, which may come from a downloaded file, to a checked model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from timm.layers import to_2tuple
from timm.models import PretrainedCfg, build_model_with_cfg, get_pretrained_cfg, resolve_pretrained_cfg
from timm.models._features import FeatureGetterNet
from timm.models._input import update_model_args
from torch import Tensor, nn

from ..errors import InputError, check_format, check_int
from ..mothers import MAX_PARAMS, Blueprint, check_registered, inheritance
from ..topology import Topology
from .network import FORMAT_VERSION, Network
from .solver import MEMORY
from .supernet import Supernet
from .tree import Tree

MAX_IMG_SIZE = 4096
DATA_FIELDS = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")
LOADER_ARGS = ("cache_dir", "feature_cfg", "feature_cls", "features_only", "out_indices", "pretrained_model_args")


def make_tree(
    resolve: Callable[..., Blueprint],
    topology: Topology | Sequence[Sequence[int]] | None = None,
    exits: Sequence[Sequence[int]] | None = None,
    sections: int | None = None,
    **kwargs: Any,
) -> Tree:
    if topology is None:
        sections = len(resolve(sections=sections).cuts)
        topology = [[0]] * (sections - 2) + [[0, 0]] if sections > 1 else []
    if isinstance(topology, Topology):
        exits = topology.exits if exits is None else exits
        topology = topology.parents
    shape = Topology(topology, () if exits is None else exits)
    if sections not in (None, len(shape.counts)):
        raise InputError(f"The topology has {len(shape.counts)} sections, but sections={sections!r}.")
    return Tree(resolve(sections=len(shape.counts)), shape, **kwargs)


def make_supernet(
    resolve: Callable[..., Blueprint],
    learners: Sequence[int] | None = None,
    sections: int | None = None,
    **kwargs: Any,
) -> Supernet:
    if sections is None and isinstance(learners, list | tuple):
        sections = len(learners)
    return Supernet(resolve(sections=sections), learners, **kwargs)


def _construct(
    make: Callable[..., Network],
    mother: str,
    img_size: Sequence[int],
    width: int | Sequence[int] | None = None,
    cuts: Sequence[str] | None = None,
    stem: str | None = None,
    learner: str | None = None,
    channels: object = None,
    class_token: bool = False,
    shrink_to: int | None = None,
    grid: int | None = None,
    inherit: bool = False,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    **kwargs: Any,
) -> Network:
    size = max(img_size)
    resolve = partial(
        Blueprint.resolve,
        mother,
        width,
        size,
        cuts=cuts,
        stem=stem,
        learner=learner,
        channels=channels,
        class_token=class_token,
        shrink_to=shrink_to,
        grid=grid,
    )
    with torch.device(device or torch.get_default_device()):
        network = make(resolve, **kwargs)
    fixed = getattr(get_pretrained_cfg(mother), "fixed_input_size", False)
    if network.blueprint.copy and fixed and min(img_size) < size:
        raise InputError(f"{mother!r} is built for one input size, which must be square.")
    if inherit:
        inheritance.inherit(network, inheritance.pretrained_mother(mother, shrink_to or size, network.in_chans))
    return network.to(dtype=dtype)


class SectionFeatures(FeatureGetterNet):
    """What `features_only=True` returns: the learners up to the last level asked for, with no senders or solvers."""

    def __init__(self, model: Any, out_indices: int | Sequence[int]) -> None:
        super().__init__(model, out_indices)
        levels = self.feature_info.get("index")
        self.out_indices = levels
        for name in ("learners", "receivers"):
            if hasattr(model, name):
                del getattr(model, name)[max(levels) + 1 :]
        model.senders.clear()
        model.reset_classifier(0)


def _check_weights(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """Refuse weights of another architecture. With a new `num_classes`, timm itself would load a part in silence."""
    ours = model.model_args()
    for key in ("topology", "exits", "cuts", "stem", "learner"):
        saved = model.pretrained_model_args.get(key)
        if saved is not None and saved != ours.get(key):
            raise InputError(f"The weights were trained with {key}={saved!r}, and do not fit {ours.get(key)!r}.")

    return check_state(state, model, "solvers.")


def check_state(state: dict[str, Tensor], model: Any, head: str | tuple[str, ...]) -> dict[str, Tensor]:
    """The weights to load, if they are this model's. With a new `num_classes`, those under `head` are left out."""
    cfg, own = model.pretrained_cfg, model.state_dict()
    if model.num_classes != cfg["num_classes"]:
        state, own = ({name: each[name] for name in each if not name.startswith(head)} for each in (state, own))
    stems = [cfg["first_conv"]] if isinstance(cfg.get("first_conv"), str) else cfg.get("first_conv") or []
    adapted = [f"{name}.weight" for name in stems if model.in_chans != cfg["input_size"][0]]
    for name in sorted(own.keys() | state.keys()):
        if name.startswith("solvers.") and name.endswith(MEMORY):  # A solver checks these itself.
            continue
        if name not in state or name not in own:
            raise InputError(f"The weights do not fit this model: {name} is {'missing' if name in own else 'extra'}.")
        if name not in adapted and state[name].shape != own[name].shape:
            shapes = f"{list(state[name].shape)}, not {list(own[name].shape)}"
            raise InputError(f"The weights do not fit this model: {name} is {shapes}.")
    return state


def check_size(img_size: Any) -> tuple[int, ...]:
    size = tuple(to_2tuple(img_size))
    check_int("The number of sides in img_size", len(size), 2, 2)
    return tuple(check_int("img_size", side, 1, MAX_IMG_SIZE) for side in size)


def dry_run(construct: Callable[..., Any], cfg: PretrainedCfg, kwargs: dict[str, Any]) -> tuple[Any, PretrainedCfg]:
    """Check every argument, with no memory. Returns the model on the meta device, and `cfg` without stale names."""
    arguments = {"num_classes": cfg.num_classes} | {k: v for k, v in kwargs.items() if k not in LOADER_ARGS}
    sketch = construct(**arguments | {"device": "meta"})
    values = sum(tensor.numel() for tensor in (*sketch.parameters(), *sketch.buffers()))
    if values > MAX_PARAMS:
        raise InputError(f"This model would have {values:,} parameters, and the limit is {MAX_PARAMS:,}.")
    same = sketch.num_classes == cfg.num_classes
    return sketch, cfg if same else replace(cfg, label_names=None, label_descriptions=None)


def build(
    make: Callable[..., Network],
    variant: str,
    pretrained: bool,
    data_from_mother: bool = False,
    /,
    pretrained_cfg: PretrainedCfg | dict[str, Any] | str | None = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    format_version: int = FORMAT_VERSION,
    inherit: bool = False,
    **kwargs: Any,
) -> nn.Module:
    """Build a registered model. With `data_from_mother`, a new one takes its input size and normalisation."""
    check_format("This model", format_version, FORMAT_VERSION)
    if inherit and kwargs.setdefault("learner", "copied") != "copied":
        raise InputError("Only copied learners can inherit the mother's weights.")
    if inherit and pretrained:
        raise InputError("pretrained=True loads a trained tree, so it cannot go with inherit=True.")
    overlay = dict(pretrained_cfg_overlay or {})
    if data_from_mother and (pretrained_cfg is None or isinstance(pretrained_cfg, str)):
        check_registered("mother", kwargs["mother"])
        original = get_pretrained_cfg(kwargs["mother"])
        overlay = {field: getattr(original, field) for field in DATA_FIELDS} | overlay
    cfg = resolve_pretrained_cfg(variant, pretrained_cfg, overlay)

    size = check_size(kwargs.pop("img_size", cfg.input_size[1:]))
    construct = partial(_construct, make, img_size=size)
    sketch, cfg = dry_run(construct, cfg, kwargs)

    convs = ((name, layer) for name, layer in sketch.named_modules() if isinstance(layer, nn.Conv2d))
    first_conv, layer = next(convs, (None, None))
    reads_pixels = layer is not None and layer.weight.shape[1] == sketch.in_chans
    cfg = replace(
        cfg,
        input_size=(cfg.input_size[0], *size),
        pool_size=tuple(math.ceil(side / sketch.feature_info[-1]["reduction"]) for side in size),
        first_conv=first_conv if reads_pixels else None,
        classifier=tuple(f"solvers.{key}" for key in sketch.solver_keys),
    )
    feature_cfg = {"feature_cls": SectionFeatures, "out_indices": len(sketch.counts)} | kwargs.pop("feature_cfg", {})
    model = build_model_with_cfg(
        partial(construct, inherit=inherit),
        variant,
        pretrained,
        pretrained_cfg=cfg,
        pretrained_filter_fn=_check_weights,
        feature_cfg=feature_cfg,
        **kwargs,
    )
    # So that timm's own `save_for_hf` and `push_to_hf_hub` record the whole architecture too.
    update_model_args(model, **sketch.model_args())
    return model
