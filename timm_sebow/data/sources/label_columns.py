"""Which of a table's columns hold the labels, and the label of each row."""

import ast
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import pandas as pd

from ...errors import InputError
from ..records import as_cell
from ..splits import fold
from ..tables import plain
from .ignored import means_unlabelled
from .roles import NO, YES

ONE_CLASS_ONLY = "an image can have one class only"
# Names that say "this is the label", the plainer ones first.
LABEL_NAMES = (
    ("label", "labels", "class", "classname", "category", "target", "choice"),
    ("labelname", "categoryname", "classlabel", "classes", "classid", "labelid", "categoryid", "groundtruth", "tags"),
)
# What people classify by. A table may well have two of these.
_TOPICS = ("species", "breed", "diagnosis", "dx", "disease", "defect", "kind", "type", "grade", "variety", "tag")
_BOOKKEEPING = re.compile(
    r"|id|index|unnamed\d+|annotat(or|ionid)|leadtime|(created|updated)at|date|time|datetime|timestamp|width|height"
    r"|filesize|bytes|channels|url|link|notes?|comments?|remarks?|caption|description|k?fold|md5|hash|sha\d*"
    r"|[xy](min|max)|bbox|lat(itude)?|lon(gitude)?|confidence|agreement"
)
# Where a picture came from. Beside class folders, such a column is no rival to them.
_PROVENANCE = re.compile(
    "source|site|location|camera|device|batch|folder|licen[cs]e|author|photographer|owner|credit|by|size|format|text"
)
_NO_LABEL = ("", "?", "n/a", "#n/a", "nan", "null")

Place = Callable[[int], str]


@dataclass(frozen=True)
class Labels:
    """
    Args:
        values: Each row's label, or an empty string.
        column: None if each class has a column of ticks.
        sure: Whether the table or the user says that these are the labels, and not only that nothing else can be.
    """

    values: pd.Series
    column: str | None
    sure: bool

    def __str__(self) -> str:
        return "the ticked columns" if self.column is None else f"the column {self.column!r}"


def usual_label_columns(columns: Iterable[str]) -> list[str]:
    names = list(columns)
    tiers = ([name for name in names if plain(name) in tier] for tier in LABEL_NAMES)
    return next(filter(None, tiers), [])


