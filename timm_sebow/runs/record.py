"""What a run stores when it begins, so that a rerun can be checked against it and go on as it was planned."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from ..config.base import flag, read_pairs, show
from ..errors import InputError, check_format
from .migration import StoredPlan, migrate_plan

RUN_FORMAT_VERSION = 5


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


@dataclass(frozen=True)
class RunRecord:
    """What `checkpoints/run.json` holds.

    Args:
        format_version: That with which the run began.
        job: "fit", "search" or "train".
        requested: The flags as they were typed.
        plan: The method's own plan, as JSON. Its `settings` are the flags with every default chosen.
        data: The data's name or place.
        fingerprint: Tells the data from other data: as it was read, or up to format 3 with the run's own splits. The
            oldest finished runs have none.
    """

    format_version: int
    job: str
    requested: dict[str, object]
    plan: StoredPlan
    data: str | None
    fingerprint: str | None

    @classmethod
    def from_json(cls, value: object, source: Path) -> "RunRecord":
        """Check what the file `source` holds, and bring its plan to today's form."""
        if isinstance(value, dict) and "job" in value and "format_version" in value:
            check_format(source, value["format_version"], RUN_FORMAT_VERSION)
        foreign = InputError(f"{source} is not the record of a timm-sebow run: choose another --output.")
        try:
            record = TypeAdapter(cls).validate_python(value)
        except ValidationError as error:
            raise foreign from error
        if not isinstance(record.plan.get("settings"), dict):
            raise foreign
        if record.job != "fit":
            migrate_plan(record.plan, record.format_version)
        return record

    @property
    def settings(self) -> dict[str, object]:
        return self.plan["settings"]

    def differences(self, now: "RunRecord") -> list[str]:
        """What keeps the command of `now` from going on with this run.

        A flag agrees if it was typed alike, even where its default has changed since, or if it means the same.
        """
        if self.job != now.job:
            return [f"it was made by `sebow {self.job}`"]
        differences = [
            f"{flag(name)} was {show(self.settings.get(name))} and is now {show(now.settings[name])}"
            for name, value in now.requested.items()
            if value != self.requested.get(name) and now._meaning(name) != self._meaning(name)
        ]
        # These change the splits, and so the fingerprint, of the same data.
        splitting = ("seed", "validation_share", "train_share")
        is_split_alike = all(self.settings.get(name) == now.settings.get(name) for name in splitting)
        if is_split_alike and self.fingerprint not in (None, now.fingerprint):
            differences.append(f"--data was {self.data}, with other images, classes, splits or subjects than now")
        return differences

    def _meaning(self, name: str) -> object:
        value = self.settings.get(name)
        return read_pairs(value) if name == "model_kwargs" and isinstance(value, list) else value
