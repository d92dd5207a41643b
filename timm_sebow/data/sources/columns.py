"""Data sets of the `datasets` library: from the Hub, from Parquet files, or from memory."""

import glob
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import datasets
import numpy as np
import pandas as pd

from ...errors import InputError, NoLabelsError, hub_summary, summary
from ..reading import ANY_CLASS, Reading
from ..records import as_cell
from ..splits import SPLIT_NAMES, Data, Split, in_natural_order, number_subjects, split_named
from .label_columns import ONE_CLASS_ONLY, checked_labels
from .roles import may_hold_splits, named, no_such_column, stated_splits, subject_columns, subject_of

_USUAL_COLUMNS = {
    "image": ("image", "img", "path", "file", "filename", "file_name", "filepath", "image_path"),
    "label": ("label", "labels", "class"),
}


def load_table(
    name: str, path: str, config: str | None = None, data_files: dict[str, list[str]] | None = None
) -> datasets.DatasetDict:
    try:
        return datasets.load_dataset(path, name=config, data_files=data_files)
    except Exception as error:  # The network, Arrow and the file systems each raise their own.
        configs = re.search(r"Config name is missing.*configs: (\[.*?\])", str(error), re.S)
        if configs:
            raise InputError(f"Cannot load {name}: pass --data-config with one of {configs[1]}.") from error
        raise InputError(f"Cannot load {name}: {hub_summary(error)}.") from error


def load_parquet(name: str, root: Path, files: list[Path]) -> datasets.DatasetDict:
    """A file's split is the last one that its path below `root` names."""
    splits: dict[str, list[str]] = {}
    for file in files:
        in_path = (split_named(part) for part in reversed(file.relative_to(root).parts if len(files) > 1 else ()))
        # `datasets` takes a path for a pattern.
        splits.setdefault(next(filter(None, in_path), "train"), []).append(glob.escape(str(file.absolute())))
    return load_table(name, "parquet", data_files=splits)


@dataclass(frozen=True)
class _Rows:
    """Some rows of one part of a data set: the `image` column, and for each row its label and its subject."""

    images: datasets.Dataset
    labels: list[str]
    subjects: list[str | None]


def read_table(name: str, table: Mapping[str, datasets.Dataset], reading: Reading) -> Data:
    """From a data set's parts, by the names of their splits. A column may hold out rows of the training part."""
    parts = {key: part for key, part in table.items() if key.lower() in SPLIT_NAMES}
    if not parts:
        raise InputError(f"{name} has no train, validation or test split, only {', '.join(table)}.")
    notes = [f"Ignored the split {key!r}." for key in table if key not in parts]
    features = parts.get("train", next(iter(parts.values()))).features
    image_column = choose_column("image", reading.image_column, features, datasets.Image)
    subjects = subject_columns(features, reading.subject_column, taken=[image_column, reading.label_column])
    if reading.subject_column and not subjects:
        raise no_such_column("subject", reading.subject_column, features)
    subject_column = subjects[0] if subjects else None
    label_column = None
    if not reading.ignore_labels:
        label_column = choose_label_column(reading.label_column, features, taken=[image_column, *subjects])
    classes = _stated_classes(features.get(label_column))

    sources = ["the data set's parts"] if [SPLIT_NAMES[key.lower()] for key in parts] != ["train"] else []
    pieces: dict[str, list[_Rows]] = {split: [] for split in SPLIT_NAMES.values()}
    for key, part in parts.items():
        own_split = SPLIT_NAMES[key.lower()]
        labels = [ANY_CLASS] * len(part) if label_column is None else _labels(part, label_column, own_split, classes)
        has_label = np.array([label is not None for label in labels], dtype=bool)
        if not has_label.any():
            notes.append(f"Ignored the {own_split} split, which has no labels.")
            continue
        if not has_label.all():
            notes.append(
                f"Set aside {(~has_label).sum():,} image(s) that have no label, such as row {has_label.argmin()} of "
                f"the {own_split} split."
            )
        splits = np.full(len(part), own_split, dtype=object)
        if own_split == "train":
            flags = [column for column in part.features if may_hold_splits(column) and column != label_column]
            cells = pd.DataFrame({column: _cells(part, column) for column in flags}, range(len(part)), dtype=object)
            stated = stated_splits(cells, True, lambda row: f"Row {row:,} of {name}")
            splits = stated.values.mask(stated.values == "", "train").to_numpy()
            if (splits != "train").any():
                sources.append(str(stated))
        images = _images(part, image_column)
        names = [""] * len(part)
        if subject_column and subject_column in part.features:
            names = _cells(part, subject_column)
        for split in pieces:
            rows = np.flatnonzero(has_label & (splits == split)).tolist()
            if rows:
                chosen = images if len(rows) == len(part) else images.select(rows, keep_in_memory=True)
                chosen_labels = cast(list[str], [labels[row] for row in rows])  # None of them is missing.
                pieces[split].append(_Rows(chosen, chosen_labels, [subject_of(names[row]) for row in rows]))

    pieces = {split: rows for split, rows in pieces.items() if rows}
    if not pieces:
        raise NoLabelsError(f"No row of {name} has both an image and a label.")
    splits_by_name, class_names = _numbered(pieces, classes)
    return Data(
        name,
        splits_by_name,
        class_names,
        notes=notes,
        labels_from=f"the column {label_column!r}",
        splits_from=" and ".join(sources) or None,
        subject_column=subject_column,
    )


