"""Where a folder's labels and splits come from: its subfolders, its files' names, its tables, or several of them.

Sources that agree are joined. Sources that disagree stop the run, unless the user has said which one counts.
"""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...errors import InputError, NoLabelsError
from ..listing import NOT_IMAGES, Listing
from ..reading import Reading
from ..splits import Data, Example, fold, split_above, split_named
from ..tables import plain
from .file_index import FileIndex
from .file_names import FROM_NAMES, read_names
from .folders import no_classes, read_folder
from .ignored import IMAGE_FOLDER, without_masks, without_unlabelled
from .label_columns import are_numbers
from .manifests import Manifest, ManifestReader, Statement, merged_statements

# A table that matches the folders for this share of the images is taken to be a stale copy of them.
_NEARLY_ALL = 0.8


def read_labelled(root: Path, listing: Listing, reading: Reading, table: Path | None = None) -> Data:
    """The images below `root`, with the labels, splits and subjects that are stated for them.

    Args:
        listing: The files below `root`.
        table: The one table to read, if the user named it. Default: all that name the images.
    """
    notes: list[str] = []
    images = without_masks(root, listing.images, notes)
    own = None
    problem = None
    try:
        own = _own_data(root, images, reading)
    except InputError as error:
        problem = error  # It matters only if no table gives the labels.

    tables = [table] if table else listing.label_tables()
    # Folders such as `images` make a class only for want of anything better.
    has_rival = own and tables and (own.labels_from == FROM_NAMES or _has_class_folders(root, images))
    own_examples = _examples(root, own) if own and has_rival else {}
    own_labels = {image: example.label or "" for image, example in own_examples.items()}
    index = FileIndex(root, images if tables else [])
    reader = ManifestReader(index, reading, own_labels or None, was_named=table is not None)
    manifests = reader.read(tables if images else [])
    if table and not manifests:
        raise NoLabelsError(
            f"{table} does not label the images in its folder. For a table of numbers, use `sebow forest`."
        )

    tables_label = any(manifest.labels for manifest in manifests)
    if own and reader.broken and not (tables_label or reading.labels_from):
        kind = "names" if own.labels_from == FROM_NAMES else "folders"
        raise InputError(
            f"{reader.broken[0]}: correct it, or give --labels-from {kind} if {reprlib.repr(own.class_names)} are the "
            "classes."
        )

    if own and not manifests:
        data = own
    elif tables_label:
        was_chosen = table is not None or reading.label_column is not None
        data = _joined(root, images, own if has_rival else None, own_examples, manifests, was_chosen)
    elif own:
        data = _joined(root, images, own, own_examples or _examples(root, own), manifests, was_chosen=False)
    else:
        error_type = NoLabelsError if isinstance(problem, NoLabelsError) else InputError
        faults = [f"{fault}." for fault in reader.broken]
        raise error_type(" ".join([str(problem), *(faults or reader.notes)])) from problem
    if reader.passed_over:
        listing.skipped[NOT_IMAGES] += reader.passed_over
    return replace(data, notes=[*data.notes, *notes, *reader.notes, *listing.notes()])


def _own_data(root: Path, images: list[Path], reading: Reading) -> Data:
    """As the folders label the images, or else their names."""
    notes: list[str] = []
    images = without_unlabelled(root, images, notes)
    asked_for_names = reading.labels_from == "names"
    asked_for_folders = reading.labels_from == "folders" or reading.top_folders is not None
    data = None
    if asked_for_names or not (asked_for_folders or _has_class_folders(root, images)):
        data = read_names(root, images, asked_for_names)
    if data is None and asked_for_names:
        raise InputError(f"The names of the images in {root} do not hold two classes, as cat_1.jpg and dog_1.jpg do.")
    data = data or read_folder(root, images, reading.top_folders, reading.nested)
    if len(data.class_names) == 1 and IMAGE_FOLDER.fullmatch(plain(data.class_names[0])) and not asked_for_folders:
        raise no_classes(root)
    return replace(data, notes=data.notes + notes)


def _has_class_folders(root: Path, images: list[Path]) -> bool:
    """Whether the images lie in folders that differ by more than their split."""

    def telling_names(folder: Path) -> tuple[str, ...]:
        parts = folder.relative_to(root).parts
        return tuple(part for part in parts if not split_named(part) and not IMAGE_FOLDER.fullmatch(plain(part)))

    return len({telling_names(folder) for folder in {image.parent for image in images}}) > 1


def _examples(root: Path, data: Data) -> dict[Path, Example]:
    examples = {}
    absolute_root = root.absolute()
    for name, split in data.splits.items():
        for file, label in zip(split.images[:]["image"], split.labels, strict=True):
            image = root / Path(file["path"]).relative_to(absolute_root)
            examples[image] = Example(file["path"], data.class_names[label], name if data.splits_from else None)
    return examples


