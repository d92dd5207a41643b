"""Data that is in memory already: DataFrames of paths, and anything that yields (image, label) pairs."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image

from ..errors import InputError
from .columns import choose_column
from .pictures import as_shown, is_deep
from .splits import SPLIT_NAMES, Data


def read_objects(source: Any, image_column: str | None, label_column: str | None) -> Data:
    """One collection is the training split, and a mapping has one for each split."""
    parts = source if isinstance(source, Mapping) else {"train": source}
    if unknown := [name for name in parts if str(name).lower() not in SPLIT_NAMES]:
        raise InputError(f"The keys of the data must be train, validation or test, not {unknown[0]!r}.")
    rows = {SPLIT_NAMES[name.lower()]: list(_pairs(part, image_column, label_column)) for name, part in parts.items()}
    return Data.of_pairs("images", rows, order=getattr(next(iter(parts.values()), None), "classes", None))


def _pairs(source: Any, image_column: str | None, label_column: str | None) -> Iterable[tuple[Any, str]]:
    names = getattr(source, "classes", None)
    if isinstance(source, pd.DataFrame):
        columns = dict.fromkeys(map(str, source.columns))
        chosen = choose_column("image", image_column, columns), choose_column("label", label_column, columns)
        pairs: Iterable[Any] = zip(source[chosen[0]], source[chosen[1]], strict=True)
    elif hasattr(source, "samples") and getattr(source, "transform", 0) is None:  # torchvision's ImageFolder
        pairs = source.samples
    elif hasattr(source, "__len__") and hasattr(source, "__getitem__"):
        pairs = (source[row] for row in range(len(source)))
    elif isinstance(source, Iterable):
        pairs = source
    else:
        raise InputError(f"The data must be a path, a data set, a DataFrame or pairs, not a {type(source).__name__}.")
    for row, pair in enumerate(pairs):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"Item {row} of the data is not an (image, label) pair.")
        label = pair[1].tolist() if hasattr(pair[1], "tolist") else pair[1]
        label = int(label) if isinstance(label, float) and label.is_integer() else label
        if not isinstance(label, str | int) or label == "":
            raise InputError(f"Item {row} of the data needs one label, a name or a whole number, not {label!r}.")
        yield _file(pair[0], row), str(names[label] if names and isinstance(label, int) else label)


def _file(image: Any, row: int) -> dict[str, Any]:
    """An entry of an undecoded image column. Pixels are stored uncompressed, so their bytes never vary."""
    if isinstance(image, str | os.PathLike):
        return {"bytes": None, "path": str(Path(image).expanduser().absolute())}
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
    content = io.BytesIO()
    if is_deep(image):
        ImageOps.exif_transpose(image).save(content, "TIFF")
    else:
        as_shown(image).save(content, "PPM")
    return {"bytes": content.getvalue(), "path": None}
