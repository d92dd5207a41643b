"""SeBoW's trees and supernets, as the builder makes them from a mother's name and a shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from timm.models import get_pretrained_cfg
from timm.models._features import FeatureGetterNet
from torch import nn

from ..core.build import CfgFields, Family, Size, State, build_model
from ..core.mothers import pretrained_mother
from ..core.topology import Topology
from ..errors import InputError
from . import pretrained as shipped
from .mothers import inheritance
from .mothers.blueprint import Blueprint
from .network import FORMAT_VERSION, Network
from .supernet import Supernet
from .tree import Tree

_BLUEPRINT_ARGS = ("cuts", "stem", "learner", "channels", "class_token", "shrink_to", "grid")


class SectionFeatures(FeatureGetterNet):
    """What `features_only=True` returns: the learners up to the last level asked for, with no senders or solvers."""

    def __init__(self, model: Network, out_indices: int | Sequence[int] | None) -> None:
        super().__init__(model, len(model.counts) if out_indices is None else out_indices)
        levels = self.feature_info.get("index")
        self.out_indices = levels
        for name in ("learners", "receivers"):
            if hasattr(model, name):
                del getattr(model, name)[max(levels) + 1 :]
        model.senders.clear()
        model.reset_classifier(0)


def _make_tree(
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


def _make_supernet(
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
    /,
    mother: str,
    img_size: Size,
    width: int | Sequence[int] | None = None,
    drop_path_rate: float = 0.0,
    **kwargs: Any,
) -> Network:
    blueprint_args = {name: kwargs.pop(name) for name in _BLUEPRINT_ARGS if name in kwargs}

    def resolve(sections: int | None) -> Blueprint:
        blueprint = Blueprint.resolve(mother, width, max(img_size), sections, **blueprint_args)
        return replace(blueprint, drop_path_rate=drop_path_rate)

    network = make(resolve, **kwargs)
    fixed = getattr(get_pretrained_cfg(mother), "fixed_input_size", False)
    if network.blueprint.copy and fixed and min(img_size) < max(img_size):
        raise InputError(f"{mother!r} is built for one input size, which must be square.")
    return network


def _describe(network: Network, size: Size) -> CfgFields:
    convs = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d))
    first_conv, layer = next(convs, (None, None))
    reads_pixels = layer is not None and layer.weight.shape[1] == network.in_chans
    reduction = cast(int, network.feature_info[-1]["reduction"])
    return {
        "pool_size": tuple(math.ceil(side / reduction) for side in size),
        "first_conv": first_conv if reads_pixels else None,
        "classifier": tuple(f"solvers.{key}" for key in network.solver_keys),
    }


def _check_saved(network: Network, state: State) -> State:
    ours = network.model_args()
    for key in ("topology", "exits", "cuts", "stem", "learner"):
        saved = network.pretrained_model_args.get(key)
        if saved is not None and saved != ours.get(key):
            raise InputError(f"The weights were trained with {key}={saved!r}, and do not fit {ours.get(key)!r}.")
    if shipped.is_shipped(network.pretrained_cfg.get("file")):
        remembering = [name.removesuffix("cutoffs") for name in state if name.endswith(".cutoffs")]
        return {f"{solver}least_contrast": torch.tensor(shipped.LEAST_CONTRAST) for solver in remembering} | state
    return state


TREES = Family(
    title="This model",
    format_version=FORMAT_VERSION,
    construct=partial(_construct, _make_tree),
    describe=_describe,
    check_saved=_check_saved,
    head=("solvers.",),
    features=SectionFeatures,
)
SUPERNETS = replace(TREES, construct=partial(_construct, _make_supernet))


def _inherit(network: Network, size: Size) -> None:
    args = network.model_args()
    side = args.get("shrink_to") or max(size)
    inheritance.inherit(network, pretrained_mother(args["mother"], side, network.in_chans))


def build_network(
    family: Family[Network], variant: str, pretrained: bool, new_cfg: CfgFields, /, inherit: bool = False, **kwargs: Any
) -> nn.Module:
    """As `build_model`. With `inherit`, the learners start from the mother's pretrained weights."""
    if "inherit" in kwargs.get("pretrained_model_args", {}):  # Up to release 0.5, a config could say how it began.
        inherit = False
    if inherit and kwargs.setdefault("learner", "copied") != "copied":
        raise InputError("Only copied learners can inherit the mother's weights.")
    if inherit and pretrained:
        raise InputError("pretrained=True loads a trained tree, so it cannot go with inherit=True.")
    return build_model(family, variant, pretrained, new_cfg, _inherit if inherit else None, **kwargs)