def _joined(
    root: Path,
    images: list[Path],
    own: Data | None,
    own_examples: dict[Path, Example],
    manifests: list[Manifest],
    was_chosen: bool,
) -> Data:
    """The data that the tables state, together with what the folders or the names do.

    Args:
        was_chosen: The user named the table or its column of labels, so it counts whatever the folders say.
    """
    stated = merged_statements(manifests)
    labelling = [manifest for manifest in manifests if manifest.labels]
    in_folders = _has_class_folders(root, images)
    spelling = None
    if own and not (was_chosen and labelling):
        spelling = _agreement(stated, own_examples, own.labels_from)
    unsure = [manifest for manifest in labelling if manifest.labels and not manifest.labels.sure]
    if spelling is None and in_folders and unsure and not was_chosen:
        column = unsure[0].labels and unsure[0].labels.column
        for_table = f"--label-column {column!r}" if column else f"--data {root / unsure[0].name}"
        raise InputError(
            f"Either the folders in {root} or {unsure[0].labels} of {unsure[0].name} could be the classes: give "
            f"--labels-from folders, or {for_table}."
        )

    if own is None or spelling is None:
        examples = _by_tables(root, images, stated)
        labels_from = " and ".join(_sources((str(manifest.labels), manifest.name) for manifest in labelling))
        order = []
        notes = []
    else:
        examples = _by_own_labels(root, own_examples, stated, spelling)
        helping = [
            manifest for manifest in labelling if any(row.image not in own_examples for row in manifest.statements)
        ]
        table_sources = _sources((str(manifest.labels), manifest.name) for manifest in helping)
        labels_from = " and ".join([own.labels_from, *table_sources])
        order = own.class_names
        # What the folders left out for lack of labels, the tables may have labelled.
        notes = [] if helping else list(own.notes)
        if helping:
            known = own_examples.keys() | stated.keys()
            examples += [Example(str(image), None) for image in images if image not in known]
        examples = _without_unlisted(examples, stated, own, notes)

    split_sources = _sources((manifest.splits_from, manifest.name) for manifest in manifests if manifest.splits_from)
    stated_splits = {str(image.absolute()) for image, row in stated.items() if row.split}
    if any(example.label and example.split and example.file not in stated_splits for example in examples):
        split_sources.append("the folders' names")
    subject_column = next(filter(None, (manifest.subject_column for manifest in manifests)), None)
    splits_from = " and ".join(split_sources) or None
    data = Data.of_examples(root.resolve().name, examples, labels_from, splits_from, notes, order)
    if own and data.class_names == own.class_names:
        data = replace(data, groups=own.groups)
    return replace(data, subject_column=subject_column)


def _agreement(stated: dict[Path, Statement], own: dict[Path, Example], source: str) -> dict[str, str] | None:
    """If the tables repeat the images' own labels, the own name of each of the tables' classes.

    None if they say something else altogether, as when the folders are sites or days. In between, that is an error.
    """
    both = [(row, row.label, own[image].label or "") for image, row in stated.items() if row.label and image in own]
    own_names = {fold(example.label or ""): example.label or "" for example in own.values()}
    labels = {row.label for row in stated.values() if row.label}
    spelling = {label: own_names[fold(label)] for label in labels if fold(label) in own_names}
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

    differing = [(row, folder) for row, label, folder in both if spelling.get(label) != folder]
    if differing:
        row, folder = differing[0]
        kind = "names" if source == FROM_NAMES else "folders"
        raise InputError(
            f"{row.image} is {folder!r} by {source} and {row.label!r} in {row.place} ({len(differing):,} such "
            f"image(s)): correct one, or say which counts, with --labels-from {kind} or the table's --label-column."
        )
    return spelling


def _by_tables(root: Path, images: list[Path], stated: dict[Path, Statement]) -> list[Example]:
    classes = {fold(row.label) for row in stated.values() if row.label}
    examples = []
    for image, row in stated.items():
        split = row.split_in(split_above(image, root, classes))
        examples.append(Example(str(image.absolute()), row.label, split, row.subject))
    return examples + [Example(str(image), None) for image in images if image not in stated]


def _by_own_labels(
    root: Path, own: dict[Path, Example], stated: dict[Path, Statement], spelling: dict[str, str]
) -> list[Example]:
    examples = []
    for image, example in own.items():
        row = stated.get(image)
        examples.append(replace(example, split=row.split_in(example.split), subject=row.subject) if row else example)
    for image, row in stated.items():
        if image not in own and row.label:
            split = row.split_in(split_above(image, root))
            examples.append(Example(str(image.absolute()), spelling.get(row.label, row.label), split, row.subject))
    return examples


def _without_unlisted(
    examples: list[Example], stated: dict[Path, Statement], own: Data, notes: list[str]
) -> list[Example]:
    """Where tables list both the training images and the held-out ones, an image in neither list is of neither."""
    listed_splits = {row.split for row in stated.values() if row.split}
    if own.splits_from or "train" not in listed_splits or len(listed_splits) == 1:
        return examples
    listed = {str(image.absolute()) for image in stated}
    unlisted = [example.file for example in examples if example.label and example.file not in listed]
    if unlisted:
        notes.append(f"Set aside {len(unlisted):,} image(s) that no table puts in a split, such as {unlisted[0]}.")
    return [example for example in examples if not example.label or example.file in listed]


def _sources(parts: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a table's part and its name, phrases such as "the column 'label' of train.csv and test.csv"."""
    tables = defaultdict(list)
    for part, name in parts:
        tables[part].append(name)
    phrases = []
    for part, names in tables.items():
        shown = names if len(names) <= 3 else [names[0], f"{len(names) - 1:,} more tables"]
        phrases.append(f"{part} of {' and '.join(shown)}")
    return phrases
