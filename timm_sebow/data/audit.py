"""What a user should be told of their data, each thing in one line."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from .splits import Data, fold

# Past this many images, reading every file once more takes too long.
MAX_COMPARED = 200_000
UNEQUAL = 10
MOST_NAMED = 12


def overview(data: Data) -> str:
    """The splits, and the classes with their counts in the first of them."""
    counts = np.bincount(next(iter(data.splits.values())).labels, minlength=len(data.class_names))
    classes = ", ".join(f"{name} {count:,}" for name, count in zip(data.class_names[:MOST_NAMED], counts, strict=False))
    if len(counts) > MOST_NAMED:
        rest = counts[MOST_NAMED:]
        classes += f", and {len(rest):,} more with {rest.min():,} to {rest.max():,} each"
    splits = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    return f"Data: {data.name}, {len(data.class_names):,} classes; images: {splits}.\nClasses: {classes}."


def doubts(data: Data, balanced: bool) -> Iterator[str]:
    names = data.class_names
    spellings = Counter(map(fold, names))
    if alike := [name for name in names if spellings[fold(name)] > 1]:
        yield f"{len(alike)} classes differ only in letter case, such as {alike[0]!r}, and are kept apart."
    counts = np.bincount(data.splits["train"].labels)
    most, least = counts.argmax(), np.where(counts > 0, counts, counts.max()).argmin()
    if counts[most] >= UNEQUAL * counts[least]:
        advice = "" if balanced else ", and consider --balance"
        yield (
            f"The classes are unequal: {names[most]!r} has {counts[most]:,} training images and {names[least]!r} "
            f"{counts[least]:,}. Judge by the balanced accuracy{advice}."
        )
    if sum(map(len, data.splits.values())) <= MAX_COMPARED:
        yield from _copies(data)


def _copies(data: Data) -> Iterator[str]:
    places = defaultdict(list)
    for name, split in data.splits.items():
        for row, digest in enumerate(split.digests):
            places[digest].append((name, row))
    places.pop(b"", None)
    copied = [each for each in places.values() if len(each) > 1]

    def described(name: str, row: int) -> str:
        return data.splits[name].describe(name, row)

    for held in ("validation", "test"):
        if leaks := [(row, each[0]) for each in copied for name, row in each if name == held and each[0][0] == "train"]:
            yield (
                f"{len(leaks):,} {held} image(s) are identical to training images, which flatters the figures, such as "
                f"{described(held, leaks[0][0])} to {described(*leaks[0][1])}."
            )
    labelled = ({int(data.splits[name].labels[row]): (name, row) for name, row in each} for each in copied)
    if torn := [list(each.values()) for each in labelled if len(each) > 1]:
        yield f"{len(torn):,} image(s) have two labels, such as {described(*torn[0][0])} and {described(*torn[0][1])}."
