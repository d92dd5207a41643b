"""Looks with their mothers' pretrained weights."""

from collections.abc import Sequence
from typing import cast

import timm
from timm.models import PretrainedCfg, get_pretrained_cfg

from ..core.mothers import check_pretrained
from ..errors import InputError, summary
from .backbones import Look, Viewer
from .model import LookTree


def pretrained_viewers(looks: Sequence[Look]) -> list[Viewer]:
    """One for each look. If some cannot be downloaded, the error names them all."""
    for look in looks:
        check_pretrained(look.mother)
    viewers = []
    failures: dict[str, str] = {}
    for look in looks:
        try:
            if look.mother not in failures:
                viewers.append(_pretrained_viewer(look))
        except InputError:
            raise
        except Exception as error:  # The Hub client, torch.hub and safetensors each raise their own.
            failures[look.mother] = summary(error)
    if failures:
        configs = [get_pretrained_cfg(name) or PretrainedCfg() for name in failures]
        wanted = " and ".join(cfg.hf_hub_id or cfg.url or name for cfg, name in zip(configs, failures, strict=True))
        raise InputError(
            f"This needs to download {wanted} from huggingface.co, once, and cannot ({next(iter(failures.values()))}): "
            "connect to the network, or copy the Hugging Face cache from a machine that has them."
        )
    return viewers


def _pretrained_viewer(look: Look) -> Viewer:
    try:
        return Viewer(look, [look.size], pretrained=True).eval()
    except RuntimeError as error:
        own_size = Look.resolve(look.mother).size
        Viewer(look, [own_size], pretrained=True)  # If this fails too, the size is not to blame.
        raise InputError(
            f"The weights of {look.mother} do not fit {look.size}-pixel images: give {look.mother}@{own_size}."
        ) from error


def shared_viewer(looks: Sequence[Look], viewers: Sequence[Viewer]) -> Viewer:
    """One viewer for looks that differ only in size, from the viewers of each."""
    cfg = get_pretrained_cfg(looks[0].mother)
    if len(looks) == 1 or not (cfg and cfg.fixed_input_size):
        return viewers[0]
    largest = max(range(len(looks)), key=lambda place: looks[place].size)
    shared = Viewer(looks[0], {look.size for look in looks})
    shared.load_state_dict(viewers[largest].state_dict())
    return shared.eval()


def look_tree(looks: Sequence[Look], classes: int, viewers: Sequence[Viewer], **arguments: object) -> LookTree:
    """A tree of these looks' `viewers`, with new solvers."""
    described = [look.to_json() for look in looks]
    tree = cast(LookTree, timm.create_model("sebow_look_tree", looks=described, num_classes=classes, **arguments))
    for index in range(len(tree.viewers)):
        places = [place for place, viewer in enumerate(tree.viewer_of) if viewer == index]
        tree.viewers[index] = shared_viewer([looks[place] for place in places], [viewers[place] for place in places])
    return tree.eval()
