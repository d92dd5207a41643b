"""Images and their labels by split, whatever their source."""

import hashlib
import json
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import datasets
import numpy as np
import torch
from PIL import Image
from timm.utils import natural_key
from torch import Tensor

from ..errors import InputError
from ..input_config import PixelRange
from .folds import held_out_share
from .pictures import ImageFile, open_file, read_bytes
from .reading import Source

VALIDATION_SHARE = 0.1
DIGEST_BYTES = 16
# The most images of a split that are all read, to find their copies and subjects, before a run begins.
MOST_COMPARED = 500_000
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}

Read = TypeVar("Read")


def split_named(name: str) -> str | None:
    """The split that a name such as `val`, `training_set`, `seg_test` or `TrainData` stands for."""
    words = (
        re.sub("(set|data|images)$", "", word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    )
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def nfc(name: object) -> str:
    return unicodedata.normalize("NFC", str(name))


def fold(name: str) -> str:
    """A class name without the differences that file systems hide: letter case and Unicode form."""
    return nfc(name).casefold()


def in_natural_order(names: Iterable[str], first: Sequence[str] = ()) -> list[str]:
    """Each name once, with 2 before 10."""
    return list(dict.fromkeys([*first, *sorted(set(names), key=lambda name: (natural_key(name), name))]))


def file_digest(file: ImageFile | None) -> bytes:
    """Of a file's content. That of a file which cannot be read is empty."""
    try:
        return hashlib.sha256(read_bytes(file or {})).digest()[:DIGEST_BYTES]
    except (OSError, TypeError, KeyError):
        return b""


@lru_cache(maxsize=1024)
def number_of(name: object) -> int:
    """A positive number for a name, which is the same in every run and does not give the name away."""
    return int.from_bytes(hashlib.sha256(str(name).encode(errors="replace")).digest()[:7])


def image_column(images: Sequence[str | ImageFile], name: str = "image") -> datasets.Dataset:
    """From paths, or from encoded files as `{"bytes": ...}`."""
    return datasets.Dataset.from_dict({name: images}, datasets.Features({name: datasets.Image(decode=False)}))


@dataclass(frozen=True)
class Scan:
    """What one decoding of n images leaves for all later steps. An image that cannot be read has zeros.

    Args:
        pixel_digests: uint8 [n, 16], which are equal for the same pixels in files of any format.
        hashes, colours: The perceptual hashes, and coarse maps of hues and brightness. Each is fp16 [n, length].
        pixels: [n] of uint8 arrays [H, W, 3], with None for each that is not kept.
        pixel_range: The one that deep images were read with.
    """

    pixel_digests: Tensor
    hashes: Tensor
    colours: Tensor
    pixels: np.ndarray
    pixel_range: PixelRange | None

    @classmethod
    def joined(cls, scans: Sequence["Scan"]) -> "Scan":
        return cls(
            torch.cat([scan.pixel_digests for scan in scans]),
            torch.cat([scan.hashes for scan in scans]),
            torch.cat([scan.colours for scan in scans]),
            np.concatenate([scan.pixels for scan in scans]),
            scans[0].pixel_range,
        )

    def select(self, rows: np.ndarray) -> "Scan":
        return Scan(
            self.pixel_digests[rows], self.hashes[rows], self.colours[rows], self.pixels[rows], self.pixel_range
        )


@dataclass(frozen=True)
class Split:
    """Undecoded images (a data set with the one column `image`) and their class numbers.

    `subjects` has a number for each image, which is the same for images of one subject, in all splits of the data.
    Without it, each image is a subject of its own. `scan` is there once the images have been decoded, and
    `file_digests` [n] once a run has noted what the files hold.
    """

    images: datasets.Dataset
    labels: np.ndarray
    subjects: np.ndarray | None = None
    scan: Scan | None = None
    file_digests: np.ndarray | None = None

    @classmethod
    def of(cls, images: Sequence[str | ImageFile], labels: Sequence[int] | np.ndarray) -> "Split":
        return Split(image_column(images), np.asarray(labels, dtype=np.int64))

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        """One after the other. It has subjects and scans only if they all do."""
        subjects = [split.subjects for split in splits if split.subjects is not None]
        scans = [split.scan for split in splits if split.scan]
        return Split(
            datasets.concatenate_datasets([split.images for split in splits]),
            np.concatenate([split.labels for split in splits]),
            np.concatenate(subjects) if len(subjects) == len(splits) else None,
            Scan.joined(scans) if len(scans) == len(splits) else None,
            np.array([digest for split in splits for digest in split.digests], dtype=object),
        )

    def __len__(self) -> int:
        return len(self.images)

    def describe(self, name: str, row: int, file: ImageFile | None = None) -> str:
        """An image's path, or else its place in the split called `name`."""
        file = file or self.images[row]["image"]
        return f"row {row} of the {name} split" if not file or file["bytes"] else file["path"]

    @cached_property
    def digests(self) -> list[bytes]:
        if self.file_digests is not None:
            return self.file_digests.tolist()
        return list(map(file_digest, self.files(range(len(self)))))

    def with_digests(self) -> "Split":
        """From now on, a file that has changed counts as unreadable."""
        return replace(self, file_digests=np.array(self.digests, dtype=object))

    @cached_property
    def typical_side(self) -> int:
        """The median shorter side of a sample of the images."""
        return statistics.median_low(list(self.opened(50, lambda image: min(image.size))) or [1])

    def opened(self, count: int, read: Callable[[Image.Image], Read]) -> Iterator[Read]:
        """`read` of a sample of the images, which are opened and not yet decoded."""
        for file in filter(None, self.sample(count)):
            with suppress(Exception), open_file(file) as image:  # The pass that decodes names what cannot be read.
                yield read(image)

    def hold_out(self, share: float, seed: int) -> tuple["Split", "Split"]:
        """A stratified split in two, by whole subjects."""
        held = held_out_share(self.labels, self.subjects, share, seed)
        if not held.any():
            raise InputError("No class has training images of two subjects, so none can be set aside for validation.")
        return self.select(~held), self.select(held)

    def sample(self, count: int) -> Iterator[ImageFile | None]:
        """At most `count` evenly spaced files."""
        return self.files(range(0, len(self), max(1, -(-len(self) // count))))

    def files(self, rows: Sequence[int]) -> Iterator[ImageFile | None]:
        """Each as `{"bytes": ..., "path": ...}`. In Arrow's format, `datasets` hands them over much faster."""
        for start in range(0, len(rows), 256):
            yield from self._arrow[list(rows[start : start + 256])]["image"].to_pylist()

    @cached_property
    def _arrow(self) -> datasets.Dataset:
        return self.images.with_format("arrow")

    def select(self, mask: np.ndarray) -> "Split":
        subjects = None if self.subjects is None else self.subjects[mask]
        rows = np.flatnonzero(mask)
        scan = self.scan and self.scan.select(rows)
        digests = None if self.file_digests is None else self.file_digests[mask]
        return Split(self.images.select(rows, keep_in_memory=True), self.labels[mask], subjects, scan, digests)

    def with_labels(self, labels: np.ndarray) -> "Split":
        """The same images and subjects with these class numbers, such as a teacher's answers."""
        return replace(self, labels=labels)


@dataclass(frozen=True)
class Data:
    """
    Args:
        splits: Some of `train`, `validation` and `test`.
        flip: Whether a mirrored image keeps its class.
        credit: Who made the data, where that is known.
        notes: What the user should know of how the source was read.
        groups: From nested folders: for each class, the names of the groups that it is in, outermost first.
        labels_from: Where the labels were read, as words that follow "from".
        splits_from: The same for the splits. None if the source states none, so that all images are for training.
        subject_column: The column that states the splits' `subjects`, if one does.
        source: None if the data was in memory.
    """

    name: str
    splits: dict[str, Split]
    class_names: list[str]
    flip: bool = True
    credit: str | None = None
    notes: list[str] = field(default_factory=list)
    groups: list[list[str]] | None = None
    labels_from: str = "the data"
    splits_from: str | None = None
    subject_column: str | None = None
    source: Source | None = None

    def check_trainable(self) -> None:
        if "train" not in self.splits:
            raise InputError(f"{self.name} has no training split, only {' and '.join(self.splits)}.")
        trained = set(self.splits["train"].labels.tolist())
        if len(trained) < 2:
            raise InputError(f"Training needs two classes or more, and {self.name} has {len(trained)}.")
        for name, split in self.splits.items():
            unseen = sorted(set(split.labels.tolist()) - trained)
            if unseen:
                raise InputError(f"The class {self.class_names[unseen[0]]!r} has {name} images but no training images.")

    def for_training(self, seed: int, share: float | None = None) -> "Data":
        """With a validation split: the data's own, or else a share of the training images."""
        self.check_trainable()
        if "validation" in self.splits:
            return self
        train, validation = self.splits["train"].hold_out(share or VALIDATION_SHARE, seed)
        rest = {name: split for name, split in self.splits.items() if name != "train"}
        return replace(self, splits={"train": train, "validation": validation, **rest})

    def with_fewer(self, share: float, seed: int) -> "Data":
        """With only a stratified share of the training images. Every class keeps one."""
        return replace(self, splits=self.splits | {"train": self.splits["train"].hold_out(1 - share, seed)[0]})

    def with_digests(self) -> "Data":
        splits = {name: split.with_digests() for name, split in self.splits.items() if len(split) <= MOST_COMPARED}
        return replace(self, splits=self.splits | splits)

    def fingerprint(self) -> str:
        """Tells these data from others, wherever they lie. Run records hold it, so a change needs a new run format.

        It covers the classes, and each image's split, label, subject and file. Of a vast split, a sample of the files
        serves. Decoded pixels would change with the version of the decoder.
        """
        digest = hashlib.sha256(json.dumps([self.class_names, self.groups]).encode())
        for name, split in self.splits.items():
            digest.update(name.encode())
            for numbers in (split.labels, split.subjects):
                digest.update(b"" if numbers is None else numbers.astype("<i8").tobytes())
            files = split.digests if len(split) <= MOST_COMPARED else map(file_digest, split.sample(20_000))
            digest.update(b"".join(files))
        return digest.hexdigest()
