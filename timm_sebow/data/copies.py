"""Held-out images that repeat training images, and `seen.safetensors`, by which a run knows them later.

A copy has the bytes or the pixels of a training image, and is left out of the figures. A look-alike may just as well be
another part under the same camera, so it stays, and the accuracy without it is given beside.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import InputError, check_format, summary
from ..files import atomic
from ..input_config import PixelRange
from .appearance import common_hash, first_alike, scan_of
from .splits import DIGEST_BYTES, Split

FILE_NAME = "seen.safetensors"
# Version 1 had no digests of pixels.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Seen:
    """What is known of n training images: the digests of their files and pixels [n, 16], their hashes and labels."""

    digests: Tensor
    pixel_digests: Tensor
    hashes: Tensor
    labels: Tensor

    @classmethod
    def of(cls, train: Split) -> "Seen":
        scan = scan_of(train)
        content = bytearray().join(digest.ljust(DIGEST_BYTES, b"\0") for digest in train.digests)
        digests = torch.frombuffer(content, dtype=torch.uint8).view(-1, DIGEST_BYTES)
        return cls(digests, scan.pixel_digests, scan.hashes, torch.tensor(train.labels))

    def copies_in(self, split: Split) -> np.ndarray:
        """A mask [m] of the images that have a training image's bytes or its pixels."""
        files = set(map(bytes, self.digests.numpy()))
        pictures = set(map(bytes, self.pixel_digests.numpy()))
        pairs = zip(split.digests, map(bytes, scan_of(split).pixel_digests.numpy()), strict=True)
        return np.array([file in files or picture in pictures for file, picture in pairs], dtype=bool)

    def look_alikes_in(self, split: Split) -> np.ndarray:
        """A mask [m] of the images that look like a training image of their class.

        Args:
            split: Its labels are numbered as those of the training images.
        """
        alike = np.zeros(len(split), dtype=bool)
        hashes = scan_of(split).hashes
        for label in np.intersect1d(split.labels, self.labels.numpy()):
            rows = np.flatnonzero(split.labels == label)
            trained = self.hashes[self.labels == label].float()
            alike[rows] = first_alike(hashes[rows].float(), trained, common_hash(trained)) >= 0
        return alike

    def save(self, folder: Path) -> None:
        with atomic(folder / FILE_NAME) as partial:
            partial.write_bytes(save(vars(self), {"format_version": str(FORMAT_VERSION)}))

    @classmethod
    def load(cls, folder: Path) -> "Seen | None":
        """From a run's folder, if it has the file."""
        path = folder / FILE_NAME
        if not path.is_file():
            return None
        try:
            with safe_open(path, "pt") as file:
                check_format(path, int(file.metadata()["format_version"]), FORMAT_VERSION)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                return cls(**{"pixel_digests": tensors["digests"][:0]} | tensors)
        except (SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({summary(error)}): delete it.") from error


def look_alike_figures(
    folder: Path | None, split: Split, right: Tensor, pixel_range: PixelRange | None
) -> dict[str, object]:
    """The key of `final` that counts a split's look-alikes and gives the accuracy without them, if there are any.

    Where the subjects are known, likeness says nothing more.

    Args:
        folder: That of the model's run, if it is at hand.
        right: Whether the model is right on each image [n].
    """
    seen = Seen.load(folder) if folder else None
    if seen is None or split.subjects is not None:
        return {}
    alike = seen.look_alikes_in(replace(split, scan=scan_of(split, pixel_range)))
    if not alike.any():
        return {}
    accuracy = None if alike.all() else float(right.numpy()[~alike].mean())
    return {"look_alikes": {"images": int(alike.sum()), "accuracy_without": accuracy}}


def describe_copies(counts: Mapping[str, int]) -> Iterator[str]:
    """What a run says of the number of copies in each held-out split."""
    for name, count in counts.items():
        if count:
            yield f"{count:,} {name} image(s) are copies of training images, so they are left out of the figures."
