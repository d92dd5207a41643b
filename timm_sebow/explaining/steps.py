"""The parts of a route, and what each kind of model tells of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

MOST_CLASSES = 8


def some(names: Sequence[str], most: int = MOST_CLASSES) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


@dataclass(frozen=True)
class Step:
    """
    Args:
        traffic, classes: The share of held-out images that pass here, and their usual classes. None if not recorded.
        choices: The probability of each way on, and of `"exit"`. Empty where there is no choice.
        probability: That of the choice taken.
    """

    node: str
    traffic: float | None
    classes: list[str] | None
    choices: dict[str, float]
    probability: float

    def passing(self) -> str:
        if self.traffic is None or self.classes is None:
            return ""
        if self.traffic == 1:
            return "all images"
        share = f"{self.traffic:.0%} of images"
        return f"{share}, usually {some(self.classes)}" if self.classes else share

    def sent(self) -> str:
        ranked = sorted(self.choices.items(), key=lambda choice: -choice[1])
        return ", ".join(f"{target} ({probability:.1%})" for target, probability in ranked)

    def __str__(self) -> str:
        parts = [self.passing(), f"sends to {self.sent()}" if self.choices else ""]
        return f"node {self.node}  {'; '.join(filter(None, parts))}".rstrip()


@dataclass(frozen=True)
class LookStep(Step):
    """A turn in the class tree: `node` is the group, `classes` its members, and `look` the one that decided."""

    look: str
    taken: str

    def __str__(self) -> str:
        return f"{self.look}: {self.taken} ({self.probability:.1%})"


@dataclass(frozen=True)
class ForestStep:
    """The way down one tree of a forest: the node's index after each split, and the probability of that turn."""

    tree: int
    nodes: list[int]
    probabilities: list[float]

    def __str__(self) -> str:
        turns = zip(self.nodes, self.probabilities, strict=True)
        return f"tree {self.tree}  " + ", ".join(f"{'right' if node % 2 else 'left'} {p:.0%}" for node, p in turns)


@dataclass(frozen=True)
class Account:
    """
    Args:
        heat: How much each place [H, W] spoke for the answer.
        turns: For each real turn, by its node: what was chosen, in words, and the same for that.
        disagrees: Whether images of the answer's class usually go another way.
    """

    story: str
    route: Sequence[Step | ForestStep]
    heat: Tensor | None = None
    turns: dict[str, tuple[str, Tensor]] = field(default_factory=dict)
    disagrees: bool = False
    diagram: str = ""
