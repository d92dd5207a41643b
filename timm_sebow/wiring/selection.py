"""Which learners of a supernet become the tree, and why."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..topology import Node, Topology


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


def select(
    reach: Sequence[Sequence[float]],
    wiring: Sequence[Sequence[Sequence[float]]],
    excess: Callable[[Topology], str | None] = lambda topology: None,
) -> Selection:
    """Section 2.3.2 of the paper, amended so that the result is always a tree.

    Args:
        reach: For each section after the root, each learner's mean reach probability.
        wiring: For each section after the root, each learner's receiver weights over the section before.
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
