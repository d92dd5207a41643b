"""What the rest of the package needs to know of a mother."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import nn


class Stage(NamedTuple):
    """A narrowed run of the mother's layers."""

    layers: list[nn.Module]
    channels: int
    stride: int


class Mother(ABC):
    """One family's answer to two questions: where can she be cut, and what is a narrow copy of each piece?"""

    ends: list[str]
    """The name of the module that ends each of her stages. Any of them can end a section."""

    def default_cuts(self, sections: int) -> list[str]:
        return self.ends[:sections]

    @abstractmethod
    def narrow(self, widths: Sequence[int], in_chans: int, *, small_stem: bool) -> list[Stage]:
        """Her first `len(widths)` stages, each at its width."""
