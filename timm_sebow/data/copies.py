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
from .subjects import Clues, shared_subjects

FILE_NAME = "seen.safetensors"
# Version 1 had only the digests of files, the hashes and the labels.
FORMAT_VERSION = 2
# Up to a fifth of a test split with new subjects seems to show training subjects, by chance.
MANY_SHARED = 0.25
NEARLY_ALL = 0.9
# Of larger data, classes with this many training images are searched first, and the rest only if those share some.
FIRST_SEARCHED = 10_000


@dataclass(frozen=True)
class Seen(Clues):
    """What is known of n training images. Beside the clues: their files' digests [n, 16], and any stated subjects."""

    digests: Tensor
    subjects: Tensor

    @staticmethod
    def of(split: Split) -> "Seen":
        content = bytearray().join(digest.ljust(DIGEST_BYTES, b"\0") for digest in split.digests)
        digests = torch.frombuffer(content, dtype=torch.uint8).view(-1, DIGEST_BYTES)
        subjects = torch.tensor([] if split.subjects is None else split.subjects, dtype=torch.int64)
        return Seen(**vars(Clues.of(split)), digests=digests, subjects=subjects)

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

    def subjects_in(self, split: Split) -> np.ndarray:
        """`shared_subjects` [2, m], for all of the split's classes."""
        classes = np.unique(split.labels)
        sizes = np.bincount(self.labels, minlength=classes.max() + 1)[classes]
        first = classes[sizes.cumsum() - sizes < FIRST_SEARCHED]
        if len(first) < len(classes) and shared_subjects(self, split, first)[0].mean() < MANY_SHARED:
            return np.zeros((2, len(split)), dtype=bool)
        return shared_subjects(self, split, classes)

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
                return cls(**dict.fromkeys(("pixel_digests", "colours", "names", "subjects"), torch.empty(0)) | tensors)
        except (SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({summary(error)}): delete it.") from error


def look_alike_figures(
    folder: Path | None, split: Split, right: Tensor, pixel_range: PixelRange | None
) -> dict[str, object]:
    """The keys of `final` that count the images with `shared_subjects` and the `look_alikes`, if there are any.

    Where the subjects are known, likeness says nothing more.

    Args:
        folder: That of the model's run, if it is at hand.
        right: Whether the model is right on each image [n].
    """
    seen = Seen.load(folder) if folder else None
    if seen is None:
        return {}

    def counted(mask: np.ndarray) -> dict[str, object]:
        return {"images": int(mask.sum()), "accuracy_without": None if mask.all() else is_right[~mask].mean().item()}

    is_right = right.numpy()
    if split.subjects is not None:
        shared = np.isin(split.subjects, seen.subjects.numpy()) & (split.subjects >= 0)
        return {"shared_subjects": counted(shared) | {"stated": True}} if shared.any() else {}

    split = replace(split, scan=scan_of(split, pixel_range))
    alike = seen.look_alikes_in(split)
    figures: dict[str, object] = {"look_alikes": counted(alike)} if alike.any() else {}
    shared, by_name = seen.subjects_in(split) if len(seen.names) else (alike, np.zeros(1))
    if by_name.mean() > MANY_SHARED or _flatter(shared, is_right):
        figures["shared_subjects"] = counted(shared) | {"stated": False}
    return figures


def _flatter(shared: np.ndarray, is_right: np.ndarray) -> bool:
    """Whether the images that look shared raise the figure. Parts under one camera look so, and are no easier."""
    if not MANY_SHARED < shared.mean() <= NEARLY_ALL:
        return shared.mean() > NEARLY_ALL
    ours = is_right[shared]
    others = is_right[~shared]
    return ours.mean() - others.mean() > 2 * np.sqrt(ours.var() / len(ours) + others.var() / len(others))


def describe_copies(counts: Mapping[str, int]) -> Iterator[str]:
    """What a run says of the number of copies in each held-out split."""
    for name, count in counts.items():
        if count:
            yield f"{count:,} {name} image(s) are copies of training images, so they are left out of the figures."
