"""Image folders as people keep them: a folder per class, with or without split folders above.

The files are listed here because `datasets` guesses splits from words anywhere in a path, and so drops images in
silence when a class or a file has such a word in its name.
"""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from timm.utils import natural_key

from ..errors import InputError
from .splits import SPLIT_NAMES, Data, Split

# HEIC is listed so that such photos are named as unreadable, and not passed over as stray files.
EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"}
)
_HIDDEN = (".", "__MACOSX", "@eaDir")

Groups = dict[str, list[Path]]


def find_images(root: Path) -> list[Path]:
    """Every image below `root`, in an order that does not depend on the file system."""

    def refuse(error: OSError) -> None:
        raise error

    found = []
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        real = here.resolve()
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(_HIDDEN) and not real.is_relative_to((here / name).resolve())
        )
        found += [here / name for name in sorted(files) if name[0] != "." and Path(name).suffix.lower() in EXTENSIONS]
    return found


def read_folder(root: Path, images: list[Path]) -> Data:
    if not images:
        raise InputError(f"There are no images and no Parquet files in {root}.")
    if garbled := next((path for path in images if re.search("[\udc80-\udcff]", str(path))), None):
        raise InputError(f"The name {os.fsencode(garbled)!r} is not valid UTF-8: rename it.")
    notes: list[str] = []
    top = _by_subfolder(root, images, notes)
    if not top:
        raise InputError(f"The images in {root} have no classes: put each class in a folder of its own.")
    folders = _split_folders(root, top)
    if folders:
        notes += [f"Ignored {root / name}, which is not a split." for name in top if name not in folders.values()]
        groups = {split: _classes(root / name, top[name], notes) for split, name in folders.items()}
    else:
        groups = {"train": top}

    known = sorted(groups.get("train", {}), key=natural_key)
    splits = {}
    for split, classes in groups.items():
        names = {name: _match(name, known) for name in classes}
        if known and len(classes) < 2 and not set(names.values()) & set(known) and (split == "test" or not classes):
            notes.append(f"Ignored {root / folders[split]}, whose images are not in class folders.")
        elif classes:
            known += sorted(set(names.values()) - set(known), key=natural_key)
            number = {name: index for index, name in enumerate(known)}
            pairs = [(str(path.absolute()), number[names[name]]) for name, paths in classes.items() for path in paths]
            splits[split] = Split.of([path for path, _ in pairs], [label for _, label in pairs])
    if not splits:
        raise InputError(f"The images in {root} have no classes: put each class in a folder of its own.")
    return Data(root.resolve().name, splits, [unicodedata.normalize("NFC", name) for name in known], notes=notes)


def _by_subfolder(folder: Path, images: list[Path], notes: list[str]) -> Groups:
    depth = len(folder.parts)
    groups: Groups = defaultdict(list)
    loose: list[Path] = []
    for path in images:
        (groups[path.parts[depth]] if len(path.parts) > depth + 1 else loose).append(path)
    if loose and groups:
        notes.append(f"Ignored {len(loose)} image(s) outside the class folders, such as {loose[0]}.")
    return dict(groups)


def _split_folders(root: Path, top: Groups) -> dict[str, str]:
    """Split -> folder name, training first. Empty if the top folders are classes, which may be called `train` too."""
    named = [name for name in top if name.lower() in SPLIT_NAMES]
    subfolders = max((len(_by_subfolder(root / name, top[name], [])) for name in named), default=0)
    others = [name for name in top if name not in named]
    if others and subfolders < 2:
        return {}
    if others and len(named) == 1:
        raise InputError(
            f"Cannot tell whether {root / named[0]} is a split or a class like {others[0]!r}, because it has "
            "subfolders: move the other folders away, or rename it."
        )
    if not subfolders:
        raise InputError(
            f"The folders in {root} are named as splits ({', '.join(named)}) but have no class folders inside."
        )
    folders: dict[str, str] = {}
    for name in sorted(named, key=lambda name: list(SPLIT_NAMES).index(name.lower())):
        split = SPLIT_NAMES[name.lower()]
        if split in folders:
            raise InputError(f"{root} has two {split} folders, {folders[split]!r} and {name!r}: keep one.")
        folders[split] = name
    return folders


def _classes(folder: Path, images: list[Path], notes: list[str]) -> Groups:
    """A split's images by class. Tiny-ImageNet lists its validation classes in a file, and not as folders."""
    annotations = folder / "val_annotations.txt"
    groups = _by_subfolder(folder, images, notes)
    if list(groups) != ["images"] or not annotations.is_file():
        return groups
    rows = (line.split() for line in annotations.read_text(encoding="utf-8-sig").splitlines())
    class_of = {row[0]: row[1] for row in rows if len(row) > 1}
    groups = defaultdict(list)
    for path in images:
        if path.name not in class_of:
            raise InputError(f"{annotations} gives no class for {path.name}.")
        groups[class_of[path.name]].append(path)
    return groups


def fold(name: str) -> str:
    """A class name without the differences that file systems hide: letter case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def _match(name: str, known: list[str]) -> str:
    if name in known:
        return name
    alike = [other for other in known if fold(other) == fold(name)]
    return alike[0] if len(alike) == 1 else name