def one_to_one(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns divide the rows alike, under whatever names."""
    return first.nunique() == second.nunique() == len(set(zip(first, second, strict=True)))


def are_numbers(labels: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(\.0)?|", label) for label in labels)


def find_labels(
    cells: pd.DataFrame, table: str, place: Place, folders: pd.Series | None, is_list: bool
) -> Labels | None:
    """None if no column can hold labels. If several can, that is an error.

    Args:
        cells: Without the columns of images, splits and subjects.
        folders: For each row, the class that its image's folder or name gives it, if they give any.
        is_list: The table has no header, like a list of a path and a label.
    """
    usual = usual_label_columns(cells)
    if usual:
        return _one_of(usual, cells, table, place, folders, sure=True)

    names = [name for name in cells if not _BOOKKEEPING.fullmatch(plain(name)) and (cells[name] != "").any()]
    ticks = [name for name in names if cells[name].str.lower().isin(YES + NO).all()]
    if len(ticks) > 1 and not is_list:
        ticked = cells[ticks].apply(lambda column: column.str.lower().isin(YES))
        names = [name for name in names if name not in ticks]
        mostly_one = (ticked.sum(axis=1) == 1).mean() >= 0.75
        if mostly_one or not any(_could_be_classes(cells[name]) for name in names):
            return Labels(_ticked_labels(ticked, place), None, sure=mostly_one)

    if is_list and folders is not None:
        # Beside class folders, a list may as well hold boxes or credits.
        repeating = [name for name in names if folders.nunique() > 1 and one_to_one(cells[name], folders)]
        if not repeating and (len(names) != 1 or not _could_be_classes(cells[names[0]])):
            return None
        return column_labels(cells, (repeating or names)[0], place, sure=True)
    likely = [name for name in names if plain(name) in _TOPICS or _could_be_classes(cells[name])]
    if likely or folders is not None or len(names) > 1:
        names = likely
    if not names or (folders is not None and all(_PROVENANCE.fullmatch(plain(name)) for name in names)):
        return None
    return _one_of(names, cells, table, place, folders, sure=is_list or plain(names[0]) in _TOPICS)


def _could_be_classes(column: pd.Series) -> bool:
    """Not measurements, not a value for each image, and not one value for all."""
    filled = column[column != ""]
    has_fractions = filled.str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any()
    return not has_fractions and 1 < filled.nunique() <= max(3, 0.75 * len(filled))


def _one_of(
    names: list[str], cells: pd.DataFrame, table: str, place: Place, folders: pd.Series | None, sure: bool
) -> Labels:
    """Columns that divide the images alike, such as a class's name and its number, count as one."""
    if not all(one_to_one(cells[names[0]], cells[name]) for name in names[1:]):
        advice = "" if folders is None else ", or --labels-from folders if none of them does"
        raise InputError(
            f"Cannot tell which column of {table} holds the labels: pass --label-column with one of {names}{advice}."
        )
    worded = [name for name in names if not are_numbers(cells[name].unique())]
    return column_labels(cells, (worded or names)[0], place, sure)


def column_labels(cells: pd.DataFrame, name: str, place: Place, sure: bool) -> Labels:
    return Labels(checked_labels(cells[name], place), name, sure)


def checked_labels(column: pd.Series, place: Place) -> pd.Series:
    """The label in each cell, or an empty string. A cell that lists several is an error."""
    listed = {cell: _listed(cell) for cell in column.unique()}
    single = {labels[0] for labels in listed.values() if len(labels) == 1}
    several = [cell for cell, labels in listed.items() if len(labels) > 1 or _joins(cell, r"\s*[;,|]\s*", single)]
    # "orange juice" may be a class beside "orange" and "juice", but two such names are hardly chance.
    spaced = [cell for cell in listed if _joins(cell, r"\s+", single)]
    if len(spaced) > 1 or plain(str(column.name)) in ("labels", "tags", "classes"):
        several += spaced
    if several:
        rows = column.index[column.isin(several)]
        raise InputError(
            f"{place(rows[0])} has several labels, {column[rows[0]]!r}, and {ONE_CLASS_ONLY} ({len(rows):,} such "
            "row(s)): keep one, or join them with _ to make a class of their own."
        )
    values = column.map({cell: labels[0] if labels else "" for cell, labels in listed.items()})
    return _without_placeholders(values)


def _listed(cell: str) -> list[str]:
    """The labels in a cell, which may hold a list as JSON or Python writes it, or Label Studio's choices."""
    if not cell.startswith(("[", "{")):
        return [cell]
    try:
        value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return [cell]
    if isinstance(value, dict):
        value = value.get("choices")
    return [as_cell(label) for label in value] if isinstance(value, list) else [cell]


def _joins(cell: str, between: str, labels: Collection[str]) -> bool:
    parts = set(re.split(between, cell))
    return len(parts) > 1 and all(part in labels for part in parts)


def _ticked_labels(ticked: pd.DataFrame, place: Place) -> pd.Series:
    counts = ticked.sum(axis=1)
    if (counts > 1).any():
        row = (counts > 1).idxmax()
        classes = " and ".join(map(repr, ticked.columns[ticked.loc[row]]))
        raise InputError(
            f"{place(row)} ticks {classes}, and {ONE_CLASS_ONLY} ({(counts > 1).sum():,} such row(s)): keep one tick "
            "in each row."
        )
    return _without_placeholders(ticked.idxmax(axis=1).where(counts == 1, ""))


def _without_placeholders(values: pd.Series) -> pd.Series:
    """Blank out what stands for "no label yet". A table whose labels are all -1 is a test set that hides them."""
    labels = list(values.unique())
    blank = [label for label in labels if fold(label) in _NO_LABEL or means_unlabelled(label, labels)]
    if sum(len(label) == 1 and not label.isalnum() for label in labels) > 1:  # The classes are symbols.
        blank = [label for label in blank if label != "?"]
    if labels == ["-1"]:
        blank = labels
    return values.mask(values.isin(blank), "")
