"""The images that a fit learns from and is judged on, with the subjects that they show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import datasets
import numpy as np
import torch
from torch import Tensor

from ..data.appearance import COLOUR_LENGTH, HASH_LENGTH, HASH_SIDE, appearance
from ..data.decoding import Reader
from ..data.folds import Folds
from ..data.splits import Data, Split
from ..data.subjects import MOST_FEATURES, find_subjects
from ..input_config import PixelRange
from ..progress import progress_bar
from .cache import FeatureCache
from .candidates import Candidate
from .extraction import Extractor

POOLED = ("train", "validation")


@dataclass(frozen=True)
class Pool:
    """The training images, and after them those of a validation split, which are only judged. Each tensor is [n].

    Args:
        by_subject: False if there are too few subjects to hold any out, so that each image stands for one.
    """

    labels: Tensor
    trains: Tensor
    subjects: Tensor
    classes: int
    by_subject: bool = True

    @classmethod
    def of(cls, data: Data, subjects: np.ndarray) -> "Pool":
        labels = torch.cat([torch.tensor(data.splits[name].labels) for name in POOLED if name in data.splits])
        trains = torch.arange(len(labels)) < len(data.splits["train"])
        pool = cls(labels, trains, torch.from_numpy(subjects), len(data.class_names))
        single = replace(pool, subjects=torch.arange(len(labels)), by_subject=False)
        return pool if pool._judged_classes() >= min(2, single._judged_classes()) else single

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def training_rows(self) -> Tensor:
        return self.trains.nonzero()[:, 0]

    def _judged_classes(self) -> int:
        folds = Folds.of(self.labels, self.subjects, self.trains)
        return len(self.labels[folds.judged].unique())


def pooled_images(data: Data) -> Split:
    """The pool's images as one split. It has subjects only if the data states them."""
    splits = [data.splits[name] for name in POOLED if name in data.splits]
    stated = [split.subjects for split in splits if split.subjects is not None]
    subjects = np.concatenate(stated) if data.subject_column and len(stated) == len(splits) else None
    if len(splits) == 1 and subjects is splits[0].subjects:
        return splits[0]
    images = datasets.concatenate_datasets([split.images for split in splits])
    return Split(images, np.concatenate([split.labels for split in splits]), subjects)


def subjects_by_look(extractor: Extractor, candidate: Candidate, appearances: Tensor) -> np.ndarray:
    """Each image's subject. The texture of a look's inner maps tells subjects apart better than its last features."""
    rows = torch.arange(len(extractor.images))
    extractor.look([candidate], rows)
    widths = candidate.viewer.widths
    textures = sum(widths[1 : 1 + len(candidate.look.depths)])
    start = widths[0] if textures else 0
    columns = slice(start, start + min(MOST_FEATURES, textures or widths[0]))
    return find_subjects(extractor.images, appearances, extractor.table(candidate.key, rows, columns))


class Appearances:
    """Of the images of every split. Reading them is the pass that finds unreadable files."""

    def __init__(self, splits: Mapping[str, Split], pixel_range: PixelRange | None) -> None:
        self.splits = splits
        self.key = f"appearance {pixel_range}"
        self.reader = Reader(HASH_SIDE, pixel_range)
        self.of = {name: torch.zeros(len(split), HASH_LENGTH + COLOUR_LENGTH).half() for name, split in splits.items()}

    def read(self, caches: Sequence[FeatureCache]) -> None:
        """From these caches, or else from the files."""
        for name, split in self.splits.items():
            rows = list(range(len(split)))
            for cache in caches:
                lacking = cache.lacks(self.key, [split.digests[row] for row in rows])
                known = [row for row, lacks in zip(rows, lacking, strict=True) if not lacks]
                if known:
                    self.of[name][known] = cache.get(self.key, [split.digests[row] for row in known])
                rows = list(compress(rows, lacking))
            with progress_bar(f"Reading {name}", len(rows)) as bar:
                for row, values in self.reader.read(name, split, appearance, rows):
                    self.of[name][row] = values
                    bar.update()

    def leave_out(self, masks: Mapping[str, np.ndarray]) -> None:
        """These images of some splits. A split goes with its last image."""
        splits = {name: split.select(~masks[name]) if name in masks else split for name, split in self.splits.items()}
        self.splits = {name: split for name, split in splits.items() if len(split)}
        self.of |= {name: self.of[name][~mask] for name, mask in masks.items()}

    def store(self, cache: FeatureCache) -> None:
        for name, split in self.splits.items():
            cache.put(self.key, split.digests, self.of[name])
