"""Widths that spend a budget of MACs: a tree's under `--max-macs`, and those of the chain that it is compared with."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import timm

from ..errors import InputError
from ..mothers.blueprint import MAX_WIDTH
from ..reports.costs import measure
from ..search.exits import with_exits
from ..topology import Topology

STEP = 8
# A plain ResNet with grouped convolutions needs this many.
MIN_WIDTH = 16
# Plain learners double in width from section to section, as VGG's and ResNet's own stages do.
GROWTH = (1, 2, 4, 8, 8)
# A chain runs its last section for every image. These proportions lie amid the best that were found for one.
CHAIN_GROWTH = (3, 5, 10, 16, 16)
# Widths are chosen so that this share of the images can go on past the last exit.
ONWARD = 0.35


class Spending(NamedTuple):
    """`exit_budget` is None if every path keeps the budget, so that the tree needs no exits."""

    width: list[int]
    exit_budget: int | None


class _Paths(NamedTuple):
    """MACs, at worst: of an image that takes its last exit, and of one that takes none."""

    short: int
    long: int

    @property
    def mean(self) -> int:
        return round(self.short + ONWARD * (self.long - self.short))


def dearest_tree(counts: Sequence[int]) -> Topology:
    """One path of it has a sender wherever a tree from a supernet of `counts` can have one."""
    return Topology([[0] * count for count in counts[1:]])


def spend(model: dict[str, Any], topology: Topology, budget: int, given: bool, exits: bool) -> Spending:
    """`model` is `timm.create_model`'s arguments. A `given` width is only checked, and gets `exits` only if it must."""
    plain = model | {"topology": topology}
    cost = partial(_paths, plain | with_exits(topology) if exits else plain)
    least = model["width"] if given else [MIN_WIDTH] * len(topology.counts)
    if (macs := min(cost(least).short, _paths(plain, least).long)) > budget:
        advice = "lower --width or leave it out" if given else "raise it, or lower --img-size"
        raise InputError(f"A path of width {least} may need {macs:,} MACs, more than --max-macs {budget:,}: {advice}.")
    width = least
    if not given:
        usual: Any = timm.create_model(**plain, device="meta")
        shape = GROWTH[: len(least)] if model["learner"] == "plain" else usual.blueprint.width
        width = _widest(lambda each: cost(each).mean, least, shape, budget)
    return Spending(width, budget if _paths(plain, width).long > budget else None)


def usual_budget(model: dict[str, Any], topology: Topology) -> int:
    """The mean that a tree of this width has when its exits take their usual share."""
    return _paths(model | with_exits(topology), model["width"]).mean


def equal_chain(model: dict[str, Any], macs: int) -> dict[str, Any]:
    """The arguments of a chain that costs what this tree's mean path does. It spends the senders' MACs on learners."""
    chain, width = _as_chain(model), model["width"]
    if model["learner"] == "copied":  # Their senders cost next to nothing.
        return chain
    if _paths(chain, width).long > macs:  # The tree has exits, and its proportions are made for them.
        return best_chain(model, macs)
    return chain | {"width": _widest(lambda each: _paths(chain, each).long, width, width, macs)}


def best_chain(model: dict[str, Any], macs: int) -> dict[str, Any]:
    chain, least = _as_chain(model), [min(each, MIN_WIDTH) for each in model["width"]]
    return chain | {"width": _widest(lambda each: _paths(chain, each).long, least, CHAIN_GROWTH[: len(least)], macs)}


def _as_chain(model: dict[str, Any]) -> dict[str, Any]:
    return model | {"topology": Topology.chain(len(model["cuts"])).parents}


def _paths(model: dict[str, Any], width: list[int]) -> _Paths:
    sketch: Any = timm.create_model(**model | {"width": width}, device="meta")
    topology = sketch.topology
    costs = measure(sketch, (3, model["img_size"], model["img_size"]))[1]
    macs = {solver: cost.macs for solver, cost in zip(topology.solvers, costs, strict=True)}
    exits = {node for node in macs if sketch.exit_margins() and topology.children(node)}
    short = (cost for solver, cost in macs.items() if solver in exits or exits.isdisjoint(topology.path(solver)))
    return _Paths(max(short), max(macs.values()))


def _widest(cost: Callable[[list[int]], int], least: Sequence[int], shape: Sequence[int], budget: int) -> list[int]:
    """In the proportions of `shape`. What is left goes, a step at a time, to the section furthest behind them."""
    scaled = [
        [max(low, STEP * (steps * part // max(shape))) for low, part in zip(least, shape, strict=True)]
        for steps in range(MAX_WIDTH // STEP + 1)
    ]
    width = scaled[max(0, bisect_right(scaled, budget, key=cost) - 1)]
    growing = set(range(len(width)))
    while growing:
        section = min(growing, key=lambda each: ((width[each] + STEP) / shape[each], each))
        wider = [each + STEP * (index == section) for index, each in enumerate(width)]
        if wider[section] <= MAX_WIDTH and cost(wider) <= budget:
            width = wider
        else:
            growing.remove(section)
    return width
