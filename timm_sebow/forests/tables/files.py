"""A table's named columns as labels and numbers."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...config.shared import TableFormat
from ...data.tables import Sheet, read_sheets, tidy
from ...errors import InputError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
# Among fewer rows, a measurement's values may all differ by chance.
_LEAST_ROWS = 20
_ID = re.compile(r"(?i:(\b|_)(id|idx|index|row|no|nr|unnamed))(\b|_)|[a-z]I[dD]\b")
_TRUTH = {"true": 1.0, "false": 0.0}
# A number with a mark, and one whose mark may as well stand before its thousands.
_MARKED = r"[-+−]?\d*MARK\d+(?:[eE][-+]?\d+)?"
_PERHAPS_THOUSANDS = r"[-+−]?[1-9]\d{0,2}MARK\d{3}"


@dataclass(frozen=True)
class Table:
    """
    Args:
        cells: Text, without blank rows. The index counts the data rows from 1.
        decimal: The decimal mark, if the user gave it.
        has_points: Whether a point is the decimal mark unless the numbers show otherwise, as between commas.
        notes: What was left out.
    """

    path: Path
    cells: pd.DataFrame
    decimal: str | None
    has_points: bool
    notes: list[str]

    @classmethod
    def read(cls, path: Path, format: TableFormat, wanted: Sequence[str] = ()) -> "Table":
        """The `wanted` columns tell the header from a title, and the right sheet from a workbook's others."""
        path = path.expanduser()
        sheet = _chosen_sheet(path, read_sheets(path, format.encoding, format.separator), wanted)
        header = sheet.row_naming(wanted)
        if header is None:
            header = sheet.wide_rows()[0]
        cells, notes = sheet.under(header)
        if cells.empty:
            raise InputError(f"{path} has no rows of data under a row of column names.")

        width = max(place for place, name in sheet.rows.loc[header].items() if name) + 1
        is_short = sheet.lengths[cells.index] < width
        is_long = cells.index.isin(sheet.overlong_rows(header, cells.index))
        for wrong, problem in ((is_short.to_numpy(), "few"), (is_long, "many")):
            if wrong.any():
                raise InputError(
                    f"Data row {wrong.argmax() + 1:,} of {path} has too {problem} cells for its columns "
                    f"({wrong.sum():,} such row(s)): check --separator and the quotes, and write an empty cell for a "
                    "missing value."
                )
        has_points = format.separator is not None or sheet.separator != ";"
        return cls(path, cells.set_axis(range(1, len(cells) + 1)), format.decimal, has_points, notes)

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def column(self, name: str) -> pd.Series:
        """The column of this name, or else of the same name in other capitals."""
        name = tidy(name).strip()
        if name not in self.cells.columns:
            name = next((other for other in self.names if other.casefold() == name.casefold()), name)
        if name not in self.cells.columns:
            raise InputError(
                f"{self.path} has no column {name!r}: its header, which must name the columns, reads "
                f"{reprlib.repr(self.names)}{', so check --separator' if len(self.names) == 1 else ''}."
            )
        if not name:
            raise InputError(f"Column {self.names.index('') + 1} of {self.path} has no name: name it or delete it.")
        column = self.cells[name]
        if isinstance(column, pd.DataFrame):
            raise InputError(f"{self.path} has more than one column called {name!r}: rename or delete one.")
        return column

    def labels(self, name: str) -> np.ndarray:
        column = self.column(name)
        blank = column == ""
        if blank.any():
            raise InputError(
                f"Data row {blank.idxmax():,} of {self.path} has no {name!r}: fill it in or delete the row."
            )
        return column.to_numpy(object)

    def numbers_rows(self, name: str) -> bool:
        """Whether a column is an id: whole numbers that are all different, and that count or are called an id.

        A table is often sorted by its label, and then its row numbers seem to be the best feature of all.
        """
        column = self.column(name)
        if len(column) < _LEAST_ROWS or not column.is_unique or not column.str.fullmatch(r"\d{1,18}(\.0)?").all():
            return False
        steps = pd.to_numeric(column).sort_values().diff()
        return bool(_ID.search(name) or (steps == steps.median()).mean() > 0.5)

    def doubts(self, labels: np.ndarray, rows: pd.DataFrame) -> Iterator[str]:
        """What is allowed in a table to learn from, but is more likely a slip."""
        empty = list(rows.columns[rows.isna().all()])
        if empty:
            yield f"{len(empty):,} column(s) of {self.path} are wholly empty, such as {empty[0]!r}."
        classes = set(labels)
        spellings = Counter(label.casefold() for label in classes)
        alike = sorted(label for label in classes if spellings[label.casefold()] > 1)
        if alike:
            yield f"{len(alike):,} labels differ only in letter case, such as {alike[0]!r}, and stay apart."

    def numbers(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, with NaN where a value is missing."""
        decimal = self.decimal or self._shown_decimal(names)
        values = np.empty((len(self.cells), len(names)))
        for index, name in enumerate(names):
            values[:, index] = self._numbers(name, decimal)
        return pd.DataFrame(values, columns=list(names), copy=False)

    def _shown_decimal(self, names: Sequence[str]) -> str:
        """The mark of the first number that leaves no doubt. If all leave doubt, as 1,234 does, that is an error."""
        doubtful = None
        for name in names:
            distinct = self.column(name).drop_duplicates()
            for mark in ".,":
                marked = distinct[distinct.str.fullmatch(_MARKED.replace("MARK", f"[{mark}]"))]
                if marked.empty:
                    continue
                is_usual = mark == "." and self.has_points
                if is_usual or not marked.str.fullmatch(_PERHAPS_THOUSANDS.replace("MARK", f"[{mark}]")).all():
                    return mark
                doubtful = doubtful or (name, marked.index[0], mark)
        if doubtful:
            name, row, mark = doubtful
            raise InputError(
                f"Data row {row:,} of {self.path} has {self.column(name)[row]!r} in the column {name!r}: give "
                f"--decimal {mark} if that is a fraction, or save the table without thousands separators."
            )
        return "."

    def _numbers(self, name: str, decimal: str) -> pd.Series:
        text = self.column(name)
        # With decimal commas, a point may be a thousands separator, so it must not pass for a decimal mark.
        plain = text if decimal == "." else text.str.replace(".", "?.").str.replace(",", ".")
        values = pd.to_numeric(plain.str.replace("\N{MINUS SIGN}", "-"), errors="coerce").astype(float)
        words = text[~np.isfinite(values)].str.lower()
        wrong = ~words.isin([*_MISSING, *_TRUTH])
        if wrong.any():
            row = wrong.idxmax()
            raise InputError(
                f"Data row {row:,} of {self.path} has {reprlib.repr(text[row])} in the column {name!r}, which is not a "
                f"finite number with the decimal mark {decimal!r} and no unit or thousands separator: check --decimal, "
                "correct the cell, or fit with that column in --ignore."
            )
        return values.fillna(words.map(_TRUTH).astype(float))


def _chosen_sheet(path: Path, sheets: list[Sheet], wanted: Sequence[str]) -> Sheet:
    if not sheets:
        raise InputError(f"Cannot read {path}: it holds no table.")
    fitting = [sheet for sheet in sheets if sheet.row_naming(wanted) is not None]
    if len(fitting) > 1:
        tabs = " and ".join(repr(sheet.tab) for sheet in fitting)
        raise InputError(
            f"The sheets {tabs} of {path} all have such columns: save the one to use as a file of its own."
        )
    return (fitting or sheets)[0]
