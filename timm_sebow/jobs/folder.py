"""A run's folder: whose it is, whether it is finished, and the record that a rerun is checked against."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError, check_format
from ..files import read_json
from .settings import flag, show

RUN_FORMAT_VERSION = 1


class RunFolder:
    """`tree/` is written last, so a run is finished exactly when it exists."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"--output must be a folder, and {path} is a file.")
        self.path = path
        self.tree = path / "tree"
        self.supernet = path / "supernet"
        self.baseline = path / "baseline"
        self.report = path / "report.html"
        self.metrics = path / "metrics.json"
        self.checkpoints = path / "checkpoints"
        self.record = self.checkpoints / "run.json"
        self.selection = self.checkpoints / "selection.json"
        self.baseline_args = self.checkpoints / "baseline.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.checkpoints / "lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another run is using {self.path}: wait for it, or choose another --output.") from error
        with lock:
            yield

    def earlier_run(self) -> dict[str, Any] | None:
        """The record of the run that began here, if one did."""
        if self.record.exists():
            record = read_json(self.record)
            check_format(self.path, record["format_version"], RUN_FORMAT_VERSION)
            return record
        results = (self.tree, self.supernet, self.baseline, self.metrics, self.report)
        for taken in (*results, self.selection, self.baseline_args, *self.checkpoints.glob("*.pt")):
            if taken.exists():
                raise InputError(f"{taken} exists, and is not from a run that can be resumed: choose another --output.")
        return None

    def check_same(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        """A flag agrees if it was typed alike, even where its default has changed since, or if it means the same."""
        before, after = earlier["plan"]["settings"], now["plan"]["settings"]
        differences = [
            f"{flag(name)} was {show(before.get(name))} and is now {show(after[name])}"
            for name, value in now["requested"].items()
            if value != earlier["requested"].get(name) and after[name] != before.get(name)
        ]
        if earlier["job"] != now["job"]:
            differences = [f"it was made by `sebow {earlier['job']}`"]
        elif earlier["fingerprint"] != now["fingerprint"] and all(
            before.get(name) == after[name] for name in ("seed", "validation_share", "train_share")
        ):
            differences.append(f"--data was {earlier['data']}, with other images, classes or splits than now")
        if differences:
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(differences)}): "
                "repeat its command, or choose another --output."
            )
