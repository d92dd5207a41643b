"""Data that is in memory already. DataFrames and (image, label) pairs become data sets, and are read as those are."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image

from ...errors import InputError, NoLabelsError
from ..deep_colour import file_content, is_deep_colour
from ..pictures import ImageFile, as_shown, is_deep
from ..reading import Reading
from ..records import as_cell
from ..splits import SPLIT_NAMES, Data, in_natural_order, nfc
from .columns import choose_column, read_table
from .label_columns import ONE_CLASS_ONLY


def read_objects(source: object, reading: Reading) -> Data:
    """One collection is the training split, and a mapping has one for each split."""
    parts = source if isinstance(source, Mapping) else {"train": source}
    tables = {}
    for name, part in parts.items():
        if isinstance(part, datasets.Dataset):
            tables[name] = part
        elif str(name).lower() not in SPLIT_NAMES:
            raise InputError(f"The keys of the data must be train, validation or test, not {name!r}.")
        elif isinstance(part, pd.DataFrame):
            tables[name] = _table_of_frame(part, reading)
        else:
            tables[name] = _table_of_pairs(part, reading)
    if not any(map(len, tables.values())):
        raise InputError("The data has no images.")
    return read_table("images", tables, reading)


def _table_of_frame(frame: pd.DataFrame, reading: Reading) -> datasets.Dataset:
    """With the images under one name, and all else but floats as text."""
    frame = frame.rename(columns=str)
    image_column = choose_column("image", reading.image_column, dict.fromkeys(frame.columns))
    name = reading.image_column or "image"
    columns: dict[str, list] = {name: [_file(image, row) for row, image in enumerate(frame[image_column])]}
    features = datasets.Features({name: datasets.Image(decode=False)})
    for name, column in frame.drop(columns=image_column).items():
        values = column.astype(object).where(column.notna(), None)
        is_float = column.dtype.kind == "f"
        columns[name] = list(values) if is_float else [nfc(as_cell(_plain_value(value))) for value in values]
        features[name] = datasets.Value("float64" if is_float else "string")
    return datasets.Dataset.from_dict(columns, features)


def _table_of_pairs(source: object, reading: Reading) -> datasets.Dataset:
    if hasattr(source, "samples") and getattr(source, "transform", 0) is None:  # torchvision's ImageFolder
        pairs = source.samples
    elif hasattr(source, "__len__") and hasattr(source, "__getitem__"):
        pairs = (source[row] for row in range(len(source)))
    elif isinstance(source, Iterable):
        pairs = source
    else:
        raise InputError(f"The data must be a path, a data set, a DataFrame or pairs, not a {type(source).__name__}.")
    names = getattr(source, "classes", None)
    files = []
    labels = []
    for row, pair in enumerate(pairs):
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        if not is_pair and not reading.ignore_labels:
            kind = NoLabelsError if row == 0 else InputError
            raise kind(f"Item {row} of the data is not an (image, label) pair.")
        files.append(_file(pair[0] if is_pair else pair, row))
        labels.append("" if reading.ignore_labels else nfc(_label(pair[1], row, names)))
    classes = in_natural_order(filter(None, labels), first=list(map(nfc, names or ())))
    number = {name: index for index, name in enumerate(classes)}
    image, label = reading.image_column or "image", reading.label_column or "label"
    features = datasets.Features({image: datasets.Image(decode=False), label: datasets.ClassLabel(names=classes)})
    return datasets.Dataset.from_dict({image: files, label: [number.get(name) for name in labels]}, features)


def _plain_value(value: object) -> object:
    """Tensors, arrays, tuples and sets as Python's numbers and lists."""
    if isinstance(value, tuple | set):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _label(value: object, row: int, names: list[str] | None) -> str:
    """The name of an item's class, if it has one. A number stands for one of the `names`, if there are any."""
    label = _plain_value(value)
    if isinstance(label, list):
        if len(label) > 1:
            raise InputError(f"Item {row} of the data needs one label, as {ONE_CLASS_ONLY}, not {label!r}.")
        label = next(iter(label), None)
    if label is None or (isinstance(label, float) and np.isnan(label)):
        return ""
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
