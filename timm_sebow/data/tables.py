"""Data sets in columns: Hub ids and Parquet files."""

import datasets
import numpy as np
from timm.utils import natural_key

from ..errors import InputError, summary
from .splits import SPLIT_NAMES, Data, Split

_USUAL_COLUMNS = {"image": ("image", "img"), "label": ("label", "labels", "class")}


def load_table(name: str, path: str, data_files: str | None = None) -> datasets.DatasetDict:
    try:
        return datasets.load_dataset(path, data_files=data_files)
    except Exception as error:  # The network, Arrow and the file systems each raise their own.
        raise InputError(f"Cannot load {name}: {summary(error.__cause__ or error)}.") from error


def read_table(name: str, table: datasets.DatasetDict, image_column: str | None, label_column: str | None) -> Data:
    parts = {SPLIT_NAMES[key.lower()]: part for key, part in table.items() if key.lower() in SPLIT_NAMES}
    if not parts:
        raise InputError(f"{name} has no train, validation or test split, only {', '.join(table)}.")
    notes = [f"Ignored the split {key!r}." for key in table if key.lower() not in SPLIT_NAMES]
    features = parts.get("train", next(iter(parts.values()))).features
    image_column = _column("image", image_column, features, datasets.Image)
    label_column = _column("label", label_column, features, datasets.ClassLabel)
    feature = features[label_column]
    numbered = isinstance(feature, datasets.ClassLabel)
    if not numbered and not getattr(feature, "dtype", "").startswith(("int", "uint", "bool", "string", "large_string")):
        raise InputError(f"The column {label_column!r} must hold one class per image, as a name or a whole number.")

    values = {}
    for split in dict.fromkeys(SPLIT_NAMES.values()):
        if split not in parts:
            continue
        part = parts[split]
        column = part.with_format("arrow")[label_column].to_pylist() if label_column in part.features else []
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


def _column(role: str, given: str | None, features: datasets.Features, kind: type) -> str:
    if given is not None:
        candidates = [given] if given in features else []
    else:
        typed = [name for name, feature in features.items() if isinstance(feature, kind)]
        candidates = typed if len(typed) == 1 else [name for name in features if name.lower() in _USUAL_COLUMNS[role]]
    if len(candidates) != 1:
        problem = f"There is no column {given!r}" if given else f"Cannot tell which column holds the {role}s"
        raise InputError(f"{problem}: pass --{role}-column with one of {', '.join(map(repr, features))}.")
    return candidates[0]


def _images(part: datasets.Dataset, column: str) -> datasets.Dataset:
    try:
        images = part.select_columns(column).cast_column(column, datasets.Image(decode=False))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"The column {column!r} does not hold images: {summary(error)}.") from error
    return images if column == "image" else images.rename_column(column, "image")
