"""What a search or a training run has chosen before any long work starts. A resumed run follows its stored plan."""

from dataclasses import dataclass
from typing import Any

from ..core.topology import Topology
from ..input_config import InputConfig
from ..runs.record import Plan
from ..training.recipe import Recipe
from .exits import with_exits
from .spec import TreeSpec


@dataclass(frozen=True, kw_only=True)
class TrainingPlan(Plan):
    """
    Args:
        config: timm's data config for the model.
        recipe: How the run's own model is trained.
        flip: Whether to train on mirrored images too. None leaves that to a probe.
        exit_budget: The mean MACs that the tree's exits are to keep, if it is to have any.
    """

    config: InputConfig
    recipe: Recipe
    flip: bool | None
    exit_budget: int | None = None


@dataclass(frozen=True, kw_only=True)
class SearchPlan(TrainingPlan):
    """`spec` is the tree to train, as a chain until the search has selected its topology."""

    spec: TreeSpec
    supernet: TreeSpec
    search_recipe: Recipe

    def shaped(self, topology: Topology) -> TreeSpec:
        """The tree of a selected topology."""
        return with_exits(self.spec, topology) if self.exit_budget else self.spec.shaped(topology)


@dataclass(frozen=True, kw_only=True)
class TrainPlan(TrainingPlan):
    """
    Args:
        spec: A new tree.
        model: In its place, the arguments with which `--model` is created or `--init` is loaded.
    """

    spec: TreeSpec | None = None
    model: dict[str, Any] | None = None
