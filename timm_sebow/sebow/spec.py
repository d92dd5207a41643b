"""A tree or a supernet that is yet to be built."""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import timm
from torch import nn

from ..core.costs import Cost, count_params, measure
from ..core.topology import Topology


@dataclass(frozen=True)
class TreeSpec:
    """`timm.create_model`'s arguments, as docs/models.md gives them. None leaves a value to the model's default."""

    mother: str
    learner: str
    num_classes: int
    img_size: int
    model_name: str = "sebow_tree"
    width: Sequence[int] | None = None
    sections: int | None = None
    cuts: Sequence[str] | None = None
    stem: str | None = None
    channels: dict[str, Any] | None = None
    class_token: bool | None = None
    shrink_to: int | None = None
    grid: int | None = None
    sender: str | None = None
    topology: Sequence[Sequence[int]] | None = None
    exits: Sequence[Sequence[int]] | None = None
    exit_margins: Sequence[float] | None = None
    learners: Sequence[int] | None = None
    receiver: str | None = None

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "TreeSpec":
        return cls(**{field.name: value[field.name] for field in fields(cls) if field.name in value})

    def create(self, **more: object) -> Any:
        return timm.create_model(**{name: value for name, value in asdict(self).items() if value is not None}, **more)

    def meta_model(self) -> Any:
        """The model without its weights, for its shape and its cost. Equal specs share one, so leave it as it is."""
        return _meta_model(json.dumps(asdict(self)))

    def resolved(self) -> "TreeSpec":
        """With every default written out."""
        return self.from_json(asdict(self) | self.meta_model().model_args())

    def shaped(self, topology: Topology, exit_margins: Sequence[float] | None = None) -> "TreeSpec":
        return replace(self, topology=topology.parents, exits=topology.exits, exit_margins=exit_margins or None)

    def supernet(self, learners: Sequence[int] | None, sections: int | None, receiver: str) -> "TreeSpec":
        return replace(self, model_name="sebow_supernet", learners=learners, sections=sections, receiver=receiver)

    def params(self) -> int:
        return count_params(self.meta_model())

    def paths(self) -> list[Cost]:
        """The cost of the path to each solver."""
        return list(_path_costs(json.dumps(asdict(self))))


# A plan asks about the same few shapes many times, and torch is slow on the meta device.
@functools.lru_cache(64)
def _meta_model(described: str) -> nn.Module:
    return TreeSpec(**json.loads(described)).create(device="meta")


@functools.lru_cache(256)
def _path_costs(described: str) -> list[Cost]:
    side = json.loads(described)["img_size"]
    return measure(_meta_model(described), (3, side, side))[1]
