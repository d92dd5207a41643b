"""Held-out images that are copies of training images, and `seen.safetensors`, by which a run knows them later."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..errors import InputError, check_format, summary
from ..files import atomic
from .appearance import common_hash, copy_pairs, hashes_of
from .splits import Split

FILE_NAME = "seen.safetensors"
FORMAT_VERSION = 1
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Seen:
    """What tells a copy of one of n training images: their digests [n, 16], perceptual hashes and labels [n]."""

    digests: Tensor
    hashes: Tensor
    labels: Tensor

    @classmethod
    def of(cls, train: Split, appearances: Tensor) -> "Seen":
        content = b"".join(digest.ljust(_DIGEST_BYTES, b"\0") for digest in train.digests)
        digests = torch.frombuffer(bytearray(content), dtype=torch.uint8).view(-1, _DIGEST_BYTES)
        return cls(digests, hashes_of(appearances).half(), torch.tensor(train.labels))

    def copies_in(self, split: Split, appearances: Tensor) -> np.ndarray:
        """A mask [m] of the images that have a training image's bytes, or its picture and its label.

        Args:
            split: Its labels are numbered as those of the training images.
            appearances: Of its images, as `read_appearances` gives them.
        """
        known = {row.tobytes() for row in self.digests.numpy()}
        copies = np.array([digest in known for digest in split.digests], dtype=bool)
        hashes = hashes_of(appearances)
        for label in np.intersect1d(split.labels, self.labels.numpy()):
            rows = np.flatnonzero(split.labels == label)
            trained = self.hashes[self.labels == label].float()
            for place, _ in copy_pairs(hashes[rows], trained, common_hash(trained)):
                copies[rows[place]] = True
        return copies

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
                return cls(*(file.get_tensor(name) for name in ("digests", "hashes", "labels")))
        except (SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({summary(error)}): delete it.") from error


def describe_copies(counts: Mapping[str, int]) -> Iterator[str]:
    """What a run says of the number of copies in each held-out split."""
    for name, count in counts.items():
        if count:
            yield f"{count:,} {name} image(s) are copies of training images, so they are left out of the figures."
