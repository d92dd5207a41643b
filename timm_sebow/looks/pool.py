"""The images that a fit learns from and cross-validates on, with the subjects that they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ..data.appearance import COLOUR_LENGTH, HASH_LENGTH, empty_scan, fill_scan, scan_of
from ..data.decoding import Reader
from ..data.folds import Folds, can_judge
from ..data.splits import DIGEST_BYTES, Data, Scan, Split
from ..data.subjects import MOST_FEATURES, find_subjects
from .cache import FeatureCache
from .candidates import Candidate
from .extraction import Extractor

POOLED = ("train", "validation")


@dataclass(frozen=True)
class Pool:
    """The training images, and after them those of a validation split, which never train. Each tensor is [n].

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
        return pool if can_judge(pool._judged_classes(), single._judged_classes()) else single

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
    pooled = Split.joined([data.splits[name] for name in POOLED if name in data.splits])
    return pooled if data.subject_column else replace(pooled, subjects=None)


def subjects_by_look(extractor: Extractor, candidate: Candidate) -> np.ndarray:
    """Each image's subject. The texture of a look's inner maps tells subjects apart better than its last features."""
    rows = torch.arange(len(extractor.images))
    extractor.look([candidate], rows)
    widths = candidate.backbone.widths
    textures = sum(widths[1 : 1 + len(candidate.look.depths)])
    start = widths[0] if textures else 0
    columns = slice(start, start + min(MOST_FEATURES, textures or widths[0]))
    return find_subjects(extractor.images, extractor.table(candidate.key, rows, columns))


def scan_with_caches(reader: Reader, name: str, split: Split, caches: Sequence[FeatureCache]) -> Split:
    """The split with its scan: from these caches, or else from the files."""
    split = split.with_digests()
    scan = empty_scan(split, reader.pixel_range)
    rows = list(range(len(split)))
    for cache in caches:
        lacking = cache.lacks(_scan_key(scan), [split.digests[row] for row in rows])
        known = [row for row, lacks in zip(rows, lacking, strict=True) if not lacks]
        if known:
            stored = cache.get(_scan_key(scan), [split.digests[row] for row in known])
            digests, scan.hashes[known], scan.colours[known] = stored.split(
                [DIGEST_BYTES, HASH_LENGTH, COLOUR_LENGTH], 1
            )
            scan.pixel_digests[known] = digests.byte()
        rows = list(compress(rows, lacking))
    fill_scan(scan, reader, name, split, rows)
    return replace(split, scan=scan)


def store_scans(data: Data, cache: FeatureCache) -> None:
    for split in data.splits.values():
        scan = scan_of(split)
        columns = torch.cat([scan.pixel_digests.half(), scan.hashes, scan.colours], 1)
        cache.put(_scan_key(scan), split.digests, columns)


def _scan_key(scan: Scan) -> str:
    return f"scan {scan.pixel_range}"
