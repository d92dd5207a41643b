"""The image files below a folder, and what was passed over on the way."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError

EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"}
)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".txt", ".lst", ".list")
_TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", *WORKBOOK_SUFFIXES, *JSON_SUFFIXES)
NOT_IMAGES = "file(s) without an image's extension"
# What systems and tools leave among people's files. It goes without saying.
_LITTER = re.compile(
    r"__MACOSX|@eaDir|\._.*|\.(DS_Store|git.*|ipynb_checkpoints|thumbnails|cache|Trash.*)|thumbs\.db|desktop\.ini"
    r"|~\$.*|\.~lock.*",
    re.I,
)
_PROSE = re.compile(r"(readme|licen[cs]e|credits|attributions?)\b.*\.txt", re.I)
# A folder that holds all the files of one of these sets is a run or a saved model.
_OUR_FILES = (
    ("checkpoints/run.json",),
    ("features.sqlite",),
    ("metrics.json", "tree/config.json"),
    ("config.json", "model.safetensors"),
    ("forest.safetensors",),
)


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(tuple(EXTENSIONS))


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_SUFFIXES)


def unread_format(path: Path) -> str:
    """A sentence of advice, if the file is in a format that people often keep images in, and that is not read."""
    if ".tar" in path.suffixes or path.suffix == ".tgz":
        return "Tar shards and archives are not read: unpack them into a folder for each class."
    with suppress(OSError), path.open("rb") as file:
        if path.suffix.lower() in (".dcm", ".dicom") or is_dicom(file.read(132)):
            return "DICOM files are not read: convert them to 16-bit PNG."
    return ""


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM"


def _holds_images(table: Path) -> bool:
    """Whether it is a Parquet file with a column that holds bytes, as an image column of `datasets` does."""
    if table.suffix.lower() != ".parquet":
        return False
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(table)
    except (OSError, ValueError):
        return True  # If it is a damaged shard of the data, loading that must fail.
    return any("binary" in str(kind) for kind in schema.types)


@dataclass
class Listing:
    """`tables` may hold labels, and `skipped` gives the paths that were left out, by the reason."""

    images: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    skipped: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    def label_tables(self) -> list[Path]:
        """Those that may name the images."""
        return [path for path in self.tables if not _holds_images(path)]

    def image_tables(self) -> list[Path]:
        """The Parquet files that are data by themselves."""
        if not self.images:
            return [path for path in self.tables if path.suffix.lower() == ".parquet"]
        return [path for path in self.tables if _holds_images(path)]

    def notes(self) -> list[str]:
        return [f"Skipped {len(paths):,} {kind}, such as {paths[0]}." for kind, paths in self.skipped.items()]


def list_files(root: Path) -> Listing:
    """In an order that does not depend on the file system. Links are followed, but no folder is read twice."""
    listing = Listing()
    real_root = root.resolve()

    def visit(folder: Path, above: tuple[Path, ...]) -> None:
        subfolders = []
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = folder / entry.name
            if _LITTER.fullmatch(entry.name):
                continue
            if entry.is_symlink() and not os.path.exists(path):
                listing.skipped["link(s) to nothing"].append(path)
            elif entry.name.startswith("."):
                listing.skipped["hidden file(s) or folder(s)"].append(path)
            elif entry.is_dir() and _is_our_own(path):
                listing.skipped["folder(s) of runs or models"].append(path)
            elif entry.is_dir():
                subfolders.append(path)
            elif has_image_extension(entry.name):
                listing.images.append(path)
            elif entry.name == "val_annotations.txt":  # Tiny-ImageNet's, which is read with its folders.
                continue
            elif is_table(path) and not _PROSE.fullmatch(entry.name):
                listing.tables.append(path)
            else:
                listing.skipped[NOT_IMAGES].append(path)
        for path in subfolders:
            real = path.resolve()
            inside = real.is_relative_to(real_root) and not any(
                part.startswith(".") for part in real.relative_to(real_root).parts
            )
            if path.is_symlink() and (inside or any(parent.is_relative_to(real) for parent in above)):
                listing.skipped["link(s) to a folder that is read anyway"].append(path)
            else:
                visit(path, (*above, real))

    visit(root, (real_root,))
    for path in listing.images:
        if re.search("[\udc80-\udcff]", str(path)):
            raise InputError(f"The name {os.fsencode(path)!r} is not valid UTF-8: rename it.")
    _skip_sidecars(listing)
    return listing


def _is_our_own(folder: Path) -> bool:
    return any(all(os.path.isfile(folder / name) for name in names) for names in _OUR_FILES)


def _skip_sidecars(listing: Listing) -> None:
    """Captions, boxes and camera settings come in a text file for each picture, which has the picture's name."""
    if not listing.tables:
        return
    names = {name for image in listing.images for name in (image.stem, image.name)}
    sidecars = [path for path in listing.tables if path.suffix.lower() in (".txt", ".json") and path.stem in names]
    if len(sidecars) > 1:
        listing.tables = sorted(set(listing.tables) - set(sidecars))
        listing.skipped[NOT_IMAGES] += sidecars
