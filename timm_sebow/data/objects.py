"""Data that is in memory already: DataFrames of paths, and anything that yields (image, label) pairs."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image

from ..errors import InputError, NoLabelsError
from .columns import choose_column, choose_label_column
from .deep_colour import file_content, is_deep_colour
from .label_columns import ONE_CLASS_ONLY, checked_labels
from .pictures import ImageFile, as_shown, is_deep
from .reading import ANY_CLASS, Reading
from .records import as_cell
from .roles import may_hold_splits, no_such_column, stated_splits, subject_columns, subject_of
from .splits import SPLIT_NAMES, Data, Example


def read_objects(source: object, reading: Reading) -> Data:
    """One collection is the training split, and a mapping has one for each split."""
    parts = source if isinstance(source, Mapping) else {"train": source}
    for name in parts:
        if str(name).lower() not in SPLIT_NAMES:
            raise InputError(f"The keys of the data must be train, validation or test, not {name!r}.")

    examples: list[Example] = []
    labels_from = "the pairs"
    split_sources = ["the mapping's keys"] if isinstance(source, Mapping) else []
    subject_column = None
    for name, part in parts.items():
        split = SPLIT_NAMES[name.lower()]
        if not isinstance(part, pd.DataFrame):
            examples += _pair_examples(part, split, reading.ignore_labels)
            continue
        frame = _Frame(part, reading, split)
        examples += frame.examples()
        labels_from = f"the column {frame.label_column!r}"
        subject_column = subject_column or frame.subject_column
        if frame.splits.columns:
            split_sources.append(str(frame.splits))

    first = next(iter(parts.values()), None)
    order = None if isinstance(first, pd.DataFrame) else getattr(first, "classes", None)
    data = Data.of_examples("images", examples, labels_from, " and ".join(split_sources) or None, order=order)
    return replace(data, subject_column=subject_column)


class _Frame:
    """A DataFrame that is given for one split, and the roles of its columns."""

    def __init__(self, frame: pd.DataFrame, reading: Reading, split: str) -> None:
        self.frame = frame.rename(columns=str).reset_index(drop=True)
        self.split = split
        columns = dict.fromkeys(self.frame.columns)
        self.image_column = choose_column("image", reading.image_column, columns)
        subjects = subject_columns(columns, reading.subject_column, taken=[self.image_column, reading.label_column])
        if reading.subject_column and not subjects:
            raise no_such_column("subject", reading.subject_column, columns)
        self.subject_column = subjects[0] if subjects else None
        self.label_column = None
        if not reading.ignore_labels:
            self.label_column = choose_label_column(reading.label_column, columns, [self.image_column, *subjects])

        flags = [name for name in columns if split == "train" and may_hold_splits(name) and name != self.label_column]
        cells = pd.DataFrame({name: self._cells(name) for name in flags}, self.frame.index)
        self.splits = stated_splits(cells, True, self._place)

    def _place(self, row: int) -> str:
        return f"Item {row} of the data"

    def _cells(self, column: str) -> pd.Series:
        values = self.frame[column].astype(object)
        return values.where(values.notna(), None).map(as_cell)

    def _labels(self) -> list[str]:
        if self.label_column is None:
            return [ANY_CLASS] * len(self.frame)
        values = self.frame[self.label_column].astype(object)
        names = [_label(value, row) or "" for row, value in enumerate(values.where(values.notna(), None))]
        return list(checked_labels(pd.Series(names, dtype=object, name=self.label_column), self._place))

    def examples(self) -> Iterator[Example]:
        labels = self._labels()
        subjects = self._cells(self.subject_column) if self.subject_column else [""] * len(labels)
        rows = zip(self.frame[self.image_column], labels, self.splits.values, subjects, strict=True)
        for row, (image, label, split, subject) in enumerate(rows):
            yield Example(_file(image, row), label or None, split or self.split, subject_of(subject))


def _pair_examples(source: object, split: str, ignore_labels: bool) -> Iterator[Example]:
    if hasattr(source, "samples") and getattr(source, "transform", 0) is None:  # torchvision's ImageFolder
        pairs = source.samples
    elif hasattr(source, "__len__") and hasattr(source, "__getitem__"):
        pairs = (source[row] for row in range(len(source)))
    elif isinstance(source, Iterable):
        pairs = source
    else:
        raise InputError(f"The data must be a path, a data set, a DataFrame or pairs, not a {type(source).__name__}.")
    names = getattr(source, "classes", None)
    for row, pair in enumerate(pairs):
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        if ignore_labels:
            yield Example(_file(pair[0] if is_pair else pair, row), ANY_CLASS, split)
        elif is_pair:
            yield Example(_file(pair[0], row), _label(pair[1], row, names), split)
        else:
            kind = NoLabelsError if row == 0 else InputError
            raise kind(f"Item {row} of the data is not an (image, label) pair.")


def _label(value: object, row: int, names: list[str] | None = None) -> str | None:
    """The name of an item's class, or None if it has none. A number stands for one of the `names`, if there are any."""
    label = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(label, list | tuple | set):
        if len(label) > 1:
            raise InputError(f"Item {row} of the data needs one label, as {ONE_CLASS_ONLY}, not {label!r}.")
        label = next(iter(label), None)
    if label is None or label == "" or (isinstance(label, float) and np.isnan(label)):
        return None
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int):
        raise InputError(f"Item {row} of the data needs one label, a name or a whole number, not {label!r}.")
    return str(names[label] if names and isinstance(label, int) else label)


def _file(image: object, row: int) -> ImageFile:
    """An entry of an undecoded image column. Pixels are stored uncompressed, so their bytes never vary."""
    if isinstance(image, str | os.PathLike):
        return {"bytes": None, "path": str(Path(image).expanduser().absolute())}
    if isinstance(image, bytes):
        return {"bytes": image, "path": None}
    if isinstance(image, torch.Tensor | np.ndarray):
        values = image.detach().cpu() if isinstance(image, torch.Tensor) else image
        if "float" in str(values.dtype):
            if values.min() < 0 or values.max() > 1:
                raise InputError(f"Image {row} has values outside 0 to 1: give the images without their normalisation.")
            values = (values * 255).round()
            values = values.byte() if isinstance(values, torch.Tensor) else values.astype(np.uint8)
        try:
            image = to_pil_image(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"Image {row} must be a tensor [C, H, W] or an array [H, W, C] of bytes.") from error
    if not isinstance(image, Image.Image):
        raise InputError(
            f"Image {row} must be a path, a PIL picture, an array or a tensor, not {type(image).__name__}."
        )
    if is_deep_colour(image):
        return {"bytes": file_content(image), "path": None}
    content = io.BytesIO()
    if is_deep(image):
        ImageOps.exif_transpose(image).save(content, "TIFF")
    else:
        as_shown(image).save(content, "PPM")
    return {"bytes": content.getvalue(), "path": None}
