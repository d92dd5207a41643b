"""Widths that spend a budget of MACs: a tree's under `--max-macs`, and those of the chain that it is compared with."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import timm

from ..errors import InputError
from ..mothers.blueprint import MAX_WIDTH
from ..reports.costs import measure
from ..topology import Topology

STEP = 8
# A plain ResNet with grouped convolutions needs this many.
MIN_WIDTH = 16
# Plain learners double in width from section to section, as VGG's and ResNet's own stages do.
GROWTH = (1, 2, 4, 8, 8)


def tree_width(model: dict[str, Any], counts: Sequence[int], budget: int, given: bool) -> list[int]:
    """With it no path passes the budget, whichever tree a supernet of `counts` gives. A `given` width is only checked.

    `model` is `timm.create_model`'s arguments for the tree.
    """
    # One path of this tree has a sender wherever a searched tree can have one.
    cost = partial(_dearest_path, model | {"topology": [[0] * count for count in counts[1:]]})
    least = model["width"] if given else [MIN_WIDTH] * len(counts)
    if (macs := cost(least)) > budget:
        advice = "lower --width or leave it out" if given else "raise it, or lower --img-size"
        raise InputError(f"A path of width {least} may need {macs:,} MACs, more than --max-macs {budget:,}: {advice}.")
    if given:
        return least
    if model["learner"] == "plain":
        return _widest(cost, least, GROWTH[: len(counts)], budget)
    usual: Any = timm.create_model(**model, topology=Topology.chain(len(counts)), device="meta")
    return _widest(cost, least, usual.blueprint.width, budget)


def equal_chain(model: dict[str, Any], macs: int) -> dict[str, Any]:
    """The arguments of a chain that spends on its learners what this tree's mean path spends on its senders."""
    chain = model | {"topology": Topology.chain(len(model["cuts"])).parents}
    if model["learner"] == "copied":  # Their senders cost next to nothing.
        return chain
    return chain | {"width": _widest(partial(_dearest_path, chain), model["width"], model["width"], macs)}


def _dearest_path(model: dict[str, Any], width: list[int]) -> int:
    sketch = timm.create_model(**model | {"width": width}, device="meta")
    return max(path.macs for path in measure(sketch, (3, model["img_size"], model["img_size"]))[1])


def _widest(cost: Callable[[list[int]], int], least: Sequence[int], shape: Sequence[int], budget: int) -> list[int]:
    """In the proportions of `shape`. The last section, whose steps are the cheapest, takes up what is left."""

    def last_fitting(widths: list[list[int]]) -> list[int]:
        return widths[max(0, bisect_right(widths, budget, key=cost) - 1)]

    *first, last = last_fitting(
        [
            [max(low, STEP * (steps * part // max(shape))) for low, part in zip(least, shape, strict=True)]
            for steps in range(MAX_WIDTH // STEP + 1)
        ]
    )
    return last_fitting([[*first, width] for width in range(last, MAX_WIDTH + 1, STEP)])
