"""What a search or a training run has chosen before any long work starts. A resumed run follows its stored plan."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from ..errors import InputError
from ..heads.exits import with_exits
from ..input_config import InputConfig
from ..models.spec import TreeSpec
from ..topology import Topology
from ..training.recipes import Recipe
from .migration import StoredPlan


@dataclass(frozen=True, kw_only=True)
class Plan:
    """
    Args:
        settings: Each flag's value as it is typed, for the log and for comparing a rerun. No step reads it.
        config: timm's data config for the model.
        recipe: How the run's own model is trained.
        flip: Whether to train on mirrored images too. None leaves that to a probe on the pretrained model.
        exit_budget: The mean MACs that the tree's exits are to keep, if it is to have any.
    """

    settings: dict[str, object]
    config: InputConfig
    recipe: Recipe
    flip: bool | None
    exit_budget: int | None = None

    def to_json(self) -> StoredPlan:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, value: StoredPlan) -> Self:
        try:
            return TypeAdapter(cls).validate_python(value)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"The plan in run.json is damaged at {place}: choose another --output.") from error


@dataclass(frozen=True, kw_only=True)
class SearchPlan(Plan):
    """`spec` is the tree to train, as a chain until the search has selected its topology."""

    spec: TreeSpec
    supernet: TreeSpec
    search_recipe: Recipe

    def shaped(self, topology: Topology) -> TreeSpec:
        """The tree of a selected topology."""
        return with_exits(self.spec, topology) if self.exit_budget else self.spec.shaped(topology)


@dataclass(frozen=True, kw_only=True)
class TrainPlan(Plan):
    """
    Args:
        spec: A new tree.
        model: In its place, the arguments with which `--model` is created or `--init` is loaded.
    """

    spec: TreeSpec | None = None
    model: dict[str, Any] | None = None
