"""Reading whatever `--data` may name into `Data`: which images there are, with their labels, splits and subjects.

No image is decoded here. The rest of `data` prepares the images, and knows nothing of where they came from.
"""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import InputError
from ..listing import NOT_IMAGES, Listing, is_table, list_files, unread_format
from ..reading import Reading, Source
from ..splits import Data, Split
from ..tables import check_encoding
from .archives import unpack, unpacking
from .columns import load_parquet, load_parts, read_parts
from .labelling import read_files
from .objects import read_objects, uncompressed

# The paper's four data sets: a Hub id and its label column.
PRESETS = {
    "cifar10": ("uoft-cs/cifar10", "label"),
    "cifar100": ("uoft-cs/cifar100", "fine_label"),
    "tiny-imagenet": ("zh-plus/tiny-imagenet", "label"),
    "imagenet": ("ILSVRC/imagenet-1k", "label"),
}
_CIFAR = 'Krizhevsky, "Learning Multiple Layers of Features from Tiny Images", 2009.'
_IMAGENET = 'Russakovsky et al., "ImageNet Large Scale Visual Recognition Challenge", 2015.'
CREDITS = {
    "digits": "Alpaydin and Kaynak, Optical Recognition of Handwritten Digits, UCI, 1998.",
    "uoft-cs/cifar10": _CIFAR,
    "uoft-cs/cifar100": _CIFAR,
    "zh-plus/tiny-imagenet": f"Stanford's CS231n, from {_IMAGENET}",
    "ILSVRC/imagenet-1k": _IMAGENET,
}


def load_data(source: object, **options: Any) -> Data:
    """Read data in memory, a local path, or else a preset or a Hub id. With no source, read the digits.

    Args:
        options: The other fields of `Reading`.

    Raises:
        NoLabelsError: The source has images and no labels, so it can only be read with `ignore_labels`.
    """
    reading = Reading(source, **options)
    if reading.ignore_labels:
        reading = replace(reading, label_column=None, labels_from=None)
    check_encoding(reading.encoding)
    data = replace(_read(reading), source=_stated_source(reading))
    if reading.subject_column and data.subject_column is None:
        raise InputError(
            f"--subject-column needs a table with the column {reading.subject_column!r}, and {data.name} has none."
        )
    return data


def _stated_source(reading: Reading) -> Source | None:
    name = "digits" if reading.data is None else reading.data
    if not isinstance(name, str):
        return None
    path = Path(name).expanduser()
    if path.exists():
        name = str(path.resolve())
    return Source(name, reading.image_column, reading.label_column, reading.data_config)


def _read(reading: Reading) -> Data:
    source = reading.data
    if source is None:
        return _digits()
    if not isinstance(source, str):
        return read_objects(source, reading)

    path = Path(source).expanduser()
    if path.exists():
        name = path.resolve().name if path.is_dir() else path.stem
        return replace(_read_path(path, reading), name=name)
    if source == "digits":
        return _digits()
    if source in PRESETS:
        name, preset_column = PRESETS[source]
        reading = replace(reading, label_column=reading.label_column or preset_column)
        parts = load_parts(f"{name} from the Hub", name, reading.data_config)
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not path.parent.is_dir():
        name = source
        parts = load_parts(f"{source}, which is not a folder here, from the Hub", source, reading.data_config)
    else:
        raise InputError(f"{source!r} is not a folder, a Hub id, or one of digits, {', '.join(PRESETS)}.")
    return replace(read_parts(name, parts, reading), credit=CREDITS.get(name))


def _read_path(path: Path, reading: Reading) -> Data:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_directory(path, reading)
    if suffix == ".zip":
        with unpacking():
            return _read_directory(unpack(path, reading.encoding), reading)
    if suffix == ".parquet":
        return read_parts(path.stem, load_parquet(path, [path], None), reading)
    if is_table(path):
        return _read_files(path.parent, list_files(path.parent), reading, table=path)
    advice = "give a folder or ZIP of images, a table of their labels, or Parquet files"
    raise InputError(f"{path} is a file: {advice}. {unread_format(path)}".rstrip())


def _read_directory(root: Path, reading: Reading) -> Data:
    listing = list_files(root)
    parquet = listing.image_tables()
    # Either kind of folder may hold a few files of the other, such as a picture for a README.
    if parquet and len({image.parent for image in listing.images}) <= 1:
        return read_parts(root.name, load_parquet(root, parquet, reading.data_config), reading)
    if parquet:
        listing.skipped["Parquet file(s) beside the folders of images"] += parquet
    return _read_files(root, listing, reading)


def _read_files(root: Path, listing: Listing, reading: Reading, table: Path | None = None) -> Data:
    try:
        return read_files(root, listing, reading, table)
    except InputError as error:
        others = listing.skipped.get(NOT_IMAGES, [])
        if len(others) <= len(listing.images):
            raise
        suffix = Counter(path.suffix for path in others).most_common(1)[0][0]
        typical = next(path for path in others if path.suffix == suffix)
        found = f"{len(others):,} file(s) there are no images, such as {typical}. {unread_format(typical)}"
        raise type(error)(f"{error} {found}".rstrip()) from error


def _digits() -> Data:
    """scikit-learn's 8×8 digits, with a fixed fifth as the test split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pictures = map(Image.fromarray, (digits.images * 255 / 16).astype(np.uint8))
    train, test = Split.of(list(map(uncompressed, pictures)), digits.target).hold_out(0.2, seed=0)
    return Data(
        "digits",
        {"train": train, "test": test},
        list("0123456789"),
        flip=False,
        credit=CREDITS["digits"],
        labels_from="scikit-learn",
        splits_from="a fixed draw",
    )
