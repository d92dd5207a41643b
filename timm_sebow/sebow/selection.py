"""Which learners of a supernet become the tree, and why."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import timm
import torch
from timm.models import get_model_args
from torch import Tensor

from ..core.eval_mode import in_eval_mode
from ..core.topology import Node, Topology
from ..errors import InputError
from .supernet import Supernet
from .tree import Tree

Reach = Sequence[Sequence[float]]
"""For each section after the root, each learner's mean reach probability."""
Wiring = Sequence[Sequence[Sequence[float]]]
"""For each section after the root, each learner's receiver weights over the section before."""


@dataclass(frozen=True)
class Decision:
    """What became of one learner. `section`, `learner` and the reason's numbers are the supernet's."""

    section: int
    learner: int
    reach: float
    kept: bool
    reason: str


@dataclass(frozen=True)
class Selection:
    topology: Topology
    decisions: list[Decision]

    def describe(self, exits: bool = False) -> str:
        """With `exits`, the tree is yet to get some."""
        lines = [
            f"  section {d.section} learner {d.learner}: {'kept   ' if d.kept else 'dropped'} "
            f"reach {d.reach:6.1%}, {d.reason}"
            for d in self.decisions
        ]
        counts = ",".join(map(str, self.topology.counts))
        if exits:
            verdict = f"The result has {len(self.topology.solvers)} path(s) to the last section, and gets exits on them"
        elif self.topology.is_chain:
            verdict = "The result is a chain: it has no branches, and every image takes the same path"
        else:
            verdict = f"The result is a tree with {len(self.topology.solvers)} leaves"
        return "\n".join(
            ["Selection:", *lines, f"{verdict}. Nodes per section {{{counts}}}, topology {self.topology.parents}."]
        )


def select_tree(
    supernet: Supernet,
    batches: Iterable[tuple[Tensor, Tensor]],
    select: Callable[[Reach, Wiring], Topology] | None = None,
    balance: bool = False,
) -> Tree:
    """Select a tree from a trained supernet. Like the paper's, the tree has new weights, and is yet to be trained.

    Args:
        supernet: It is left as it is. The tree has its mother, width, senders and preprocessing.
        batches: Pairs of images [B, C, H, W], prepared as for training, and labels [B]. Held-out ones are best.
        select: Your own rule, from `reach` and `wiring` to a `Topology`. Default: the paper's.
        balance: Whether every class counts alike in the mean reach, however many images it has.
    """
    reach = _mean_reach(supernet, batches, balance)
    wiring = supernet.wiring()
    topology = select(reach, wiring) if select else select_by_reach(reach, wiring).topology
    if not isinstance(topology, Topology) or len(topology.counts) != len(supernet.counts):
        raise InputError(f"select must give a Topology of {len(supernet.counts)} sections, not {topology!r}.")

    arguments = get_model_args(supernet) | {"topology": topology, "img_size": supernet.pretrained_cfg["input_size"][1:]}
    del arguments["learners"], arguments["receiver"]
    kept = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation", "label_names")
    overlay = {key: value for key, value in supernet.pretrained_cfg.items() if key in kept}
    rates = {"drop_rate": supernet.drop.p, "drop_path_rate": supernet.blueprint.drop_path_rate}
    tree = timm.create_model("sebow_tree", **arguments, **rates)
    tree.pretrained_cfg.update(overlay)
    return tree


@torch.no_grad()
def _mean_reach(supernet: Supernet, batches: Iterable[tuple[Tensor, Tensor]], balance: bool) -> Reach:
    evaluated = in_eval_mode(supernet)
    weight = next(supernet.parameters())
    pairs = [(evaluated.trace(images.to(weight)).node_reach.exp(), labels) for images, labels in batches]
    if not pairs:
        raise InputError("select_tree needs at least one batch of images.")
    reach, labels = (torch.cat(column).cpu() for column in zip(*pairs, strict=True))
    weights = 1 / labels.bincount()[labels] if balance else torch.ones(len(labels))
    mean = (weights @ reach / weights.sum()).tolist()
    return [mean[start:stop] for start, stop in pairwise(supernet.starts[1:])]


def select_by_reach(
    reach: Reach,
    wiring: Wiring,
    excess: Callable[[Topology], str | None] = lambda topology: None,
) -> Selection:
    """Section 2.3.2 of the paper, amended so that the result is always a tree.

    Args:
        excess: What a tree has too much of, if anything. The least reached leaves go while it has, down to a chain.
    """
    score = {(s, j): _number(value) for s, section in enumerate(reach, 1) for j, value in enumerate(section)}
    reasons: dict[Node, str] = {}
    kept: list[dict[int, int]] = [{0: 0}]  # for each section, learner -> parent

    for section, weights in enumerate(wiring, 1):
        learners = range(len(weights))
        threshold = 1 / (2 * len(weights))
        passed = [j for j in learners if score[section, j] > threshold]
        reasons |= {(section, j): f"{'above' if j in passed else 'not above'} {threshold:.1%}" for j in learners}
        if not passed:
            passed = [_argmax({j: score[section, j] for j in learners})]
            reasons[section, passed[0]] += " but the most reached in its section"
        parents = {}
        for j in passed:
            inputs = dict(enumerate(map(_number, weights[j])))
            # The paper takes the strongest input even if that one was dropped, which would leave an orphan.
            parents[j] = _argmax({source: inputs[source] for source in kept[-1]})
            reasons[section, j] += f"; its parent is learner {parents[j]}"
            if inputs[_argmax(inputs)] > inputs[parents[j]]:
                reasons[section, j] += f", as its strongest input, learner {_argmax(inputs)}, was dropped"
        kept.append(parents)

    last = len(kept) - 1
    while True:
        for section in range(last - 1, 0, -1):
            for j in kept[section].keys() - kept[section + 1].values():
                del kept[section][j]
                reasons[section, j] = "but no kept learner reads it"
        topology = Topology([[list(kept[s - 1]).index(p) for p in kept[s].values()] for s in range(1, last + 1)])
        too_much = None if topology.is_chain else excess(topology)
        if not too_much:
            break
        weakest = _argmax({j: -score[last, j] for j in kept[last]})
        del kept[last][weakest]
        reasons[last, weakest] = f"the least reached leaf of a tree with {too_much}"

    decisions = [Decision(s, j, score[s, j], j in kept[s], reasons[s, j]) for s, j in score]
    return Selection(topology, decisions)


def _number(value: float) -> float:
    return value if math.isfinite(value) else 0.0


def _argmax(values: dict[int, float]) -> int:
    return max(values, key=values.__getitem__)
