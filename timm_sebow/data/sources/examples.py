"""What folders, names and tables say of each image, on its way to becoming `Data`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ...errors import NoLabelsError
from ..splits import SPLIT_NAMES, Data, Split, fold, in_natural_order, nfc, number_subjects, split_named

FROM_FOLDERS = "the folders' names"


@dataclass(frozen=True)
class Example:
    """What is stated of one image, with None for the rest. `place` is the table's row that says so, if one does."""

    label: str | None
    split: str | None = None
    subject: str | None = None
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
        return (self.examples[image].label or "") if image in self.examples else ""

    def as_data(self, name: str, splits_from: str | None) -> Data:
        """Examples with no split are for training, and those with no label are set aside with a note."""
        members: dict[str, dict[Path, Example]] = {split: {} for split in SPLIT_NAMES.values()}
        aside = []
        for image, example in self.examples.items():
            if example.label:
                members[example.split or "train"][image] = example
            else:
                aside.append(image)
        if len(aside) == len(self.examples):
            raise NoLabelsError("No image of the data has a label.")
        notes = [f"Set aside {len(aside):,} image(s) that have no label, such as {aside[0]}."] if aside else []

        number = {label: index for index, label in enumerate(self.classes)}
        subjects = number_subjects({split: [row.subject for row in rows.values()] for split, rows in members.items()})
        splits = {}
        for split, rows in members.items():
            if rows:
                labels = [number[nfc(example.label)] for example in rows.values()]
                images = Split.of([str(image.absolute()) for image in rows], labels)
                splits[split] = replace(images, subjects=subjects[split])
        data = Data(name, splits, self.classes, labels_from=self.source, splits_from=splits_from)
        groups = [self.groups.get(label, []) for label in self.classes] if self.groups else None
        return replace(data, notes=self.notes + notes, groups=groups)


def split_above(image: Path, root: Path, classes: Collection[str] = ()) -> str | None:
    """The split that a folder between `root` and the image names, unless it is one of these folded class names."""
    folders = (part for part in image.parts[len(root.parts) : -1] if fold(part) not in classes)
    return next(filter(None, map(split_named, folders)), None)
