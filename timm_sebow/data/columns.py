"""Data sets in columns: Hub ids and Parquet files."""

import glob
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from timm.utils import natural_key

from ..errors import InputError, hub_summary, summary
from .splits import SPLIT_NAMES, Data, Split, split_named

_USUAL_COLUMNS = {
    "image": ("image", "img", "path", "file", "filename", "file_name", "filepath", "image_path"),
    "label": ("label", "labels", "class"),
}


def load_table(name: str, path: str, config: str | None = None, data_files: Any = None) -> datasets.DatasetDict:
    try:
        return datasets.load_dataset(path, name=config, data_files=data_files)
    except Exception as error:  # The network, Arrow and the file systems each raise their own.
        if configs := re.search(r"Config name is missing.*configs: (\[.*?\])", str(error), re.S):
            raise InputError(f"Cannot load {name}: pass --data-config with one of {configs[1]}.") from error
        raise InputError(f"Cannot load {name}: {hub_summary(error)}.") from error


def load_parquet(name: str, root: Path, files: list[Path]) -> datasets.DatasetDict:
    """A file's split is the last one that its path below `root` names."""
    splits: dict[str, list[str]] = {}
    for file in files:
        named = (split_named(part) for part in reversed(file.relative_to(root).parts if len(files) > 1 else ()))
        # `datasets` takes a path for a pattern.
        splits.setdefault(next(filter(None, named), "train"), []).append(glob.escape(str(file.absolute())))
    return load_table(name, "parquet", data_files=splits)


def read_table(name: str, table: datasets.DatasetDict, image_column: str | None, label_column: str | None) -> Data:
    parts = {SPLIT_NAMES[key.lower()]: part for key, part in table.items() if key.lower() in SPLIT_NAMES}
    if not parts:
        raise InputError(f"{name} has no train, validation or test split, only {', '.join(table)}.")
    notes = [f"Ignored the split {key!r}." for key in table if key.lower() not in SPLIT_NAMES]
    features = parts.get("train", next(iter(parts.values()))).features
    image_column = choose_column("image", image_column, features, datasets.Image)
    label_column = choose_column("label", label_column, features, datasets.ClassLabel)
    feature = features[label_column]
    numbered = isinstance(feature, datasets.ClassLabel)
    if not numbered and not getattr(feature, "dtype", "").startswith(("int", "uint", "bool", "string", "large_string")):
        raise InputError(f"The column {label_column!r} must hold one class per image, as a name or a whole number.")

    values = {}
    for split in dict.fromkeys(SPLIT_NAMES.values()):
        if split not in parts:
            continue
        part = parts[split]
        column = part.with_format("arrow")[:][label_column].to_pylist() if label_column in part.features else []
        missing = [row for row, value in enumerate(column) if value in (None, "", -1 if numbered else None)]
        if len(missing) == len(column) or (split == "test" and set(column) == {-1}):
            notes.append(f"Ignored the {split} split, which has no labels.")
        elif missing:
            raise InputError(f"Row {missing[0]} of the {split} split has no label ({len(missing)} such rows).")
        else:
            values[split] = column
    if not values:
        raise InputError(f"The column {label_column!r} of {name} is empty.")

    found = set().union(*values.values())
    classes = range(feature.num_classes) if numbered else sorted(found, key=lambda value: natural_key(str(value)))
    number = {value: index for index, value in enumerate(classes)}
    if unknown := found - number.keys():
        raise InputError(f"The column {label_column!r} has the label {min(unknown)}, but only {len(number)} classes.")
    splits = {
        split: Split(_images(parts[split], image_column), np.array([number[value] for value in column], dtype=np.int64))
        for split, column in values.items()
    }
    return Data(name, splits, list(feature.names) if numbered else list(map(str, classes)), notes=notes)


def choose_column(role: str, given: str | None, features: Mapping[str, Any], kind: type | None = None) -> str:
    if given is not None:
        candidates = [given] if given in features else []
    else:
        typed = [name for name, feature in features.items() if kind and isinstance(feature, kind)]
        usual = [name for name in features if name.lower() in _USUAL_COLUMNS[role]]
        usual = [name for name in usual if name.lower() in ("image", "img")] or usual
        candidates = typed if len(typed) == 1 else usual
    if len(candidates) != 1:
        problem = f"There is no column {given!r}" if given else f"Cannot tell which column holds the {role}s"
        raise InputError(f"{problem}: pass --{role}-column with one of {', '.join(map(repr, features))}.")
    return candidates[0]


def _images(part: datasets.Dataset, column: str) -> datasets.Dataset:
    try:
        images = part.with_format(None).select_columns(column).cast_column(column, datasets.Image(decode=False))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"The column {column!r} does not hold images: {summary(error)}.") from error
    return images if column == "image" else images.rename_column(column, "image")
