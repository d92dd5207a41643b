"""Writes that happen whole or not at all, and the JSON that they hold."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import InputError, as_input_error


def check_new(path: Path | None) -> None:
    """Refuse an output that would replace something, before the work for it starts."""
    if path is not None and path.exists():
        raise InputError(f"{path} exists already: choose another --output.")


@contextmanager
def atomic(path: Path, new: bool = False) -> Iterator[Path]:
    """Yield a place to write a file or a folder, then move it to `path`. A folder with files is never replaced.

    Nor is anything, if the file is to be `new`: should another take its name meanwhile, both are kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    token = f"-{secrets.token_hex(4)}" * new
    partial = path.with_name(f".{path.name}{token}.partial")
    if partial.is_dir():
        shutil.rmtree(partial)
    try:
        yield partial
    except BaseException:
        if partial.is_file():
            partial.unlink()
        raise
    for file in filter(Path.is_file, partial.iterdir()) if partial.is_dir() else [partial]:
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    if new:
        try:
            path.touch(exist_ok=False)
        except FileExistsError as error:
            kept = partial.replace(path.with_stem(path.stem + token))
            raise InputError(f"{path} appeared meanwhile, and is left as it is. The result is in {kept}.") from error
    elif partial.is_dir() and path.is_dir():
        path.rmdir()  # Windows replaces no folder, however empty.
    _rename(partial, path)


def _rename(source: Path, target: Path) -> None:
    """Windows refuses while a virus scanner or an indexer has one of the new files open, which is soon over."""
    for seconds in (0.1, 0.3, 1, 3, 10):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def write_json(path: Path, value: object, new: bool = False) -> None:
    with atomic(path, new) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    with as_input_error(f"{path} is damaged", ValueError):
        return json.loads(path.read_text(encoding="utf-8-sig"))
