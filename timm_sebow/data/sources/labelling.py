"""Where a folder's labels and splits come from: its subfolders, its files' names, its tables, or several of them.

Sources that agree are joined. Sources that disagree stop the run, unless the user has said which one counts.
"""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ...errors import InputError, NoLabelsError
from ..listing import Listing
from ..reading import ANY_CLASS, Reading
from ..splits import Data, fold, image_column, nfc, split_named
from ..tables import plain
from .examples import FROM_FOLDERS, Example, Labelling, as_data, split_above
from .file_index import FileIndex
from .file_names import FROM_NAMES, read_names
from .folders import no_classes, read_folder
from .ignored import IMAGE_FOLDER, without_masks, without_unlabelled
from .label_columns import are_numbers
from .manifests import Manifest, ManifestReader, merged_rows

# A table that matches the folders for this share of the images is taken to be a stale copy of them.
_NEARLY_ALL = 0.8


def read_files(root: Path, listing: Listing, reading: Reading, table: Path | None = None) -> Data:
    """The images below `root`, with the labels, splits and subjects that are stated for them.

    Args:
        table: The one table to read, if the user named it. Default: all that name the images.
    """
    notes = listing.notes()
    images = without_masks(root, listing.images, notes)
    own = None
    problem = no_classes(root)
    try:
        own = _own_labelling(root, images, reading)
    except InputError as error:
        problem = error  # It matters only if no table gives the labels.

    tables = [table] if table else listing.label_tables()
    in_folders = _has_class_folders(root, images)
    # Folders such as `images` make a class only for want of anything better.
    rival = own if own and (in_folders or own.source == FROM_NAMES) else None
    reader = ManifestReader(FileIndex(root, images if tables else []), reading, rival, was_named=table is not None)
    manifests = reader.read(tables)
    rows = merged_rows(manifests)
    if table and not rows:
        raise NoLabelsError(
            " ".join(reader.unlabelled)
            or f"{table} names no image in its folder or below it: put it in a folder that holds all of its images."
        )

    labelling = [manifest for manifest in manifests if manifest.labels]
    if labelling:
        was_chosen = table is not None or reading.label_column is not None
        spelling = _agreement(rows, rival) if rival and not was_chosen else None
        if rival and spelling is not None:
            found = _by_own_labels(root, rival, rows, labelling, spelling)
        else:
            if in_folders and not was_chosen:
                _check_sure(root, labelling)
            found = _by_tables(root, images, rows, labelling, rival)
    elif own is None:
        advice = [f"{fault}." for fault in reader.broken] or [*reader.unlabelled, *reader.notes]
        raise type(problem)(" ".join([str(problem), *advice])) from problem
    elif reader.broken and not (reading.labels_from or reading.ignore_labels):
        classes = reprlib.repr(own.classes)
        raise InputError(f"{reader.broken[0]}: correct it, or give {_flag_for(own)} if {classes} are the classes.")
    else:
        if table and reading.ignore_labels:
            own = replace(own, examples={image: own.examples[image] for image in rows})
        found = _by_own_labels(root, own, rows, [], {})
    examples = pd.DataFrame(list(found.examples.values()), list(found.examples), Example._fields, dtype=object)
    data = as_data(
        image_column([str(image.absolute()) for image in found.examples]),
        examples.assign(label=examples["label"].map(nfc)),
        found.classes,
        reading,
        found.notes,
        subject_column=next(filter(None, (manifest.subject_column for manifest in manifests)), None),
        name=root.resolve().name,
        groups=[found.groups.get(label, []) for label in found.classes] if found.groups else None,
        labels_from=found.source,
        splits_from=_splits_from(found, manifests),
    )
    return replace(data, notes=[*data.notes, *notes, *reader.notes])


def _own_labelling(root: Path, images: list[Path], reading: Reading) -> Labelling:
    """As the folders label the images, or else their names."""
    if not images:
        raise InputError(f"There are no images and no Parquet files in {root}.")
    if reading.ignore_labels:
        splits = {image: split_above(image, root) for image in images}
        if "train" not in splits.values():  # With no training folder beside it, `test_tubes` is just a folder.
            splits = dict.fromkeys(images, "")
        return Labelling({image: Example(ANY_CLASS, split) for image, split in splits.items()}, "nowhere")

    notes: list[str] = []
    images = without_unlabelled(root, images, notes)
    asked_for_names = reading.labels_from == "names"
    asked_for_folders = reading.labels_from == "folders" or reading.top_folders is not None
    found = None
    if asked_for_names or not (asked_for_folders or _has_class_folders(root, images)):
        found = read_names(root, images, asked_for_names)
    if found is None and asked_for_names:
        raise InputError(f"The names of the images in {root} do not hold two classes, as cat_1.jpg and dog_1.jpg do.")
    found = found or read_folder(root, images, reading.top_folders, reading.nested)
    if len(found.classes) == 1 and IMAGE_FOLDER.fullmatch(plain(found.classes[0])) and not asked_for_folders:
        raise no_classes(root)
    return replace(found, notes=found.notes + notes)


def _has_class_folders(root: Path, images: list[Path]) -> bool:
    """Whether the images lie in folders that differ by more than their split."""

    def telling_names(folder: Path) -> tuple[str, ...]:
        parts = folder.relative_to(root).parts
        return tuple(part for part in parts if not split_named(part) and not IMAGE_FOLDER.fullmatch(plain(part)))

    return len({telling_names(folder) for folder in {image.parent for image in images}}) > 1


