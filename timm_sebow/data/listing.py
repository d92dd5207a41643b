"""The image files below a folder, and what was passed over on the way."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError

EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"}
)
# What systems and tools leave among people's files. It goes without saying.
_LITTER = re.compile(
    r"__MACOSX|@eaDir|\._.*|\.(DS_Store|git.*|ipynb_checkpoints|thumbnails|cache|Trash.*)|thumbs\.db|desktop\.ini", re.I
)


@dataclass
class Listing:
    """`skipped` gives the paths that were left out, by the reason."""

    images: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    skipped: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    def notes(self) -> list[str]:
        return [f"Skipped {len(paths):,} {kind}, such as {paths[0]}." for kind, paths in self.skipped.items()]


def list_files(root: Path) -> Listing:
    """In an order that does not depend on the file system. Links are followed, but no folder is read twice."""
    listing, real_root = Listing(), root.resolve()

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
            elif entry.is_dir():
                subfolders.append(path)
            elif path.suffix.lower() in EXTENSIONS:
                listing.images.append(path)
            elif path.suffix.lower() in (".csv", ".tsv", ".parquet"):
                listing.tables.append(path)
            elif entry.name != "val_annotations.txt":
                listing.skipped["file(s) without an image's extension"].append(path)
        for path in subfolders:
            real = path.resolve()
            inside = real.is_relative_to(real_root) and not any(
                part.startswith(".") for part in real.relative_to(real_root).parts
            )
            if path.is_symlink() and (inside or any(each.is_relative_to(real) for each in above)):
                listing.skipped["link(s) to a folder that is read anyway"].append(path)
            else:
                visit(path, (*above, real))

    visit(root, (real_root,))
    if garbled := next((path for path in listing.images if re.search("[\udc80-\udcff]", str(path))), None):
        raise InputError(f"The name {os.fsencode(garbled)!r} is not valid UTF-8: rename it.")
    return listing
