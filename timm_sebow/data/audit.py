"""What a user should be told of their data, each thing in one line."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from .splits import MOST_COMPARED, Data, fold

UNEQUAL = 10
MOST_NAMED = 12


def overview(data: Data) -> str:
    """The splits, the classes with their counts in the first of them, and where all that was read."""
    counts = np.bincount(next(iter(data.splits.values())).labels, minlength=len(data.class_names))
    classes = ", ".join(f"{name} {count:,}" for name, count in zip(data.class_names[:MOST_NAMED], counts, strict=False))
    if len(counts) > MOST_NAMED:
        rest = counts[MOST_NAMED:]
        classes += f", and {len(rest):,} more with {rest.min():,} to {rest.max():,} each"
    splits = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    splits_from = f"Splits are from {data.splits_from}." if data.splits_from else "The data states no splits."
    subjects_from = f" Subjects are from the column {data.subject_column!r}." if data.subject_column else ""
    return (
        f"Data: {data.name}, {len(data.class_names):,} classes; images: {splits}.\n"
        f"Classes: {classes}.\n"
        f"Labels are from {data.labels_from}. {splits_from}{subjects_from}"
    )


def doubts(data: Data) -> Iterator[str]:
    """What is allowed in the data, but may be a slip or may mislead."""
    names = data.class_names
    spellings = Counter(map(fold, names))
    alike = [name for name in names if spellings[fold(name)] > 1]
    if alike:
        yield f"{len(alike)} classes differ only in letter case, such as {alike[0]!r}, and are kept apart."
    counts = np.bincount(data.splits["train"].labels)
    most = counts.argmax()
    least = np.where(counts > 0, counts, counts.max()).argmin()
    if counts[most] >= UNEQUAL * counts[least]:
        yield (
            f"The classes are unequal: {names[most]!r} has {counts[most]:,} training images and {names[least]!r} "
            f"{counts[least]:,}. Judge by the balanced accuracy."
        )
    yield from _subjects_in_two_splits(data)
    if max(map(len, data.splits.values())) <= MOST_COMPARED:
        yield from _files_with_two_labels(data)


def _subjects_in_two_splits(data: Data) -> Iterator[str]:
    trained = data.splits["train"].subjects
    for name, split in data.splits.items():
        if name == "train" or trained is None or split.subjects is None:
            continue
        shared = np.flatnonzero(np.isin(split.subjects, trained))
        if len(shared):
            yield (
                f"{len(shared):,} {name} image(s) have the {data.subject_column!r} of a training image, such as "
                f"{split.describe(name, int(shared[0]))}. Expect less accuracy on new subjects than on that split."
            )


def _files_with_two_labels(data: Data) -> Iterator[str]:
    # For each file's content, a split and a row for each label that it has.
    places: dict[bytes, dict[int, tuple[str, int]]] = defaultdict(dict)
    for name, split in data.splits.items():
        for row, digest in enumerate(split.digests):
            places[digest].setdefault(int(split.labels[row]), (name, row))
    places.pop(b"", None)
    torn = [list(by_label.values()) for by_label in places.values() if len(by_label) > 1]
    if torn:
        first, second = (data.splits[name].describe(name, row) for name, row in torn[0][:2])
        yield f"{len(torn):,} image(s) have two labels, such as {first} and {second}."
