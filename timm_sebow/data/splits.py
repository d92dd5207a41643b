"""Labelled images by split, whatever their source."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from PIL import Image

from ..errors import InputError

VALIDATION_SHARE = 0.1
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


@dataclass(frozen=True)
class Split:
    """Undecoded images (a data set with the one column `image`) and their class numbers."""

    images: datasets.Dataset
    labels: np.ndarray

    @classmethod
    def of(cls, images: Sequence[str | dict[str, bytes]], labels: Sequence[int] | np.ndarray) -> "Split":
        """From paths, or from encoded files as `{"bytes": ...}`."""
        features = datasets.Features(image=datasets.Image(decode=False))
        return cls(datasets.Dataset.from_dict({"image": images}, features), np.asarray(labels, dtype=np.int64))

    @classmethod
    def of_pixels(cls, images: Any, labels: np.ndarray) -> "Split":
        """From uint8 arrays [H, W] or [H, W, 3]. They are stored uncompressed, so their bytes never vary."""
        files = []
        for pixels in images:
            file = io.BytesIO()
            Image.fromarray(pixels).save(file, "PPM")
            files.append({"bytes": file.getvalue()})
        return cls.of(files, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def hold_out(self, share: float, seed: int) -> tuple["Split", "Split"]:
        """A stratified split in two. Every class keeps an image, and gives one if it has two."""
        order = np.random.default_rng(seed).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        held = np.zeros(len(self), dtype=bool)
        for members in np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1):
            held[members[: min(len(members) - 1, max(1, round(share * len(members))))]] = True
        if not held.any():
            raise InputError("No class has two training images, so none can be set aside for validation.")
        return self.select(~held), self.select(held)

    def sample(self, count: int) -> Iterator[dict[str, Any] | None]:
        """At most `count` evenly spaced files, as `{"bytes": ..., "path": ...}`."""
        rows = range(0, len(self), -(-len(self) // count))
        for start in range(0, len(rows), 256):
            yield from self.images[list(rows[start : start + 256])]["image"]

    def select(self, mask: np.ndarray) -> "Split":
        return Split(self.images.select(np.flatnonzero(mask), keep_in_memory=True), self.labels[mask])


@dataclass(frozen=True)
class Data:
    """
    Args:
        splits: Some of `train`, `validation` and `test`.
        flip: Whether a mirrored image keeps its class.
        credit: Who made the data, where that is known.
        notes: What the user should know of how the source was read.
    """

    name: str
    splits: dict[str, Split]
    class_names: list[str]
    flip: bool = True
    credit: str | None = None
    notes: list[str] = field(default_factory=list)

    def for_training(self, seed: int, share: float | None = None) -> "Data":
        """With a validation split: the data's own, or else a share of the training images."""
        if "train" not in self.splits:
            raise InputError(f"{self.name} has no training split, only {' and '.join(self.splits)}.")
        trained = set(self.splits["train"].labels.tolist())
        if len(trained) < 2:
            raise InputError(f"Training needs two classes or more, and {self.name} has {len(trained)}.")
        for name, split in self.splits.items():
            if unseen := sorted(set(split.labels.tolist()) - trained):
                raise InputError(f"The class {self.class_names[unseen[0]]!r} has {name} images but no training images.")
        if "validation" in self.splits:
            return self
        train, validation = self.splits["train"].hold_out(share or VALIDATION_SHARE, seed)
        rest = {name: split for name, split in self.splits.items() if name != "train"}
        return replace(self, splits={"train": train, "validation": validation, **rest})

    def with_fewer(self, share: float, seed: int) -> "Data":
        """With only a stratified share of the training images. Every class keeps one."""
        return replace(self, splits=self.splits | {"train": self.splits["train"].hold_out(1 - share, seed)[0]})

    def fingerprint(self) -> str:
        """Tells these data from others, wherever they lie. Run records hold it, so it must never change.

        It covers the names, every label, and the size and start of up to 20,000 files a split. Decoded pixels would
        change with the version of the decoder.
        """
        digest = hashlib.sha256("\0".join(self.class_names).encode())
        for name, split in self.splits.items():
            digest.update(name.encode() + split.labels.astype("<i8").tobytes())
            for file in filter(None, split.sample(20_000)):
                if file["bytes"]:
                    digest.update(b"%d %b" % (len(file["bytes"]), file["bytes"][:65_536]))
                    continue
                with suppress(OSError, TypeError), Path(file["path"]).open("rb") as handle:  # `decode_all` names it
                    digest.update(b"%d %b" % (Path(file["path"]).stat().st_size, handle.read(65_536)))
        return digest.hexdigest()
