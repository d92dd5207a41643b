"""What a report needs to know of a model's answers, whatever kind of model gave them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from ...core.targets import Target
from ...data.splits import Split


class Figures(Protocol):
    """An object whose attributes are the keys of `final`."""

    @property
    def leaf_traffic(self) -> Sequence[float]: ...


class Answers(Protocol):
    """Columns [n] by name. All have `labels`, `predicted` and `confidence`, and trees `taken` and `sureness`."""

    @property
    def targets(self) -> Sequence[Target]: ...

    def __getitem__(self, name: str) -> Tensor: ...

    def class_traffic(self) -> list[list[int]]: ...

    def figures(self) -> Figures: ...


class Measured(NamedTuple):
    """A model's answers for a split.

    Args:
        name: The word before "images" in the report, such as test or held-out.
        split: The images.
        predictions: One row for each of them, in the same order.
    """

    name: str
    split: Split
    predictions: Answers
