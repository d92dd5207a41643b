"""Looks with their mothers' pretrained weights."""

from collections.abc import Collection, Sequence
from typing import Any

import timm
from timm.models import get_pretrained_cfg

from ..errors import InputError, summary
from ..mothers import check_pretrained
from ..mothers.looks import Look, Viewer


def pretrained_viewers(looks: Sequence[Look]) -> list[Viewer]:
    """One for each look. If some cannot be had, the error names them all."""
    for look in looks:
        check_pretrained(look.mother)
    viewers, failures = [], {}
    for look in looks:
        try:
            viewers += [] if look.mother in failures else [_viewer(look, [look.size])]
        except InputError:
            raise
        except Exception as error:  # The Hub client, torch.hub and safetensors each raise their own.
            failures[look.mother] = summary(error)
    if failures:
        sources: list[Any] = [get_pretrained_cfg(name) for name in failures]
        wanted = " and ".join(cfg.hf_hub_id or cfg.url or name for cfg, name in zip(sources, failures, strict=True))
        raise InputError(
            f"This needs to download {wanted} from huggingface.co, once, and cannot ({next(iter(failures.values()))}): "
            "connect to the network, or copy the Hugging Face cache from a machine that has them."
        )
    return viewers


def _viewer(look: Look, sizes: Collection[int]) -> Viewer:
    return Viewer(look, sizes, pretrained=True).eval()


def look_tree(looks: Sequence[Look], classes: int, viewers: Sequence[Viewer] | None = None, **arguments: Any) -> Any:
    """With pretrained mothers and new solvers. `viewers` are those of the looks, if they are loaded already."""
    viewers = viewers or pretrained_viewers(looks)
    tree: Any = timm.create_model(
        "sebow_look_tree", looks=[look.to_json() for look in looks], num_classes=classes, **arguments
    )
    for index in range(len(tree.viewers)):
        own = [place for place, each in enumerate(tree.viewer_of) if each == index]
        sizes = {looks[place].size for place in own}
        tree.viewers[index] = viewers[own[0]] if len(sizes) == 1 else _viewer(looks[own[0]], sizes)
    return tree.eval()
