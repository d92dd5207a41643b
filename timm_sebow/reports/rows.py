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
from ..progress import printable

Row = dict[str, Any]


def write_rows(rows: Iterable[Row], format: str, file: TextIO) -> int:
    """Returns their number; with none, nothing is written."""
    rows = iter(rows)
    if (first := next(rows, None)) is None:
        return 0
    return {"table": _table, "csv": _csv, "jsonl": _json_lines}[format](chain([first], rows), file)


def save_rows(rows: Iterable[Row], format: str, output: Path) -> int:
    """The same to a new file."""
    rows = iter(rows)
    if (first := next(rows, None)) is None:
        return 0
    # Excel reads CSV as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if format == "csv" else "utf-8"
    with (
        atomic(output, True) as partial,
        partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        return write_rows(chain([first], rows), format, file)


def _flat(value: Any, most: int | None = None) -> Any:
    """A list of names as one cell."""
    if not isinstance(value, list):
        return value
    return " | ".join(value[:most]) + (f" | {len(value) - most:,} more" if most and len(value) > most else "")


def _table(rows: Iterable[Row], file: TextIO) -> int:
    shown = [row | {"confidence": f"{row['confidence']:6.1%}"} for row in rows]
    lines = [list(shown[0]), *([printable(str(_flat(value, 3))) for value in row.values()] for row in shown)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        file.write("  ".join(map(str.ljust, line, widths)).rstrip() + "\n")
    return len(shown)


def _csv(rows: Iterable[Row], file: TextIO) -> int:
    # Standard output turns each "\n" into its system's own ending, so a "\r" of ours would be doubled on Windows.
    writer, count = csv.writer(file, lineterminator="\n" if file is sys.stdout else "\r\n"), 0
    for count, row in enumerate(rows, start=1):
        if count == 1:
            writer.writerow(row)
        writer.writerow(_as_text(_flat(value)) for value in row.values())
    return count


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts with one of these as a formula. A signed number is harmless."""
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[+-]\d*\.?\d+", value):
        return "'" + value
    return value


def _json_lines(rows: Iterable[Row], file: TextIO) -> int:
    count = 0
    for row in rows:
        file.write(json.dumps(row) + "\n")
        count += 1
    return count
