"""Writes that happen whole or not at all, and the JSON that they hold."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError, summary


def check_new(path: Path | None) -> None:
    """Refuse an output that would replace something, before the work for it starts."""
    if path is not None and path.exists():
        raise InputError(f"{path} exists already: choose another --output.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or a folder, then move it to `path`. A folder with files is never replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    if partial.is_dir():
        shutil.rmtree(partial)
    try:
        yield partial
    except BaseException:
        if partial.is_file():
            partial.unlink()
        raise
    for file in partial.iterdir() if partial.is_dir() else [partial]:
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {summary(error)}.") from error