def _values(part: datasets.Dataset, column: str) -> list[object]:
    return part.select_columns(column).with_format("arrow")[:][column].to_pylist()


def _cells(part: datasets.Dataset, column: str) -> list[str]:
    """A column as text, with a `ClassLabel`'s names in place of its numbers."""
    values = _values(part, column)
    if isinstance(part.features[column], datasets.ClassLabel):
        names: dict[object, object] = dict(enumerate(part.features[column].names))
        values = [names.get(value) for value in values]
    return [as_cell(value) for value in values]


def _labels(part: datasets.Dataset, column: str, split: str, classes: list[str]) -> Sequence[str | None]:
    """Each row's class by name, or None. Numbers stand for the part's own classes, or else for these, if any."""
    if column not in part.features:
        return [None] * len(part)
    values = _values(part, column)
    for row, value in enumerate(values):
        if isinstance(value, list) and len(value) > 1:
            raise InputError(
                f"Row {row} of the {split} split has several labels in the column {column!r}, and {ONE_CLASS_ONLY}."
            )
    values = [next(iter(value), None) if isinstance(value, list) else value for value in values]
    # pandas saves whole numbers as floats if one is missing.
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    values = [None if isinstance(value, float) and np.isnan(value) else value for value in values]
    labels = [value for value in values if value is None or isinstance(value, str | int)]
    if len(labels) < len(values):
        raise InputError(f"The column {column!r} must hold one class per image, as a name or a whole number.")
    if any(isinstance(label, str) for label in labels):
        cells = pd.Series([label or "" for label in labels], dtype=object, name=column)
        return [label or None for label in checked_labels(cells, lambda row: f"Row {row:,} of the {split} split")]
    classes = _stated_classes(part.features[column]) or classes
    if classes or (split == "test" and set(labels) == {-1}):
        labels = [None if label == -1 else label for label in labels]
    names = dict[object, str](enumerate(classes)) or {label: str(label) for label in set(labels) - {None}}
    unknown = set(labels) - {None} - names.keys()
    if unknown:
        raise InputError(f"The column {column!r} has the label {unknown.pop()}, but only {len(classes)} classes.")
    return [names.get(label) for label in labels]


def _stated_classes(feature: object) -> list[str]:
    """The names of a `ClassLabel`, or of a list of them."""
    item = getattr(feature, "feature", feature)
    return list(item.names) if isinstance(item, datasets.ClassLabel) else []


def _numbered(pieces: dict[str, list[_Rows]], classes: list[str]) -> tuple[dict[str, Split], list[str]]:
    """The splits, and the classes' names. Stated `classes` keep their order, and the others get the natural one."""
    labels = {split: [label for piece in rows for label in piece.labels] for split, rows in pieces.items()}
    classes = in_natural_order(set().union(*labels.values()), first=classes)
    number = {name: index for index, name in enumerate(classes)}
    subjects = number_subjects(
        {split: [name for piece in rows for name in piece.subjects] for split, rows in pieces.items()}
    )
    splits = {}
    for split, rows in pieces.items():
        images = rows[0].images if len(rows) == 1 else datasets.concatenate_datasets([piece.images for piece in rows])
        splits[split] = Split(images, np.array([number[label] for label in labels[split]], np.int64), subjects[split])
    return splits, classes


def choose_column(role: str, given: str | None, features: Mapping[str, object], kind: type | None = None) -> str:
    """The given column, or else the only one of this kind, or else the only one with a usual name for the role."""
    if given is not None:
        chosen = named(given, features)
        if chosen is None:
            raise no_such_column(role, given, features)
        return chosen
    typed = [name for name, feature in features.items() if kind and isinstance(feature, kind)]
    usual = [name for name in features if name.lower() in _USUAL_COLUMNS[role]]
    usual = [name for name in usual if name.lower() in ("image", "img")] or usual
    candidates = typed if len(typed) == 1 else usual
    if len(candidates) != 1:
        raise InputError(
            f"Cannot tell which column holds the {role}s: pass --{role}-column with one of "
            f"{', '.join(map(repr, features))}."
        )
    return candidates[0]


def choose_label_column(given: str | None, features: Mapping[str, object], taken: Collection[str]) -> str:
    """The given column, or else the obvious one of those that are not `taken` for another role."""
    if given is not None:
        return choose_column("label", given, features)
    candidates = {name: kind for name, kind in features.items() if name not in taken and not may_hold_splits(name)}
    if not candidates:
        raise NoLabelsError(f"The data has no column of labels, only {', '.join(map(repr, features))}.")
    return choose_column("label", None, candidates, datasets.ClassLabel)


def _images(part: datasets.Dataset, column: str) -> datasets.Dataset:
    try:
        images = part.with_format(None).select_columns(column).cast_column(column, datasets.Image(decode=False))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"The column {column!r} does not hold images: {summary(error)}.") from error
    return images if column == "image" else images.rename_column(column, "image")
