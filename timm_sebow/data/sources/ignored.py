"""Pictures that lie among the data and are not examples of a class: masks, and those that have no label yet."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..tables import plain

IMAGE_FOLDER = re.compile(r"(jpeg|all|raw|original)?(images?|imgs?|photos?|pictures|pics)\d*|data|files|jpe?g|png|raw")
_UNLABELLED = re.compile(
    "(nolabels?|noclass|(un|not|notyet|tobe)(labell?ed|sorted|classified|categori[sz]ed|annotated|tagged)"
    "|to(label|sort|classify))(images?|imgs?|photos|pictures|data|set|yet)?"
)
_MASK_FOLDER = re.compile(r"annotations?|trimaps?|segmentations?(class|object|masks?)?|segmaps|groundtruths?|gt")
# Face masks and the labels on bottles are classes too.
_PERHAPS_MASK_FOLDER = re.compile("(binary|seg|lung)?masks?|labels?|segs?")
_MASK_ENDING = re.compile(r"[ ._-](mask|seg|segmentation|gt|trimap)(_\d+)?$", re.I)


def means_unlabelled(name: str, others: Iterable[str]) -> bool:
    """Whether a folder or a cell says that there is no label. Beside `torn_label`, `no_label` is a bottle's fault."""
    if not _UNLABELLED.fullmatch(plain(name)):
        return False
    rivals = (plain(other) for other in others)
    return not any("label" in rival and not _UNLABELLED.fullmatch(rival) for rival in rivals)


def without_unlabelled(root: Path, images: list[Path], notes: list[str]) -> list[Path]:
    """Set aside what is in a folder such as `no_label` or `unsorted`, with a note."""
    folders = {path.parent for path in images}
    classes_in = defaultdict(list)
    for folder in folders:
        classes_in[folder.parent].append(folder.name)
    unlabelled = {
        folder
        for folder in folders
        if any(means_unlabelled(above.name, classes_in[above.parent]) for above in _up_to(root, folder))
    }
    aside = [path for path in images if path.parent in unlabelled]
    if not aside or len(aside) == len(images):
        return images
    notes.append(
        f"Set aside {len(aside):,} image(s) whose folder says that they have no label, such as {aside[0]}. If it is a "
        "class, rename it."
    )
    return [path for path in images if path.parent not in unlabelled]


def without_masks(root: Path, images: list[Path], notes: list[str]) -> list[Path]:
    """Leave out the masks of other pictures, with a note. A mask has its picture's name, and a place or an ending."""
    by_folder = defaultdict(list)
    for path in images:
        by_folder[path.parent].append(path)
    named_so = {
        folder: above
        for folder in by_folder
        for above in _up_to(root, folder)
        if _MASK_FOLDER.fullmatch(plain(above.name)) or _PERHAPS_MASK_FOLDER.fullmatch(plain(above.name))
    }
    folders_with = defaultdict(set)
    for path in images if named_so else ():
        if path.parent not in named_so:
            folders_with[path.stem].add(path.parent)

    masks: set[Path] = set()
    for folder, paths in by_folder.items():
        originals = [_MASK_ENDING.sub("", path.stem) for path in paths]
        homes = [folders_with[name] for name in originals if name in folders_with]
        if folder in named_so and 2 * len(homes) > len(paths) and _is_for_masks(folder, named_so[folder], homes):
            masks.update(paths)
            continue
        names = {path.stem for path in paths}
        masks.update(path for path, name in zip(paths, originals, strict=True) if name != path.stem and name in names)
    if masks:
        notes.append(f"Left out {len(masks):,} mask(s) of other pictures, such as {min(masks)}.")
    return [path for path in images if path not in masks] if masks else images


def _is_for_masks(folder: Path, top: Path, homes: list[set[Path]]) -> bool:
    """Classes too may be called `mask`, and number their files alike. So the files must point to their pictures.

    Args:
        top: The folder, or one above it, whose name may mean masks.
        homes: For each file, the folders that have a picture of its name.
    """
    everywhere = set().union(*homes)
    above = {parent for home in everywhere for parent in (home, *home.parents)}
    beside_pictures = everywhere | {parent.parent for parent in above if IMAGE_FOLDER.fullmatch(plain(parent.name))}
    names = {home.name for home in everywhere}
    mirrors_a_class = folder != top and folder.name in names
    spans_classes = len(names) > 1 and all(len(home) == 1 for home in homes)
    is_named_plainly = _MASK_FOLDER.fullmatch(plain(top.name)) is not None
    return is_named_plainly or top.parent in beside_pictures or mirrors_a_class or spans_classes


def _up_to(root: Path, folder: Path) -> list[Path]:
    """The folder and those above it, below `root`."""
    return [folder, *folder.parents][: len(folder.parts) - len(root.parts)]
