"""Images whose labels are in tables of file names: one CSV file, or one for each split."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd

from ..errors import InputError, summary
from .splits import SPLIT_NAMES, Data, split_named

_LABELS = ("label", "labels", "class", "class_name", "category", "target")
_FLAT = re.compile("images?|imgs?|photos|pictures|data|files", re.I)
Index = dict[str, list[Path]]


def read_manifests(
    root: Path, images: list[Path], tables: list[Path], image_column: str | None, label_column: str | None
) -> Data | None:
    """None if no table labels these images, or none says more than their folders do."""
    folders = {path.parent for path in images}
    flat = all(each == root or split_named(each.name) or _FLAT.fullmatch(each.name) for each in folders)
    meant = flat or len(folders) == 1 or bool(image_column or label_column)
    index = _index(root, images) if tables else {}
    rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
    labelled: dict[Path, set[str]] = defaultdict(set)
    notes: list[str] = []
    split_of: dict[Path, tuple[Path, str, str]] = {}
    for path in tables:
        try:
            found = (
                _read(path, root, index, image_column, label_column) if "submission" not in path.name.lower() else []
            )
        except InputError:
            if meant:
                raise
            continue
        if not found:
            notes.append(f"Ignored {path}, which gives no labels for these images.")
        for split, file, label in found:
            if split_of.setdefault(file, (path, split, label)) == (path, split, label):
                rows[split].append((str(file.absolute()), label))
                labelled[file.parent].add(label)
            elif meant and (earlier := split_of[file])[1:] != (split, label):
                raise InputError(
                    f"{file} is {earlier[2]!r} ({earlier[1]}) in {earlier[0]} and {label!r} ({split}) in {path}."
                )
    if not rows or not (meant or any(len(labels) > 1 for labels in labelled.values())):
        if image_column or label_column:
            raise InputError(f"No table in {root} has such columns, with the names of its images.")
        if flat:
            raise InputError(
                f"The images in {root} are not in class folders, and {tables[0]} does not label them: it needs a first "
                "row that names its columns, with no title above, and then a file's name and a label in each row."
            )
        return None
    if unlisted := [path for path in images if path not in split_of]:
        notes.append(f"Ignored {len(unlisted):,} image(s) that have no label in a table, such as {unlisted[0]}.")
    return Data.of_pairs(root.resolve().name, rows, notes)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold()


def _index(root: Path, images: list[Path]) -> Index:
    """Each image under every ending of its path, with and without its extension."""
    index: Index = defaultdict(list)
    for path in images:
        parts = _key(path.relative_to(root).as_posix()).split("/")
        for start in range(len(parts)):
            name = "/".join(parts[start:])
            index[name].append(path)
            index[name.rpartition(".")[0]].append(path)
    return dict(index)


def _matches(cell: str, index: Index) -> list[Path]:
    """By the longest ending that is known, as a table may hold the paths of another machine."""
    parts = PurePosixPath(_key(cell)).parts
    return next((index[key] for start in range(len(parts)) if (key := "/".join(parts[start:])) in index), [])


def _read(
    path: Path, root: Path, index: Index, image_column: str | None, label_column: str | None
) -> list[tuple[str, Path, str]]:
    """A table's rows as split, file and label. It has none if it lacks a column of these files, or of labels."""
    try:
        cells = pd.read_csv(path, sep=None, engine="python", dtype=str, na_filter=False, encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8.") from error
    except Exception as error:  # The sniffer and the parser each raise their own.
        raise InputError(f"Cannot read {path}: {summary(error)}.") from error
    cells = cells.fillna("").rename(columns=str.strip).apply(lambda column: column.str.replace("\xa0", " ").str.strip())
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    files = [name for name in cells if cells[name].head(200).map(lambda cell: bool(_matches(cell, index))).mean() > 0.5]
    # Numbers that count rows or name classes can pass for the names of files.
    files = [name for name in files if cells[name].nunique() > len(cells) / 2] or files
    files = [name for name in files if not cells[name].str.isdigit().all()] or [
        name for name in files if name.lower() not in _LABELS and name != label_column
    ]
    files = [name for name in cells if name == image_column] if image_column else files
    if len(files) > 1:
        raise InputError(
            f"Cannot tell which column of {path} names the images: pass --image-column with one of {files}."
        )
    splits = [name for name in cells if name != label_column and cells[name].str.lower().isin(list(SPLIT_NAMES)).all()]
    rest = cells.drop(
        columns=[*files, *splits[:1], *(name for name in cells if name.startswith("Unnamed: "))], errors="ignore"
    )
    if not files or (labels := _labels(path, rest, label_column)) is None:
        return []

    own = next(filter(None, map(split_named, reversed(path.relative_to(root).with_suffix("").parts))), None)
    rows = []
    for row, cell, label in zip(cells.index + 2, cells[files[0]], labels, strict=True):
        split = SPLIT_NAMES[cells[splits[0]][row - 2].lower()] if splits else own
        found = _matches(cell, index)
        if len(found) > 1:
            found = [each for each in found if _split_above(each, root) == (split or "train")] or found
        if len(found) != 1 or not label:
            problem = "has no label" if len(found) == 1 else f"names {cell!r}, which fits {len(found)} images"
            raise InputError(f"Row {row:,} of {path} {problem}: correct or delete it.")
        rows.append((split or _split_above(found[0], root) or "train", found[0], label))
    return rows


def _split_above(image: Path, root: Path) -> str | None:
    return next(filter(None, map(split_named, image.relative_to(root).parts[:-1])), None)


def _labels(path: Path, cells: pd.DataFrame, given: str | None) -> pd.Series | None:
    """One column of class names, or a column of zeros and ones for each class."""
    names = list(cells.columns)
    usual = [name for name in names if name.lower() in _LABELS]
    if given or len(usual) == 1 or len(names) <= 1:
        chosen = [name for name in names if name == given] if given else usual or names
        return cells[chosen[0]] if chosen else None
    if cells.isin(["0", "1"]).all(axis=None) and ((cells == "1").sum(axis=1) == 1).all():
        return (cells == "1").idxmax(axis=1)
    if split_named(path.stem) == "test" and not usual:
        return None
    raise InputError(f"Cannot tell which column of {path} holds the labels: pass --label-column with one of {names}.")
