"""What `--data` may name."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from .folders import find_images, read_folder
from .splits import Data, Split
from .tables import load_table, read_table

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


def load_data(source: str | None, image_column: str | None = None, label_column: str | None = None) -> Data:
    """Read a local path, or else a preset or a Hub id. With no source, read the digits."""
    if source is None:
        return _digits()
    path = Path(source).expanduser()
    if path.is_dir():
        # Either kind of folder may hold strays of the other: a picture for a README, a table of metadata.
        images = find_images(path)
        if len({image.parent for image in images}) > 1 or not any(path.rglob("*.parquet")):
            return read_folder(path, images)
        name, table = path.resolve().name, load_table(source, str(path.resolve()))
    elif path.is_file():
        if path.suffix.lower() != ".parquet":
            raise InputError(f"{path} is a file: give a folder of class folders, or Parquet files.")
        name, table = path.stem, load_table(source, "parquet", str(path.resolve()))
    elif source == "digits":
        return _digits()
    elif source in PRESETS:
        hub_id, preset_column = PRESETS[source]
        name, table = hub_id, load_table(f"{hub_id} from the Hub", hub_id)
        label_column = label_column or preset_column
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not path.parent.is_dir():
        name, table = source, load_table(f"{source}, which is not a folder here, from the Hub", source)
    else:
        raise InputError(f"{source!r} is not a folder, a Hub id, or one of digits, {', '.join(PRESETS)}.")
    return replace(
        read_table(name, table, image_column, label_column), credit=CREDITS.get(name) if "/" in name else None
    )


def _digits() -> Data:
    """scikit-learn's 8×8 digits, with a fixed fifth as the test split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    train, test = Split.of_pixels(np.uint8(digits.images * 255 / 16), digits.target).hold_out(0.2, seed=0)
    return Data("digits", {"train": train, "test": test}, list("0123456789"), flip=False, credit=CREDITS["digits"])
