"""A tree or a supernet that is yet to be built."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import timm

from ..topology import Topology
from .costs import Cost, count_params, measure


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

    def create(self, **more: Any) -> Any:
        return timm.create_model(**{name: value for name, value in asdict(self).items() if value is not None}, **more)

    def sketch(self) -> Any:
        """The model without its weights, for its shape and its cost."""
        return self.create(device="meta")

    def resolved(self) -> "TreeSpec":
        """With every default written out."""
        return self.from_json(asdict(self) | self.sketch().model_args())

    def shaped(self, topology: Topology, exit_margins: Sequence[float] | None = None) -> "TreeSpec":
        return replace(self, topology=topology.parents, exits=topology.exits, exit_margins=exit_margins or None)

    def supernet(self, learners: Sequence[int] | None, sections: int | None, receiver: str) -> "TreeSpec":
        return replace(self, model_name="sebow_supernet", learners=learners, sections=sections, receiver=receiver)

    def params(self) -> int:
        return count_params(self.sketch())

    def paths(self) -> list[Cost]:
        return measure(self.sketch(), (3, self.img_size, self.img_size))[1]
