"""Tables as spreadsheets export them. Cells are read as text, so that labels such as NA and 007 stay as they are."""

import reprlib
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..config.tables import TableFormat
from ..errors import InputError, summary

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_TRUTH = {"true": 1.0, "false": 0.0}


def _tidy(text: str) -> str:
    """A column's name or a label, without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", text.strip().replace("\N{NO-BREAK SPACE}", " "))


@dataclass(frozen=True)
class Table:
    """`cells` has no blank rows, and its index counts the data rows from 1."""

    path: Path
    cells: pd.DataFrame
    decimal: str

    @classmethod
    def read(cls, path: Path, format: TableFormat) -> "Table":
        separator = "\t" if format.separator in ("tab", r"\t") else format.separator
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise InputError(f"--separator must be one character, such as ';', or the word tab, not {separator!r}.")
        if not (path := path.expanduser()).is_file():
            raise InputError(f"There is no file {path}.")
        try:
            # This engine leaves the cells that a short row lacks missing, where the other fills them in.
            options: dict[str, Any] = {
                "header": None,
                "dtype": str,
                "keep_default_na": False,
                "na_values": [],
                "engine": "python",
            }
            cells = pd.read_csv(path, sep=separator, encoding=format.encoding, **options)
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {format.encoding} text: save it as CSV in UTF-8, or give its --encoding, such as "
                "cp1252 or utf-16."
            ) from error
        except pd.errors.ParserError as error:
            raise InputError(
                f"{path} does not divide into columns at {separator!r} ({summary(error).split('error: ')[-1]}): check "
                "--separator, the quotes, and that no title stands above the columns' names."
            ) from error
        except Exception as error:  # Empty files, unknown encodings and each kind of compression raise their own.
            raise InputError(f"Cannot read {path}: {summary(error)}.") from error

        lacking, cells = cells.isna(), cells.fillna("").apply(lambda column: column.str.strip())
        filled = cells != ""
        if (short := lacking.loc[:, filled.any(axis=0)].any(axis=1)[filled.any(axis=1)]).any():
            raise InputError(
                f"Data row {short.argmax():,} of {path} has too few cells for its columns ({short.sum():,} such "
                f"row(s)): check --separator, and write an empty cell for a missing value."
            )
        cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
        if len(cells) < 2:
            raise InputError(f"{path} has no rows of data under a row of column names.")
        cells = cells.iloc[1:].set_axis(list(map(_tidy, cells.iloc[0])), axis=1).set_axis(range(1, len(cells)))
        return cls(path, cells, format.decimal)

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def column(self, name: str) -> pd.Series:
        """The column of this name, or else of the same name in other capitals."""
        name = _tidy(name)
        if name not in self.cells.columns:
            name = next((each for each in self.names if each.casefold() == name.casefold()), name)
        if name not in self.cells.columns:
            raise InputError(
                f"{self.path} has no column {name!r}: its first row, which must name the columns, reads "
                f"{reprlib.repr(self.names)}{', so check --separator' if len(self.names) == 1 else ''}."
            )
        if not name:
            raise InputError(f"Column {self.names.index('') + 1} of {self.path} has no name: name it or delete it.")
        if isinstance(column := self.cells[name], pd.DataFrame):
            raise InputError(f"{self.path} has more than one column called {name!r}: rename or delete one.")
        return column

    def labels(self, name: str) -> np.ndarray:
        column = self.column(name)
        if (blank := column == "").any():
            raise InputError(
                f"Data row {blank.idxmax():,} of {self.path} has no {name!r}: fill it in or delete the row."
            )
        return column.map({label: _tidy(label) for label in column.unique()}).to_numpy(object)

    def doubts(self, labels: np.ndarray, rows: pd.DataFrame) -> Iterator[str]:
        """What is allowed in a table to learn from, but is more likely a slip."""
        if empty := list(rows.columns[rows.isna().all()]):
            yield f"{len(empty):,} column(s) of {self.path} are wholly empty, such as {empty[0]!r}."
        counts = Counter(labels)
        if counts[labels[-1]] == 1 and labels[-1].casefold().rstrip(":") in _TOTALS:
            yield f"The last row of {self.path} is of the class {labels[-1]!r}: delete it if it is a sum."
        spellings = Counter(label.casefold() for label in counts)
        if alike := sorted((label for label in counts if spellings[label.casefold()] > 1), key=str.casefold):
            yield f"{len(alike):,} labels differ only in letter case, such as {alike[0]!r}, and stay apart."

    def numbers(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, with NaN where a value is missing."""
        values = np.empty((len(self.cells), len(names)))
        for index, name in enumerate(names):
            values[:, index] = self._numbers(name)
        return pd.DataFrame(values, columns=list(names), copy=False)

    def _numbers(self, name: str) -> pd.Series:
        text = self.column(name)
        # With decimal commas, a point may be a thousands separator, so it must not pass for a decimal mark.
        plain = text if self.decimal == "." else text.str.replace(".", "?.").str.replace(",", ".")
        values = pd.to_numeric(plain, errors="coerce").astype(float)
        words = text[~np.isfinite(values)].str.lower()
        if (wrong := ~words.isin([*_MISSING, *_TRUTH])).any():
            row = wrong.idxmax()
            raise InputError(
                f"Data row {row:,} of {self.path} has {reprlib.repr(text[row])} in the column {name!r}, which is not a "
                f"plain, finite number with the decimal mark {self.decimal!r}: check --decimal, correct the cell, or "
                "fit with that column in --ignore."
            )
        return values.fillna(words.map(_TRUTH))
