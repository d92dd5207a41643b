"""Data sets of the `datasets` library: from the Hub, from Parquet files, or from memory."""

import glob
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import datasets
import pandas as pd
import pyarrow.parquet

from ...errors import InputError, NoLabelsError, as_input_error, hub_summary
from ..reading import ANY_CLASS, Reading
from ..records import as_cell, plain_value
from ..splits import SPLIT_NAMES, Data, split_named
from .examples import as_data
from .label_columns import ONE_CLASS_ONLY, checked_labels
from .roles import may_hold_splits, named, no_such_column, stated_splits, subject_columns, subject_of

Parts = list[tuple[str, datasets.Dataset]]
"""The parts of a data set, each with its split's name. Each may number its classes in its own way."""

_USUAL_COLUMNS = {
    "image": ("image", "img", "path", "file", "filename", "file_name", "filepath", "image_path"),
    "label": ("label", "labels", "class"),
}


def load_parts(name: str, path: str, config: str | None = None, files: dict[str, list[str]] | None = None) -> Parts:
    try:
        return list(datasets.load_dataset(path, name=config, data_files=files).items())
    except Exception as error:  # The network, Arrow and the file systems each raise their own.
        configs = re.search(r"Config name is missing.*configs: (\[.*?\])", str(error), re.S)
        if configs:
            raise InputError(f"Cannot load {name}: pass --data-config with one of {configs[1]}.") from error
        raise InputError(f"Cannot load {name}: {hub_summary(error)}.") from error


