"""Predictions as a table to read, as CSV, or as JSON Lines."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from tabulate import tabulate

from ...files import atomic
from ...progress import printable, show_probability

Row = dict[str, Any]


def write_rows(rows: Iterable[Row], format: str, file: TextIO) -> int:
    """Returns their number; with none, nothing is written."""
    write = {"table": _table, "csv": _csv, "jsonl": _json_lines}[format]
    return write(rows, file)


def save_rows(rows: Iterable[Row], format: str, output: Path) -> int:
    """The same to a new file."""
    rows = iter(rows)
    first = next(rows, None)
    if first is None:
        return 0
    # Excel reads CSV as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if format == "csv" else "utf-8"
    with (
        atomic(output, True) as partial,
        partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        return write_rows(chain([first], rows), format, file)


def _cells(row: Row, most_names: int | None = None) -> Row:
    """A row of single values: a list of names is joined, and each class after the label gets two columns."""
    cells: Row = {}
    for column, value in row.items():
        if column == "probabilities":
            others = [(label, probability) for label, probability in value.items() if label != row["label"]]
            for rank, (label, probability) in enumerate(others[: len(value) - 1], start=2):
                cells[f"label_{rank}"] = label
                cells[f"confidence_{rank}"] = probability
        elif isinstance(value, list):
            cells[column] = _joined(value, most_names)
        else:
            cells[column] = value
    return cells


def _joined(names: list[str], most: int | None) -> str:
    if most is not None and len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " | ".join(names)


def _table(rows: Iterable[Row], file: TextIO) -> int:
    lines = [{column: _shown(column, value) for column, value in _cells(row, most_names=3).items()} for row in rows]
    if not lines:
        return 0
    alignment = ["right" if column.startswith("confidence") else "left" for column in lines[0]]
    print(tabulate(lines, "keys", "plain", disable_numparse=True, colalign=alignment), file=file)
    return len(lines)


def _shown(column: str, value: Any) -> str:
    if column.startswith("confidence"):
        return show_probability(value)
    return "" if value is None else printable(str(value))


def _csv(rows: Iterable[Row], file: TextIO) -> int:
    # Standard output turns each "\n" into its system's own ending, so a "\r" of ours would be doubled on Windows.
    writer = csv.writer(file, lineterminator="\n" if file is sys.stdout else "\r\n")
    count = 0
    for count, cells in enumerate(map(_cells, rows), start=1):
        if count == 1:
            writer.writerow(cells)
        writer.writerow(map(_as_text, cells.values()))
    return count


def _as_text(value: object) -> object:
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
