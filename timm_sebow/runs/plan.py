"""What a run has chosen before any long work starts. A resumed run follows its stored plan."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from pydantic import TypeAdapter, ValidationError

from ..errors import InputError
from .migration import StoredPlan


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Each method adds its own fields.

    Args:
        settings: Each flag's value as it is typed, for the log and for comparing a rerun. No step reads it.
    """

    settings: dict[str, object]

    def to_json(self) -> StoredPlan:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, value: StoredPlan) -> Self:
        try:
            return TypeAdapter(cls).validate_python(value)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"The plan in run.json is damaged at {place}: choose another --output.") from error