def load_parquet(source: Path, files: list[Path], config: str | None) -> Parts:
    """From a file, or a folder of them. A file's split is the last one that its path names.

    `datasets` gives all files the first one's class names, so files that state others are loaded apart.
    """
    by_features: dict[bytes | None, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        with as_input_error(f"Cannot load {file}", OSError, ValueError):
            features = (pyarrow.parquet.read_schema(file).metadata or {}).get(b"huggingface")
        in_path = (split_named(part) for part in reversed(file.relative_to(source).parts if len(files) > 1 else ()))
        # `datasets` takes a path for a pattern.
        by_features[features][next(filter(None, in_path), "train")].append(glob.escape(str(file.absolute())))

    # A copy of a Hub repository states its configs and splits in its card.
    card = source / "README.md"
    if card.is_file() and not glob.has_magic(str(source.resolve())):
        configs = set(re.findall(rb"config_name: *(\S+)", card.read_bytes()))
        if len(configs) > 1 or len(by_features) == 1:
            return load_parts(str(source), str(source.resolve()), config)
    return [part for alike in by_features.values() for part in load_parts(str(source), "parquet", files=dict(alike))]


def read_parts(name: str, parts: Parts, reading: Reading) -> Data:
    """A column may hold out rows of the training part."""
    notes = [f"Ignored the split {key!r}." for key, _ in parts if key.lower() not in SPLIT_NAMES]
    if len(notes) == len(parts):
        raise InputError(f"{name} has no train, validation or test split, only {', '.join(dict(parts))}.")
    parts = [(SPLIT_NAMES[key.lower()], part) for key, part in parts if key.lower() in SPLIT_NAMES]
    features = next((part for split, part in parts if split == "train"), parts[0][1]).features
    image_column = choose_column("image", reading.image_column, features, datasets.Image)
    subjects = subject_columns(features, reading.subject_column, taken=[image_column, reading.label_column])
    if reading.subject_column and not subjects:
        raise no_such_column("subject", reading.subject_column, features)
    subject_column = subjects[0] if subjects else None
    label_column = None
    if not reading.ignore_labels:
        taken = [image_column, *subjects, *filter(may_hold_splits, features)]
        others = {name: kind for name, kind in features.items() if reading.label_column or name not in taken}
        if not others:
            raise NoLabelsError(f"The data has no column of labels, only {', '.join(map(repr, features))}.")
        label_column = choose_column("label", reading.label_column, others, datasets.ClassLabel)
    classes = _stated_classes(features.get(label_column))

    sources = ["the data set's parts"] if any(split != "train" for split, _ in parts) else []
    images = []
    tables = []
    for own_split, part in parts:
        labels = _labels(part, label_column, own_split, classes)
        if not any(labels):
            notes.append(f"Ignored the {own_split} split, which has no labels.")
            continue
        flags = [column for column in part.features if may_hold_splits(column) and column != label_column]
        cells = {column: _cells(part, column) for column in flags if own_split == "train"}
        stated = stated_splits(
            pd.DataFrame(cells, range(len(part)), dtype=object), True, lambda row: f"Row {row} of {name}"
        )
        splits = stated.replace("", own_split).to_numpy()
        if (splits != own_split).any():
            sources.append(f"the column {stated.name!r}")
        images.append(_images(part, image_column))
        rows = {"label": labels, "split": splits, "subject": list(map(subject_of, _cells(part, subject_column)))}
        places = [f"row {row} of the {own_split} split" for row in range(len(part))]
        tables.append(pd.DataFrame(rows, places, dtype=object))

    if not tables:
        raise NoLabelsError(f"No row of {name} has both an image and a label.")
    about = {"name": name, "labels_from": f"the column {label_column!r}", "splits_from": " and ".join(sources) or None}
    joined = datasets.concatenate_datasets(images)
    return as_data(joined, pd.concat(tables), classes, reading, notes, subject_column, **about)


def _values(part: datasets.Dataset, column: str) -> list[object]:
    return part.select_columns(column).with_format("arrow")[:][column].to_pylist()


def _cells(part: datasets.Dataset, column: str | None) -> list[str]:
    """A column as text, with a `ClassLabel`'s names in place of its numbers. One that the part lacks is empty."""
    if column is None or column not in part.features:
        return [""] * len(part)
    names = _stated_classes(part.features[column])
    return [label_name(value, names, column) if names else as_cell(value) for value in _values(part, column)]


def _labels(part: datasets.Dataset, column: str | None, split: str, classes: list[str]) -> list[str]:
    """Each row's class by name, or an empty string. Numbers stand for the part's own classes, or else for these."""
    if column is None or column not in part.features:
        return [ANY_CLASS if column is None else ""] * len(part)

    def place(row: int) -> str:
        return f"Row {row} of the {split} split"

    names = _stated_classes(part.features[column])
    labels = [label_name(value, names or classes, place(row)) for row, value in enumerate(_values(part, column))]
    return labels if names else list(checked_labels(pd.Series(labels, dtype=object, name=column), place))


def label_name(value: object, names: Sequence[str], place: str) -> str:
    """A label's class, or an empty string if it has none. With `names`, a number stands for one, and -1 for none."""
    label = plain_value(value)
    if isinstance(label, list) and len(label) > 1:
        raise InputError(f"{place} has several labels, {label!r}, and {ONE_CLASS_ONLY}.")
    if isinstance(label, list):
        label = next(iter(label), None)
    if label is None or isinstance(label, str) or pd.isna(label):
        return as_cell(label)
    if not isinstance(label, int | float) or label % 1:
        raise InputError(f"{place} has {label!r}, and there must be one class per image, as a name or a whole number.")
    if not names:
        return as_cell(label)
    if not -1 <= label < len(names):
        raise InputError(f"{place} has the label {label}, and there are only {len(names)} classes.")
    return "" if label == -1 else str(names[int(label)])


def _stated_classes(feature: object) -> list[str]:
    """The names of a `ClassLabel`, or of a list of them."""
    item = getattr(feature, "feature", feature)
    return list(item.names) if isinstance(item, datasets.ClassLabel) else []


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


def _images(part: datasets.Dataset, column: str) -> datasets.Dataset:
    with as_input_error(f"The column {column!r} does not hold images", TypeError, ValueError, NotImplementedError):
        images = part.with_format(None).select_columns(column).cast_column(column, datasets.Image(decode=False))
    return images if column == "image" else images.rename_column(column, "image")
