"""Predictions as a table to read, as CSV, or as JSON Lines."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from ..files import atomic
from .pages import printable

Row = dict[str, Any]


def write_rows(rows: Iterable[Row], format: str, output: Path | None) -> int:
    """To `output` or to standard output. Returns their number; with none, nothing is written."""
    rows = iter(rows)
    if (first := next(rows, None)) is None:
        return 0
    write = {"table": _table, "csv": _csv, "jsonl": _json_lines}[format]
    if output is None:
        return write(chain([first], rows), sys.stdout)
    # Excel reads CSV as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if format == "csv" else "utf-8"
    with atomic(output) as partial, partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        return write(chain([first], rows), file)


def _table(rows: Iterable[Row], file: TextIO) -> int:
    shown = [row | {"confidence": f"{row['confidence']:6.1%}"} for row in rows]
    lines = [list(shown[0]), *([printable(str(value)) for value in row.values()] for row in shown)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip(), file=file)
    return len(shown)


def _csv(rows: Iterable[Row], file: TextIO) -> int:
    writer, count = csv.writer(file), 0
    for count, row in enumerate(rows, start=1):
        if count == 1:
            writer.writerow(row)
        writer.writerow(map(_as_text, row.values()))
    return count


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts with one of these as a formula. A signed number is harmless."""
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[+-]\d*\.?\d+", value):
        return "'" + value
    return value


def _json_lines(rows: Iterable[Row], file: TextIO) -> int:
    count = 0
    for row in rows:
        print(json.dumps(row), file=file)
        count += 1
    return count
