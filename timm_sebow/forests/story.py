"""What a deep forest did with one image."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..serving.story import Account, account_of, answer_in_words
from .deep import DeepForest


@dataclass(frozen=True)
class ForestStep:
    """The way down one tree of a forest: the node's index after each split, and the probability of that turn."""

    tree: int
    nodes: list[int]
    probabilities: list[float]

    def __str__(self) -> str:
        turns = zip(self.nodes, self.probabilities, strict=True)
        return f"tree {self.tree}  " + ", ".join(f"{'right' if node % 2 else 'left'} {p:.0%}" for node, p in turns)


@account_of.register
def forest_account(forest: DeepForest, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    nodes, probabilities = forest.routes(x)
    route = [ForestStep(tree, nodes[0, tree].tolist(), probabilities[0, tree].tolist()) for tree in range(len(taken))]
    answer = answer_in_words(forest, names, output)
    return Account(f"The mean of its {len(route)} trees' answers is {answer}.", route, list(map(str, route)))
