"""Data that is in memory already. DataFrames and (image, label) pairs become data sets, and are read as those are."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import DatasetFolder
from torchvision.datasets.folder import default_loader
from torchvision.transforms.functional import to_pil_image

from ...errors import InputError, NoLabelsError
from ..bands import file_content, is_deep_colour
from ..pictures import ImageFile, as_shown, is_deep
from ..reading import Reading
from ..records import as_cell
from ..splits import SPLIT_NAMES, Data, in_natural_order, nfc
from .columns import choose_column, label_name, read_parts


def read_objects(source: object, reading: Reading) -> Data:
    """One collection is the training split, and a mapping has one for each split."""
    parts = []
    for name, part in (source if isinstance(source, Mapping) else {"train": source}).items():
        if isinstance(part, datasets.IterableDataset):
            raise InputError("A streaming data set can be read only in order: load it without streaming=True.")
        if isinstance(part, datasets.Dataset):
            parts.append((name, part))
        elif str(name).lower() not in SPLIT_NAMES:
            raise InputError(f"The keys of the data must be train, validation or test, not {name!r}.")
        else:
            convert = _table_of_frame if isinstance(part, pd.DataFrame) else _table_of_pairs
            parts.append((name, convert(part, reading)))
    if not any(len(part) for _, part in parts):
        raise InputError("The data has no images.")
    return read_parts("images", parts, reading)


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
        columns[name] = list(values) if is_float else [nfc(as_cell(value)) for value in values]
        features[name] = datasets.Value("float64" if is_float else "string")
    return datasets.Dataset.from_dict(columns, features)


def _table_of_pairs(source: object, reading: Reading) -> datasets.Dataset:
    files: list[ImageFile] = []
    labels = []
    stated = []
    for items, names in _parts(source):
        stated += names
        for row, pair in enumerate(items, start=len(files)):
            is_pair = isinstance(pair, list | tuple) and len(pair) == 2
            if not is_pair and not reading.ignore_labels:
                kind = NoLabelsError if row == 0 else InputError
                raise kind(f"Item {row} of the data is not an (image, label) pair.")
            files.append(_file(pair[0] if is_pair else pair, row))
            labels.append("" if reading.ignore_labels else nfc(label_name(pair[1], names, f"Item {row} of the data")))
    classes = in_natural_order(filter(None, labels), first=list(map(nfc, stated)))
    number = {name: index for index, name in enumerate(classes)}
    image, label = reading.image_column or "image", reading.label_column or "label"
    features = datasets.Features({image: datasets.Image(decode=False), label: datasets.ClassLabel(names=classes)})
    return datasets.Dataset.from_dict({image: files, label: [number.get(name) for name in labels]}, features)


def _parts(source: Any, rows: Sequence[int] | None = None) -> Iterator[tuple[Iterable[Any], list[str]]]:
    """A data set's items, or these of them, in runs. Each run comes with the names that its class numbers stand for."""
    names = list(getattr(source, "classes", ()))
    getter = getattr(type(source), "__getitem__", None)
    if getter is None or not hasattr(source, "__len__"):
        if not isinstance(source, Iterable):
            raise InputError(f"The data must be a path, a data set, a DataFrame or pairs, not {type(source).__name__}.")
        yield source, names
        return

    rows = range(len(source)) if rows is None else rows
    if getter is Subset.__getitem__ and not names:
        yield from _parts(source.dataset, [int(source.indices[row]) for row in rows])
    elif getter is ConcatDataset.__getitem__ and not names:
        for part, end in zip(source.datasets, source.cumulative_sizes, strict=True):
            start = end - len(part)
            yield from _parts(part, [row - start for row in rows if start <= row < end])
    elif getter is DatasetFolder.__getitem__:
        relabel = source.target_transform or int
        is_renumbered = any(as_cell(relabel(number)) != str(number) for number in source.class_to_idx.values())
        if is_renumbered and names == source.find_classes(source.root)[0]:
            names = []  # They still name the numbers from before `target_transform`.
        if source.transform is None and source.loader is default_loader:  # Its images are its files, and stay on disk.
            yield ((source.samples[row][0], relabel(source.samples[row][1])) for row in rows), names
        else:
            yield (source[row] for row in rows), names
    else:
        yield (source[row] for row in rows), names


def _file(image: object, row: int) -> ImageFile:
    """An entry of an undecoded image column."""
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
    try:
        return uncompressed(ImageOps.exif_transpose(image) if is_deep(image) else as_shown(image))
    except ValueError as error:
        raise InputError(f"Cannot read image {row}: {error}.") from error


def uncompressed(picture: Image.Image) -> ImageFile:
    """A file whose bytes are the same with every version of Pillow."""
    content = io.BytesIO()
    picture.save(content, "TIFF" if is_deep(picture) else "PPM")
    return {"bytes": content.getvalue(), "path": None}
