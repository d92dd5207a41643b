"""Widths that spend a budget of MACs: a tree's under `--max-macs`, and those of the chain that it is compared with."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..core.topology import Topology
from ..errors import InputError
from .defaults import GROWTH, ONWARD
from .exits import with_exits
from .mothers.blueprint import MAX_WIDTH
from .spec import TreeSpec

STEP = 8
# A plain ResNet with grouped convolutions needs this many.
MIN_WIDTH = 16
# A chain runs its last section for every image. These proportions lie amid the best that were found for one.
CHAIN_GROWTH = (3, 5, 10, 16, 16)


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


def costliest_tree(counts: Sequence[int]) -> Topology:
    """One path of it has a sender wherever a tree from a supernet of `counts` can have one."""
    return Topology([[0] * count for count in counts[1:]])


def spend(spec: TreeSpec, topology: Topology, budget: int, given: bool, exits: bool) -> Spending:
    """A `given` width is only checked, and gets `exits` only if it must."""
    plain = spec.shaped(topology)
    cost = partial(_paths, with_exits(spec, topology) if exits else plain)
    least = list(spec.width or ()) if given else [MIN_WIDTH] * len(topology.counts)
    macs = min(cost(least).short, _paths(plain, least).long)
    if macs > budget:
        advice = "lower --width or leave it out" if given else "raise it, or lower --img-size"
        raise InputError(f"A path of width {least} may need {macs:,} MACs, more than --max-macs {budget:,}: {advice}.")
    width = least
    if not given:
        shape = GROWTH[: len(least)] if spec.learner == "plain" else plain.resolved().width or ()
        width = _widest(lambda tried: cost(tried).mean, least, _most(plain), shape, budget)
    return Spending(width, budget if _paths(plain, width).long > budget else None)


def usual_budget(spec: TreeSpec, topology: Topology) -> int:
    """The mean that a tree of this width has when its exits take their usual share."""
    return _paths(with_exits(spec, topology), spec.width).mean


def equal_chain(spec: TreeSpec, macs: int) -> TreeSpec:
    """A chain that costs what this tree's mean path does. It spends the senders' MACs on learners."""
    chain = _as_chain(spec)
    width = spec.width or ()
    has_exits = _paths(chain, width).long > macs
    if spec.learner == "copied":  # Their senders cost next to nothing.
        return _widest_chain(chain, [MIN_WIDTH] * len(width), width, macs) if has_exits else chain
    # A tree with exits has proportions that are made for them.
    return best_chain(spec, macs) if has_exits else _widest_chain(chain, width, width, macs)


def best_chain(spec: TreeSpec, macs: int) -> TreeSpec:
    least = [min(filters, MIN_WIDTH) for filters in spec.width or ()]
    return _widest_chain(_as_chain(spec), least, CHAIN_GROWTH[: len(least)], macs)


def _as_chain(spec: TreeSpec) -> TreeSpec:
    return spec.shaped(Topology.chain(len(spec.cuts or ())))


def _widest_chain(chain: TreeSpec, least: Sequence[int], shape: Sequence[int], macs: int) -> TreeSpec:
    width = _widest(lambda tried: _paths(chain, tried).long, least, _most(chain), shape, macs)
    return replace(chain, width=width, channels=None)


def _most(spec: TreeSpec) -> Sequence[int]:
    """Copies are never wider than their mother, so past its width more filters would seem to cost nothing."""
    if spec.learner == "plain":
        return [MAX_WIDTH] * (len(spec.topology or ()) + 1)
    return replace(spec, width=None, channels={}).resolved().width or ()


def _paths(spec: TreeSpec, width: Sequence[int] | None) -> _Paths:
    if width != spec.width:
        spec = replace(spec, width=width, channels=None)
    meta_model = spec.meta_model()
    topology = meta_model.topology
    macs = {solver: cost.macs for solver, cost in zip(topology.solvers, spec.paths(), strict=True)}
    exits = {node for node in macs if meta_model.exit_margins() and topology.children(node)}
    short = (cost for solver, cost in macs.items() if solver in exits or exits.isdisjoint(topology.path(solver)))
    return _Paths(max(short), max(macs.values()))


def _widest(
    cost: Callable[[list[int]], int], least: Sequence[int], most: Sequence[int], shape: Sequence[int], budget: int
) -> list[int]:
    """In the proportions of `shape`. What is left goes, a step at a time, to the section furthest behind them."""
    scaled = [
        [
            min(high, max(low, STEP * (steps * part // max(shape))))
            for low, high, part in zip(least, most, shape, strict=True)
        ]
        for steps in range(max(most) // STEP + 1)
    ]
    width = scaled[max(0, bisect_right(scaled, budget, key=cost) - 1)]
    growing = set(range(len(width)))
    while growing:
        section = min(growing, key=lambda index: ((width[index] + STEP) / shape[index], index))
        wider = list(width)
        wider[section] += STEP
        if wider[section] <= most[section] and cost(wider) <= budget:
            width = wider
        else:
            growing.remove(section)
    return width
