"""What a source of any kind says of each image, and the one way from there to `Data`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
import pandas as pd

from ...errors import NoLabelsError
from ..reading import Reading
from ..splits import SPLIT_NAMES, Data, Split, fold, in_natural_order, nfc, number_of, split_named
from .label_columns import one_to_one

FROM_FOLDERS = "the folders' names"


class Example(NamedTuple):
    """What is stated of one image. The rest is empty. `place` is the table's row that says so, if one does."""

    label: str = ""
    split: str = ""
    subject: str = ""
    place: str = ""


@dataclass(frozen=True)
class Labelling:
    """
    Args:
        source: Where the labels were read, as words that follow "from".
        first: The classes that come before those in natural order.
        groups: From nested folders: for each class, the groups that it is in, outermost first.
    """

    examples: dict[Path, Example]
    source: str
    notes: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[str]:
        labels = {example.label for example in self.examples.values() if example.label}
        return in_natural_order(map(nfc, labels), self.first)

    def label(self, image: Path) -> str:
        """The image's label, or an empty string."""
        return self.examples[image].label if image in self.examples else ""


def as_data(
    images: datasets.Dataset,
    rows: pd.DataFrame,
    first: Sequence[str],
    reading: Reading,
    notes: list[str],
    subject_column: str | None,
    **about: Any,
) -> Data:
    """Images with no split are for training, and those with no label are set aside with a note.

    Args:
        rows: The `label`, `split` and `subject` of each image. The index has what a note may call it.
        first: The classes that come before those in natural order.
        about: The other fields of `Data`.
    """
    has_label = (rows["label"] != "").to_numpy()
    if not has_label.any():
        raise NoLabelsError("No image of the data has a label.")
    if not has_label.all():
        aside = rows.index[~has_label]
        notes = [*notes, f"Set aside {len(aside):,} image(s) that have no label, such as {aside[0]}."]
    classes = in_natural_order(rows["label"][has_label].unique(), first)
    labels = pd.Index(classes, dtype=object).get_indexer(rows["label"]).astype(np.int64)
    row_splits = rows["split"].replace("", "train").to_numpy()
    masks = {name: has_label & (row_splits == name) for name in SPLIT_NAMES.values()}

    subjects = None
    if rows["subject"][has_label].any():
        subjects = np.array([number_of(name) if name else -1 for name in rows["subject"]], np.int64)
        unnamed = np.concatenate([np.flatnonzero(mask & (subjects < 0)) for mask in masks.values()])
        subjects[unnamed] = -1 - np.arange(len(unnamed))  # Each is a subject of its own.
        # Where people are the classes, `person_id` repeats the label, and holding one out would hold out a class.
        is_the_label = one_to_one(pd.Series(labels[has_label]), pd.Series(subjects[has_label]))
        if is_the_label and not (reading.subject_column or reading.ignore_labels):
            note = f"The column {subject_column!r} has one value for each class, so it is not taken for the subjects."
            notes = [*notes, note]
            subjects = subject_column = None

    whole = Split(images, labels, subjects)
    splits = {name: whole.select(mask) for name, mask in masks.items() if mask.any()}
    return Data(splits=splits, class_names=classes, notes=notes, subject_column=subject_column, **about)


def split_above(image: Path, root: Path, classes: Collection[str] = ()) -> str:
    """The split that a folder between `root` and the image names, unless it is one of these folded class names."""
    folders = (part for part in image.parts[len(root.parts) : -1] if fold(part) not in classes)
    return next(filter(None, map(split_named, folders)), "")
