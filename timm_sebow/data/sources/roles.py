"""The columns that say which split an image is in and which subject it shows, in a table of any kind."""

import re
from collections.abc import Callable, Collection, Iterable

import pandas as pd

from ...errors import InputError
from ..splits import SPLIT_NAMES, split_named
from ..tables import plain

YES = ("1", "1.0", "true", "yes", "y", "x", "wahr", "✓", "✔")
NO = ("0", "0.0", "false", "no", "n", "", "falsch")

# From the widest kind of subject to the narrowest: a patient has lesions, so holding out patients covers both.
_SUBJECTS = [
    re.compile(pattern.replace("ID", "(id|uid|no|nr|num|number|code)"))
    for pattern in (
        "(subject|patient|participant)ID?|(person|individual|animal|donor)ID",
        "(case|study|exam|specimen|slide|plant)ID|specimen",
        "(lesion|part|serial|video|sequence|seq|burst|track)ID",
    )
]
_NO_SUBJECT = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown")
_SPLIT_COLUMN = re.compile("(data|dataset|traintest|trainval|trainvaltest)?(split|partition)")
_PERHAPS_SPLIT_COLUMN = re.compile("(sub|data)?set|usage|phase|stage|fold|mode|group")
_FLAG_COLUMN = re.compile(
    "(is|in|for)?(train|training|val|valid|validation|test|testing|holdout|heldout)(image|img|set)?"
)
_HELD_OUT = {"holdout": "test", "heldout": "test", "eval": "validation", "evaluation": "validation"}


def named(given: str, columns: Iterable[str]) -> str | None:
    """The column of this name, or else the one whose name differs only in capitals and punctuation."""
    names = list(columns)
    if given in names:
        return given
    alike = [name for name in names if plain(name) == plain(given)]
    return alike[0] if len(alike) == 1 else None


def subject_columns(columns: Iterable[str], given: str | None, taken: Collection[str | None]) -> list[str]:
    """The columns that name subjects, the one to use first. None of them is a candidate for the label.

    Args:
        given: The user's choice. If the table lacks it, no other column stands in for it.
        taken: Columns that have another role.
    """
    names = list(columns)
    obvious = [name for kind in _SUBJECTS for name in names if name not in taken and kind.fullmatch(plain(name))]
    if given is None:
        return obvious
    chosen = named(given, names)
    return [] if chosen is None else [chosen, *obvious]


def no_such_column(role: str, given: str, columns: Iterable[str]) -> InputError:
    return InputError(
        f"There is no column {given!r}: pass --{role}-column with one of {', '.join(map(repr, columns))}."
    )


def subject_of(cell: str) -> str:
    return "" if cell.strip().casefold() in _NO_SUBJECT else cell.strip()


def may_hold_splits(column: str) -> bool:
    """By its name alone, for tables whose columns are costly to read."""
    return any(kind.fullmatch(plain(column)) for kind in (_SPLIT_COLUMN, _PERHAPS_SPLIT_COLUMN, _FLAG_COLUMN))


def stated_splits(cells: pd.DataFrame, has_labels: bool, place: Callable[[int], str]) -> pd.Series:
    """Read a column of split names, or one of ticks such as fastai's `is_valid`. An odd cell is an error.

    Returns each row's split, or an empty string, under the name of that column if there is one.

    Args:
        cells: Text, without the columns of images and labels.
        has_labels: Whether another column holds the labels. If not, ticks under `train` may mean a railway train.
        place: Describes a row, given its index.
    """
    found = []
    for name in cells:
        flagged = _flagged_split(name, cells[name], has_labels)
        if flagged:
            otherwise = "test" if flagged == "train" else ""
            found.append(_ticks(cells[name], place).map({True: flagged, False: otherwise}))
        elif _holds_split_names(name, cells[name]):
            found.append(_split_names(cells[name], place))
    for other in found[1:]:
        clash = found[0].replace("", "train") != other.replace("", "train")
        if clash.any():
            raise InputError(
                f"{place(clash.idxmax())} is in one split by the column {found[0].name!r} and in another by "
                f"{other.name!r}: keep one column, with train, validation or test in each row."
            )
    return found[0] if found else pd.Series("", index=cells.index, dtype=object)


def _flagged_split(name: str, column: pd.Series, has_labels: bool) -> str | None:
    flag = _FLAG_COLUMN.fullmatch(plain(name))
    if flag is None or column.str.lower().isin(YES + NO).mean() <= 0.5:
        return None
    # A column called just "valid" more likely says that its row is sound.
    if not flag[1] and not flag[3] and (flag[2] == "valid" or not has_labels):
        return None
    return (SPLIT_NAMES | _HELD_OUT)[flag[2]]


def _ticks(column: pd.Series, place: Callable[[int], str]) -> pd.Series:
    text = column.str.lower()
    odd = ~text.isin(YES + NO)
    if text.isin(set(NO) - {""}).any():  # Where other rows say no, a blank says nothing.
        odd |= text == ""
    if odd.any():
        row = odd.idxmax()
        raise InputError(f"{place(row)} has {column[row]!r} in the column {column.name!r}: write true or false there.")
    return text.isin(YES)


def _split_in(cell: str) -> str:
    return split_named(cell) or _HELD_OUT.get(plain(cell), "")


def _holds_split_names(name: str, column: pd.Series) -> bool:
    filled = column[column != ""]
    if filled.empty:
        return False
    if _SPLIT_COLUMN.fullmatch(plain(name)):
        return True
    counts = filled.value_counts().head(20)
    if _PERHAPS_SPLIT_COLUMN.fullmatch(plain(name)):
        splits = counts[[bool(_split_in(cell)) for cell in counts.index]]
    else:
        splits = counts[[cell.lower() in SPLIT_NAMES for cell in counts.index]]
    return splits.sum() == len(filled) or (len(splits) > 1 and 2 * splits.sum() > len(filled))


def _split_names(column: pd.Series, place: Callable[[int], str]) -> pd.Series:
    splits = column.map({cell: _split_in(cell) for cell in column.unique()})
    odd = splits == ""
    if not (splits == "train").any():  # Only the held-out rows are marked.
        odd &= column != ""
    if odd.any():
        row = odd.idxmax()
        advice = "" if (splits != "").any() else ", or rename the column if it does not say which images to hold out"
        raise InputError(
            f"{place(row)} has {column[row]!r} in the column {column.name!r} ({odd.sum():,} such row(s)): write train, "
            f"validation or test there{advice}."
        )
    return splits
