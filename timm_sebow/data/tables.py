"""Tables as people save them: delimited text, lists of paths, workbooks, Parquet and JSON.

Every cell is read as text, so that labels such as NA and 007 stay as they are.
"""

import csv
import io
import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle

from ..errors import InputError, as_input_error, summary
from .listing import EXTENSIONS, JSON_SUFFIXES, WORKBOOK_SUFFIXES
from .records import as_cell, json_rows

# A header is looked for in this many rows, and a separator in this many lines.
TOP_ROWS = 30
SAMPLED_LINES = 200
# Of two that divide the lines equally well the first wins, as commas also occur in numbers and in prose.
_SEPARATORS = "\t;,"
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|count|average|mean)( *:.*| +\d.*| +\(.*)?", re.I)
_PATH_FIRST = re.compile(rf"([^\t;,]*?(?:{'|'.join(map(re.escape, sorted(EXTENSIONS)))}))(?: +([^\t;, ].*))?", re.I)

NumberedRows = Iterable[tuple[int, list[str]]]


def tidy(text: str) -> str:
    """Text without the differences that cannot be seen."""
    visible = re.sub("[\ufeff\u200b]", "", text).replace("\N{NO-BREAK SPACE}", " ")
    return unicodedata.normalize("NFC", visible)


def plain(name: str) -> str:
    """A column's name without its capitals and punctuation, so that `Lesion ID` is `lesion_id`."""
    return re.sub(r"[\W_]+", "", tidy(name)).casefold()


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(f"--encoding must be a text encoding, such as cp1252 or utf-16, not {encoding!r}.") from error


@dataclass(frozen=True)
class Sheet:
    """A file's rows, or those of one sheet of a workbook, before the header is known.

    Args:
        tab: The sheet's name, in a workbook that has several.
        rows: The cells, without blank rows and columns. The index has the row numbers that a spreadsheet shows.
        lengths: How many cells each row was written with.
        separator: The character between the cells, where there is one.
    """

    path: Path
    tab: str | None
    rows: pd.DataFrame
    lengths: pd.Series
    separator: str | None = None

    @classmethod
    def of(cls, path: Path, numbered: NumberedRows, tab: str | None = None, separator: str | None = None) -> "Sheet":
        stripped = ((number, [cell.strip() for cell in row]) for number, row in numbered)
        kept = {number: row for number, row in stripped if any(row)}
        lengths = pd.Series([len(row) for row in kept.values()], index=list(kept), dtype=int)
        width = max(lengths, default=0)
        padded = [row + [""] * (width - len(row)) for row in kept.values()]
        rows = pd.DataFrame(padded, index=list(kept), dtype=object)
        return cls(path, tab, rows.loc[:, (rows != "").any(axis=0)], lengths, separator)

    def __str__(self) -> str:
        return str(self.path) if self.tab is None else f"{self.path} (sheet {self.tab!r})"

    def row_naming(self, names: Collection[str], before: int | None = None) -> int | None:
        """The top row that holds most of these column names, if one holds any. It lies `before` the given row."""
        wanted = set(map(plain, names)) - {""}
        top = self.rows.head(TOP_ROWS)
        scores = {}
        for number, *cells in top.itertuples(name=None):
            found = len(wanted & set(map(plain, cells)))
            if found and (before is None or number < before):
                scores[number] = (found, sum(map(bool, cells)) > 1)  # A title may hold a column's name, but alone.
        return max(scores, key=scores.__getitem__, default=None)

    def wide_rows(self) -> list[int]:
        """The top rows that fill enough cells to be a header or data, where a title fills one or two."""
        filled = (self.rows.head(SAMPLED_LINES) != "").sum(axis=1)
        usual = filled.median()
        wide = filled > (max(1, usual / 2) if usual > 1 else 0)
        return list(filled.index[wide])

    def under(self, header: int | None) -> tuple[pd.DataFrame, list[str]]:
        """The data rows, and a note of the totals and remarks below them that were left out.

        Args:
            header: The row that names the columns. Without one, they are named 1, 2 and so on.
        """
        if header is None:
            body = self.rows.loc[self.wide_rows()[0] :]
            names = [str(place + 1) for place in range(body.shape[1])]
        else:
            names = list(self.rows.loc[header])
            body = self.rows[self.rows.index > header]
            body = body[(body != names).any(axis=1)]  # Files that were joined repeat their header.
        notes = []
        while len(body) > 1 and _ends_in_a_footer(body):
            text = " ".join(filter(None, body.iloc[-1]))
            notes.append(f"Left out row {body.index[-1]:,} of {self} ({reprlib.repr(text)}), as a total or a remark.")
            body = body.iloc[:-1]
        used = [bool(name) or bool((body[place] != "").any()) for name, place in zip(names, body, strict=True)]
        return body.set_axis(names, axis=1).loc[:, used], notes

    def overlong_rows(self, header: int, rows: pd.Index) -> pd.Index:
        """Those of the `rows` that have text past the header's end."""
        past = self.rows.loc[rows, self.rows.columns >= self.lengths[header]]
        return rows[(past != "").any(axis=1)]


def _ends_in_a_footer(body: pd.DataFrame) -> bool:
    filled = {place: cell for place, cell in body.iloc[-1].items() if cell}
    if any(_PATH_FIRST.fullmatch(cell) for cell in filled.values()):
        return False
    for place, cell in filled.items():
        # In a column of grades, "average" is a class, and then it occurs again.
        if _TOTAL.fullmatch(cell) and (body[place] == cell).sum() == 1:
            return True
    first_column = body.columns[0]
    return body.shape[1] > 1 and list(filled) == [first_column] and bool(re.search("[ :]", filled[first_column]))


def read_sheets(path: Path, encoding: str = "utf-8", separator: str | None = None) -> list[Sheet]:
    """The tables in a file: one, or a workbook's sheets that are not empty. By default, the separator that fits."""
    check_encoding(encoding)
    if separator in ("tab", r"\t"):
        separator = "\t"
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
        raise InputError(f"--separator must be one character, such as ';', or the word tab, not {separator!r}.")
    if not path.is_file():
        raise InputError(f"There is no file {path}.")

    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        sheets = _workbook(path)
    elif suffix == ".parquet":
        sheets = [_parquet(path)]
    elif suffix in JSON_SUFFIXES:
        sheets = [Sheet.of(path, json_rows(path, _text(path, encoding)))]
    else:
        sheets = [_delimited(path, _text(path, encoding), separator)]
    return [sheet for sheet in sheets if len(sheet.rows)]


def _workbook(path: Path) -> list[Sheet]:
    with as_input_error(f"Cannot read {path} as a workbook", Exception):  # The reader of each format raises its own.
        tabs = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    sheets = []
    for tab, cells in tabs.items():
        rows = ([tidy(str(cell)) for cell in row] for row in cells.itertuples(index=False, name=None))
        sheets.append(Sheet.of(path, enumerate(rows, start=1), tab if len(tabs) > 1 else None))
    return sheets


def _parquet(path: Path) -> Sheet:
    """Its columns' names are row 0, like the keys of JSON records."""
    with as_input_error(f"Cannot read {path}", OSError, ValueError):
        table = pd.read_parquet(path, dtype_backend="pyarrow")
    records = ([tidy(as_cell(value)) for value in record.values()] for record in table.to_dict("records"))
    return Sheet.of(path, enumerate([[str(name) for name in table.columns], *records]))


def _text(path: Path, encoding: str) -> str:
    undecodable = f"{path} is not {encoding} text: save it in UTF-8, or give its --encoding, such as cp1252 or utf-16."
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as opened:
            text = opened.handle.read()
    except UnicodeError as error:
        raise InputError(undecodable) from error
    except Exception as error:  # Each kind of compression raises its own.
        raise InputError(f"Cannot read {path}: {summary(error)}.") from error
    if "\0" in text:
        raise InputError(undecodable)
    return tidy(text)


def _delimited(path: Path, text: str, separator: str | None) -> Sheet:
    lines = io.StringIO(text, newline="")
    if separator is None:
        sample = list(islice(filter(str.strip, lines), SAMPLED_LINES))
        lines.seek(0)
        separator = _fitting_separator(sample)
        lists_paths = 2 * sum(bool(_PATH_FIRST.fullmatch(line.strip())) for line in sample) > len(sample)
        if lists_paths or (separator is None and ".csv" not in path.name.lower()):
            return Sheet.of(path, _spaced_rows(list(lines)))

    reader = csv.reader(lines, delimiter=separator or ",", skipinitialspace=True, strict=True)
    try:
        return Sheet.of(path, enumerate(reader, start=1), separator=separator)
    except csv.Error as error:
        raise InputError(f"Cannot read line {reader.line_num:,} of {path} ({error}): check its quotes.") from error


def _fitting_separator(lines: list[str]) -> str | None:
    """The one that divides most lines into the same number of cells, if it divides a third of them."""
    divided = {}
    for candidate in _SEPARATORS:
        try:
            lengths = Counter(len(row) for row in csv.reader(lines, delimiter=candidate, skipinitialspace=True))
        except csv.Error:
            continue
        del lengths[1]
        if 3 * lengths.total() >= len(lines) > 0:
            divided[candidate] = max(lengths.values())
    return max(divided, key=divided.__getitem__, default=None)


def _spaced_rows(lines: list[str]) -> NumberedRows:
    """Cells between spaces. A path or a label may hold spaces itself, and a line that starts with # is a comment."""
    stripped = enumerate((line.strip() for line in lines), start=1)
    kept = {number: line for number, line in stripped if line and not line.startswith("#")}
    is_even = len({len(line.split()) for line in kept.values()}) == 1
    for number, line in kept.items():
        path_first = _PATH_FIRST.fullmatch(line)
        starts_with_number = line.split()[0].isdigit()
        if path_first and (path_first[2] or not starts_with_number):
            first, rest = path_first.groups(default="")
        elif is_even:
            yield number, line.split()
            continue
        else:
            first, _, rest = line.partition(" ")
        only_numbers = re.fullmatch(r"[-\d.\s]*", rest)
        yield number, [first, *(rest.split() if only_numbers else [rest])]
