"""A run's folder: whose it is, whether it is finished, and the record that a rerun is checked against."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ..config.base import show
from ..errors import InputError
from ..files import read_json
from .record import RunRecord


class RunFolder:
    """`tree/` is written last, so a run is finished exactly when it exists.

    Args:
        checkpoints: Where in it the phases keep what they resume from.
    """

    def __init__(self, path: Path, checkpoints: str = "checkpoints") -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"--output must be a folder, and {path} is a file.")
        self.path = path
        self.tree = path / "tree"
        self.supernet = path / "supernet"
        self.baseline = path / "baseline"
        self.metrics = path / "metrics.json"
        self.features = path / "features.sqlite"
        self.checkpoints = path / checkpoints
        self.record = path / "checkpoints" / "run.json"
        self.selection = self.checkpoints / "selection.json"
        self.held_out = path / "checkpoints" / "held-out.safetensors"
        self.views = self.checkpoints / "views.json"
        self.baseline_args = self.checkpoints / "baseline.json"

    def restarted(self) -> "RunFolder":
        """The same folder, with an empty place for checkpoints beside those that are there."""
        return RunFolder(self.path, "checkpoints/restarted")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.record.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.record.with_name("lock")).acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another run is using {self.path}: wait for it, or choose another --output.") from error
        with lock:
            yield

    def free_name(self, name: str, mark: str) -> Path:
        """`name`, or a numbered one if a file is there that lacks this mark of ours near its start."""
        paths = (self.path / (name.replace(".", f"-{number}.") if number > 1 else name) for number in count(1))
        return next(path for path in paths if not path.exists() or mark.encode() in path.read_bytes()[:400])

    def earlier_run(self) -> RunRecord | None:
        """The record of the run that began here, if one did."""
        if self.record.exists():
            return RunRecord.from_json(read_json(self.record), self.record)
        if self.tree.exists() and self.metrics.exists():  # Finished, and rid of its checkpoints.
            metrics = read_json(self.metrics)
            settings = metrics.get("settings") if isinstance(metrics, dict) else None
            if isinstance(settings, dict):
                record = {"requested": {}, "fingerprint": None, **metrics}
                record.update(plan={"settings": settings}, data=settings.get("data"))
                return RunRecord.from_json(record, self.metrics)
        results = (self.tree, self.supernet, self.baseline, self.metrics, self.features, self.path / "report.html")
        for taken in (*results, self.selection, self.views, self.baseline_args, *self.checkpoints.glob("*.pt")):
            if taken.exists():
                raise InputError(f"{taken} exists, and is not from a run that can be resumed: choose another --output.")
        return None

    def check_same(self, earlier: RunRecord, now: RunRecord) -> None:
        """Refuse a command that is not that of the run which began here."""
        differences = earlier.differences(now)
        if differences:
            reuse = f", with --reuse {show(self.path)} to keep its features" if self.features.exists() else ""
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(differences)}): "
                f"repeat its command, or choose another --output{reuse}."
            )
