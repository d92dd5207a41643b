"""Image folders as people keep them: a folder per class, with or without split folders and wrappers above.

The files are sorted here because `datasets` guesses splits from words anywhere in a path, and so drops images in
silence when a class or a file has such a word in its name.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ...errors import InputError, NoLabelsError
from ..splits import SPLIT_NAMES, fold, in_natural_order, nfc, split_named
from .examples import FROM_FOLDERS, Example, Labelling

Groups = dict[str, list[Path]]
_HOW_TO_LABEL = "put each class in a folder of its own, or add a table with a file's name and a label in each row"
_UNLABELLED = re.compile("unlabel|pred|infer|unsorted", re.I)


def read_folder(root: Path, images: list[Path], top_folders: str | None = None, nested: bool = False) -> Labelling:
    """With `nested`, a class is a folder that holds images, and the folders above it are its groups."""
    notes: list[str] = []
    base, top = _unwrapped(root, images, notes)
    if not top:
        raise no_classes(root)
    folders = {} if top_folders == "classes" else _split_folders(base, top)
    if folders:
        notes += [f"Ignored {base / name}, which is not a split." for name in top if name not in folders.values()]
        groups = {split: _classes(base / name, top[name], notes, nested) for split, name in folders.items()}
    else:
        groups = {"train": _by_folder(base, images)} if nested else _without_splits(base, top, top_folders, notes)

    known = in_natural_order(map(nfc, groups.get("train", {})))
    has_splits = bool(folders) or list(groups) != ["train"]
    examples: dict[Path, Example] = {}
    for split, classes in groups.items():
        names = {name: _match(nfc(name), known) for name in classes}
        alone = known and len(classes) < 2 and not set(names.values()) & set(known)
        if split in folders and (not classes or (alone and split == "test")):
            notes.append(
                f"{base / folders[split]} has no class folders, so its images count only if a table labels them."
            )
            continue
        known = in_natural_order(names.values(), first=known)
        for name, paths in classes.items():
            examples |= dict.fromkeys(paths, Example(names[name], split if has_splits else ""))
    if not examples:
        raise no_classes(root)
    if not has_splits and {"train", "test"} <= {split_named(name) for name in known}:
        notes.append(f"Every folder in {base} is taken for a class, also those that are named like splits.")
    labelling = Labelling(examples, FROM_FOLDERS, notes, known)
    return _with_groups(labelling) if nested else labelling


def _with_groups(nested: Labelling) -> Labelling:
    """A class such as birds/ibis becomes ibis, in the group birds, unless another group has an ibis too."""
    short = Counter(name.split("/")[-1] for name in nested.classes)
    titles = {name: name.split("/")[-1] if short[name.split("/")[-1]] == 1 else name for name in nested.classes}
    examples = {image: Example(titles[nested.label(image)], row.split) for image, row in nested.examples.items()}
    groups = {title: name.split("/")[:-1] for name, title in titles.items()}
    return Labelling(examples, nested.source, nested.notes, list(groups), groups)


def no_classes(root: Path) -> InputError:
    return NoLabelsError(f"The images in {root} have no classes: {_HOW_TO_LABEL}.")


def _by_subfolder(folder: Path, images: list[Path], notes: list[str]) -> Groups:
    depth = len(folder.parts)
    groups: Groups = defaultdict(list)
    loose: list[Path] = []
    for path in images:
        (groups[path.parts[depth]] if len(path.parts) > depth + 1 else loose).append(path)
    if loose and groups:
        notes.append(f"Ignored {len(loose)} image(s) outside the class folders, such as {loose[0]}.")
    return dict(groups)


def _by_folder(folder: Path, images: list[Path]) -> Groups:
    groups: Groups = defaultdict(list)
    for path in images:
        if path.parent != folder and path.is_relative_to(folder):
            groups[path.parent.relative_to(folder).as_posix()].append(path)
    return dict(groups)


def _unwrapped(folder: Path, images: list[Path], notes: list[str], splits: bool = True) -> tuple[Path, Groups]:
    """Go down through folders that hold one folder alone, if there are several further down."""
    top = _by_subfolder(folder, images, notes)
    if len(top) == 1 and not (splits and next(iter(top)).lower() in SPLIT_NAMES):
        ((name, inside),) = top.items()
        more: list[str] = []
        base, below = _unwrapped(folder / name, inside, more, splits)
        if len(below) > 1 or (splits and any(inner.lower() in SPLIT_NAMES for inner in below)):
            notes += more
            return base, below
    return folder, top


def _split_folders(root: Path, top: Groups) -> dict[str, str]:
    """Split -> folder name, training first. Empty if the top folders are classes, which may be called `train` too."""
    all_splits = {name: split_named(name) for name in top}
    named = {name: split for name, split in all_splits.items() if split}
    plain = [name for name in named if name.lower() in SPLIT_NAMES]
    subfolders = max((len(_unwrapped(root / name, top[name], [], False)[1]) for name in named), default=0)
    others = [name for name in top if name not in named and not _UNLABELLED.search(name)]
    if not named or (others and subfolders < 2) or (not plain and "train" not in named.values() and len(top) > 1):
        return {}
    if others and len(named) == 1:
        (name,) = named
        other = others[0]
        if _by_subfolder(root / name, top[name], []).keys() & _by_subfolder(root / other, top[other], []).keys():
            raise InputError(f"{root / other} has the classes of {name!r}: rename it train, validation or test.")
        raise InputError(
            f"Cannot tell whether {root / name} is a split or a class like {other!r}. If {other!r} is no part of the "
            f"data, give {root / name} as --data. If both are classes, give --top-folders classes."
        )
    if not subfolders:
        raise NoLabelsError(
            f"The folders in {root} are named as splits ({', '.join(named)}) but have no class folders inside: "
            f"within each, {_HOW_TO_LABEL}."
        )
    folders: dict[str, str] = {}
    for name, split in sorted(named.items(), key=lambda item: list(SPLIT_NAMES.values()).index(item[1])):
        if split in folders:
            raise InputError(f"{root} has two {split} folders, {folders[split]!r} and {name!r}: keep one.")
        folders[split] = name
    return folders


def _without_splits(root: Path, top: Groups, top_folders: str | None, notes: list[str]) -> dict[str, Groups]:
    """The top folders are classes, unless what is inside them says otherwise."""
    inside = {name: _by_subfolder(root / name, paths, []) for name, paths in top.items()}
    groups: dict[str, Groups] = defaultdict(lambda: defaultdict(list))
    if top_folders == "batches":
        for name, paths in top.items():
            for label, part in _by_subfolder(root / name, paths, notes).items():
                groups["train"][label] += part
        return groups
    if all(subfolders and all(name.lower() in SPLIT_NAMES for name in subfolders) for subfolders in inside.values()):
        for split in dict.fromkeys(SPLIT_NAMES.values()):
            for label, subfolders in inside.items():
                for name, paths in subfolders.items():
                    if split_named(name) == split:
                        groups[split][label] += paths
        return groups
    sets = sorted(({fold(name) for name in subfolders} for subfolders in inside.values() if subfolders), key=len)
    alike = len(sets) > 1 and len(sets[-2]) > 1 and all(names <= sets[-1] for names in sets)
    if top_folders is None and alike and 2 * len(sets) > len(top):
        raise InputError(
            f"The folders in {root} ({', '.join(list(top)[:3])}) have the same subfolders "
            f"({', '.join(sorted(sets[-1])[:3])}), so either could be the classes. Give --top-folders classes if the "
            "top folders are, and --top-folders batches if the subfolders are. If the top folders are splits, rename "
            "them train and test."
        )
    return {"train": top}


def _classes(folder: Path, images: list[Path], notes: list[str], nested: bool) -> Groups:
    """A split's images by class. Tiny-ImageNet lists its validation classes in a file, and not as folders."""
    annotations = folder / "val_annotations.txt"
    if nested:
        return _by_folder(folder, images)
    _, groups = _unwrapped(folder, images, notes, splits=False)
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


def _match(name: str, known: list[str]) -> str:
    if name in known:
        return name
    alike = [other for other in known if fold(other) == fold(name)]
    return alike[0] if len(alike) == 1 else name
