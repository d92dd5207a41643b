"""What the rest of the package needs to know of a mother."""

import copy
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from ...errors import InputError


@dataclass(frozen=True)
class Section:
    """The pattern from which a section's learners are made."""

    template: nn.Module
    channels: int
    reduction: int

    def learner(self) -> nn.Module:
        """A copy of the template with weights of its own."""
        learner = copy.deepcopy(self.template)
        for layer in learner.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            elif isinstance(layer, nn.Conv1d | nn.Linear):
                layer.reset_parameters()
        return learner


class Stage(NamedTuple):
    """A narrowed run of the mother's layers."""

    layers: list[nn.Module]
    channels: int
    stride: int


class Mother(ABC):
    """A family with plain learners, which are built anew at any width: where is it cut, and what are the pieces?"""

    ends: list[str]
    """The name of the module that ends each of its stages. Any of them can end a section."""

    def default_cuts(self, sections: int) -> list[str]:
        return self.ends[:sections]

    @abstractmethod
    def narrow(self, widths: Sequence[int], in_chans: int, *, small_stem: bool, drop_path_rate: float) -> list[Stage]:
        """Its first `len(widths)` stages, each at its width."""


def check_cuts(cuts: object, ends: Collection[str], sections: int | None) -> None:
    if not isinstance(cuts, list | tuple) or not cuts or list(cuts) != [end for end in ends if end in cuts]:
        raise InputError(f"cuts must be some of {list(ends)}, in that order, not {reprlib.repr(cuts)}.")
    if sections not in (None, len(cuts)):
        raise InputError(f"There are {len(cuts)} cuts for {sections} sections.")
