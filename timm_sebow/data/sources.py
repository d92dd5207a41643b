"""What `--data` may name."""

import glob
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from ..errors import InputError, summary
from ..files import atomic
from .columns import load_parquet, load_table, read_table
from .folders import read_folder
from .listing import list_files
from .manifests import read_manifests
from .objects import read_objects
from .splits import Data, Split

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


def load_data(
    source: Any,
    image_column: str | None = None,
    label_column: str | None = None,
    config: str | None = None,
    top_folders: str | None = None,
    nested: bool = False,
) -> Data:
    """Read data in memory, a local path, or else a preset or a Hub id. With no source, read the digits."""
    if isinstance(source, datasets.Dataset | datasets.DatasetDict):
        parts = source if isinstance(source, datasets.DatasetDict) else {"train": source}
        return read_table("images", parts, image_column, label_column)
    if source is not None and not isinstance(source, str):
        return read_objects(source, image_column, label_column)
    path = Path(source or "").expanduser()
    if source is None or (source == "digits" and not path.exists()):
        return _digits()
    if path.exists():
        name = path.resolve().name if path.is_dir() else path.stem
        return replace(_read_local(path, image_column, label_column, config, top_folders, nested), name=name)
    if source in PRESETS:
        name, preset_column = PRESETS[source]
        table, label_column = load_table(f"{name} from the Hub", name, config), label_column or preset_column
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not path.parent.is_dir():
        name, table = source, load_table(f"{source}, which is not a folder here, from the Hub", source, config)
    else:
        raise InputError(f"{source!r} is not a folder, a Hub id, or one of digits, {', '.join(PRESETS)}.")
    return replace(read_table(name, table, image_column, label_column), credit=CREDITS.get(name))


def _read_local(
    path: Path, image: str | None, label: str | None, config: str | None, top_folders: str | None, nested: bool
) -> Data:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".parquet":
        return read_table(path.stem, load_parquet(str(path), path.parent, [path]), image, label)
    if suffix not in ("", ".zip", ".csv", ".tsv") or (path.is_file() and not suffix):
        raise InputError(f"{path} is a file: give a folder or ZIP of images, a CSV of their labels, or Parquet files.")
    root = _unpacked(path) if suffix == ".zip" else path.parent if suffix else path
    listing = list_files(root)
    parquet = [each for each in listing.tables if each.suffix.lower() == ".parquet"]
    # Either kind of folder may hold strays of the other: a picture for a README, a table of metadata.
    if parquet and suffix in ("", ".zip") and len({each.parent for each in listing.images}) <= 1:
        # A copy of a Hub repository states its configs and splits in its card.
        stated = (root / "README.md").is_file() and not glob.has_magic(str(root.resolve()))
        table = load_table(str(path), str(root.resolve()), config) if stated else load_parquet(str(path), root, parquet)
        return read_table(root.name, table, image, label)
    tables = [path] if suffix in (".csv", ".tsv") else [each for each in listing.tables if each not in parquet]
    data = read_manifests(root, listing.images, tables, image, label) if listing.images and tables else None
    if data is None and suffix in (".csv", ".tsv"):
        raise InputError(f"{path} does not label the images in its folder. For a table of numbers, use `sebow forest`.")
    data = data or read_folder(root, listing.images, top_folders, nested)
    return replace(data, notes=data.notes + listing.notes())


def _unpacked(archive: Path) -> Path:
    """In the cache of `datasets`, once for each content of the archive."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            entries = [(each.filename, each.CRC, each.file_size) for each in zipped.infolist()]
            folder = Path(
                datasets.config.HF_DATASETS_CACHE, "timm-sebow", sha256(repr(entries).encode()).hexdigest()[:16]
            )
            folder.parent.mkdir(parents=True, exist_ok=True)
            if not folder.exists():
                if sum(size for *_, size in entries) > shutil.disk_usage(folder.parent).free:
                    raise InputError(f"There is no room to unpack {archive} in {folder.parent}.")
                with atomic(folder) as partial:
                    partial.mkdir()
                    for entry in zipped.infolist():
                        with suppress(UnicodeError):  # macOS writes UTF-8 names, and does not mark them as such.
                            entry.filename = entry.filename.encode("cp437").decode("utf-8")
                        entry.filename = entry.filename.replace("\\", "/")
                        zipped.extract(entry, partial)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"Cannot unpack {archive}: {summary(error)}.") from error
    return folder


def _digits() -> Data:
    """scikit-learn's 8×8 digits, with a fixed fifth as the test split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    train, test = Split.of_pixels(np.uint8(digits.images * 255 / 16), digits.target).hold_out(0.2, seed=0)
    return Data("digits", {"train": train, "test": test}, list("0123456789"), flip=False, credit=CREDITS["digits"])
