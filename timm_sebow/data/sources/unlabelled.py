"""A folder's images whatever their labels, with the splits and subjects that are stated for them."""

from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..listing import Listing
from ..reading import ANY_CLASS, Reading
from ..splits import Data, Example, split_above
from .file_index import FileIndex
from .ignored import without_masks
from .manifests import ManifestReader, merged_statements


def read_as_one_class(root: Path, listing: Listing, reading: Reading, table: Path | None = None) -> Data:
    """
    Args:
        listing: The files below `root`.
        table: If the user named one, only its images are read.
    """
    notes: list[str] = []
    images = without_masks(root, listing.images, notes)
    if not images:
        raise InputError(f"There are no images and no Parquet files in {root}.")
    tables = [table] if table else listing.label_tables()
    reader = ManifestReader(FileIndex(root, images if tables else []), reading, None, was_named=table is not None)
    manifests = reader.read(tables)
    stated = merged_statements(manifests)
    if table and not stated:
        raise InputError(f"{table} names none of the images in its folder.")

    by_folder = {image: split_above(image, root) for image in (stated if table else images)}
    if "train" not in by_folder.values():  # With no training folder beside it, `test_tubes` is just a folder.
        by_folder = dict.fromkeys(by_folder)
    examples = []
    for image, split in by_folder.items():
        row = stated.get(image)
        example = Example(str(image.absolute()), ANY_CLASS, split)
        examples.append(replace(example, split=row.split_in(split), subject=row.subject) if row else example)

    sources = [f"{manifest.splits_from} of {manifest.name}" for manifest in manifests if manifest.splits_from]
    if any(by_folder.values()):
        sources.append("the folders' names")
    notes += [*reader.notes, *listing.notes()]
    data = Data.of_examples(root.resolve().name, examples, "nowhere", " and ".join(sources) or None, notes)
    return replace(data, subject_column=next(filter(None, (manifest.subject_column for manifest in manifests)), None))