def _flag_for(own: Labelling) -> str:
    return "--labels-from names" if own.source == FROM_NAMES else "--labels-from folders"


def _check_sure(root: Path, labelling: list[Manifest]) -> None:
    """A column overrules the folders only if its name says that it holds the labels."""
    for manifest in labelling:
        labels = manifest.labels
        if labels and not labels.sure:
            for_table = f"--label-column {labels.column!r}" if labels.column else f"--data {root / manifest.name}"
            raise InputError(
                f"Either the folders in {root} or {labels} of {manifest.name} could be the classes: give "
                f"--labels-from folders, or {for_table}."
            )


def _agreement(rows: dict[Path, Example], own: Labelling) -> dict[str, str] | None:
    """If the tables repeat the images' own labels, the own name of each of the tables' classes.

    None if they say something else altogether, as when the folders are sites or days. In between, that is an error.
    """
    stated = {image: row.label for image, row in rows.items() if row.label}
    both = [(image, label, own.label(image)) for image, label in stated.items() if own.label(image)]
    own_names = {fold(name): name for name in own.classes}
    spelling = {label: own_names[fold(label)] for label in set(stated.values()) if fold(label) in own_names}
    if not both and not spelling:
        row = rows[next(iter(stated))]
        raise InputError(
            f"The label in {row.place} is {row.label!r}, and the classes by {own.source} are "
            f"{reprlib.repr(own.classes)}: use these in the table, or give {_flag_for(own)} to do without it."
        )
    if not both:
        return spelling

    folders_of: dict[str, Counter[str]] = defaultdict(Counter)
    for _, label, folder in both:
        folders_of[label][folder] += 1
    usual = {label: folders.most_common(1)[0][0] for label, folders in folders_of.items()}
    matching = sum(usual[label] == folder for _, label, folder in both)
    pairs_up = 1 < len(usual) == len(set(usual.values())) == len({folder for *_, folder in both})
    # Folders called 1, 2 and 3 share their names with any numbered classes, so those must match for most images.
    same_names = sum(spelling.get(label) == folder for _, label, folder in both)
    shares_names = 2 * same_names > len(both) if are_numbers(spelling) else bool(spelling.keys() & usual.keys())
    if not shares_names:
        if not pairs_up or matching < _NEARLY_ALL * len(both):
            return None
        if matching == len(both) and not are_numbers(usual):
            return None  # The table has names for the folders.
        spelling = usual

    differing = [image for image, label, folder in both if spelling.get(label) != folder]
    if differing:
        image = differing[0]
        raise InputError(
            f"{image} is {own.label(image)!r} by {own.source} and {stated[image]!r} in {rows[image].place} "
            f"({len(differing):,} such image(s)): correct one, or say which counts, with {_flag_for(own)} or the "
            "table's --label-column."
        )
    return spelling


def _by_tables(
    root: Path, images: list[Path], rows: dict[Path, Example], labelling: list[Manifest], rival: Labelling | None
) -> Labelling:
    classes = {fold(row.label) for row in rows.values() if row.label}
    examples = {
        image: row._replace(split=_split_of(image, row, split_above(image, root, classes)))
        for image, row in rows.items()
    }
    examples |= {image: Example() for image in images if image not in rows}
    source = " and ".join(_phrases((str(manifest.labels), manifest.name) for manifest in labelling))
    return Labelling(examples, source, groups=rival.groups if rival else {})


def _by_own_labels(
    root: Path, own: Labelling, rows: dict[Path, Example], labelling: list[Manifest], spelling: dict[str, str]
) -> Labelling:
    """With the splits and subjects that the tables add, and the images that only they label."""
    examples = dict(own.examples)
    for image, row in rows.items():
        if own.label(image):
            known = examples[image]
            examples[image] = Example(known.label, _split_of(image, row, known.split), row.subject)
        elif row.label:
            split = _split_of(image, row, split_above(image, root))
            examples[image] = Example(spelling.get(row.label, row.label), split, row.subject)

    helping = [manifest for manifest in labelling if not all(own.label(image) for image, _ in manifest.rows)]
    sources = [own.source, *_phrases((str(manifest.labels), manifest.name) for manifest in helping)]
    return replace(own, examples=examples, source=" and ".join(sources))


def _split_of(image: Path, row: Example, by_folder: str) -> str:
    """A row may hold out an image of the training folder, but not the reverse."""
    if row.split == "train" and by_folder not in ("", "train"):
        raise InputError(
            f"{image} is in a {by_folder} folder, and {row.place} makes it a training image: correct the row, or move "
            "the image."
        )
    return row.split or by_folder


def _splits_from(found: Labelling, manifests: list[Manifest]) -> str | None:
    sources = _phrases((manifest.splits_from, manifest.name) for manifest in manifests if manifest.splits_from)
    by_tables = {image for manifest in manifests if manifest.splits_from for image, row in manifest.rows if row.split}
    if any(example.label and example.split and image not in by_tables for image, example in found.examples.items()):
        sources.append(FROM_FOLDERS)
    return " and ".join(sources) or None


def _phrases(parts: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a table's part and its name, phrases such as "the column 'label' of train.csv and test.csv"."""
    tables = defaultdict(list)
    for part, name in parts:
        tables[part].append(name)
    return [f"{part} of {' and '.join(names[:3])}{' and more' * (len(names) > 3)}" for part, names in tables.items()]
