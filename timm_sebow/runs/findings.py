"""What may be wrong with the data: labels that a probe disputes, and images that are nearly the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.appearance import scan_of
from ..data.folds import members_of
from ..data.splits import Data
from ..data.subjects import cells_of
from ..input_config import PixelRange

MOST_EXAMINED = 20_000
MOST_SUSPECTS = 10_000
NEARLY_THE_SAME = 0.995
Place = tuple[str, int]
"""A split and a row."""


class Suspect(NamedTuple):
    """A training image, with held-out probabilities of its label and of the class that fits it best besides."""

    row: int
    label_probability: float
    suggested: int
    suggested_probability: float


@dataclass(frozen=True)
class Findings:
    """`suspects` are in order of doubt. In each of the `duplicates`, the first image is the later in the data."""

    data: Data
    suspects: list[Suspect]
    duplicates: list[tuple[Place, Place]]

    @property
    def subjects(self) -> list[list[int]]:
        """The training rows of each subject that has several images."""
        subjects = self.data.splits["train"].subjects
        return [] if subjects is None else [rows.tolist() for rows in members_of(subjects) if len(rows) > 1]

    def suspect_rows(self) -> Iterator[dict[str, object]]:
        train = self.data.splits["train"]
        names = self.data.class_names
        files = train.files([suspect.row for suspect in self.suspects])
        for suspect, file in zip(self.suspects, files, strict=True):
            yield {
                "file": train.describe("train", suspect.row, file),
                "label": names[train.labels[suspect.row]],
                "suggested": names[suspect.suggested],
                "label_probability": round(suspect.label_probability, 6),
                "suggested_probability": round(suspect.suggested_probability, 6),
            }


def examine(data: Data, rows: Tensor, held_out: Tensor, labels: Tensor, pixel_range: PixelRange | None) -> Findings:
    """`held_out` has the logits of these training `rows`, from a probe that was fitted without them."""
    probabilities = held_out.softmax(1)
    own = probabilities.gather(1, labels[:, None])[:, 0]
    best, suggested = probabilities.scatter(1, labels[:, None], -1).max(1)
    # All that are disputed, and at least the most doubtful tenth.
    count = max(int((own < best).sum()), -(-len(rows) // 10))
    order = (own - best).argsort(stable=True)[: min(count, MOST_SUSPECTS)]
    table = (rows, own, suggested, best)
    suspects = [Suspect(*fields) for fields in zip(*(column[order].tolist() for column in table), strict=True)]
    return Findings(data, suspects, _duplicates(data, pixel_range))


def _duplicates(data: Data, pixel_range: PixelRange | None) -> list[tuple[Place, Place]]:
    """Each image with an earlier one that has its pixels, or nearly. Pairs across splits come first."""
    places: list[Place] = []
    scans = []
    subjects: list[int] = []
    for name, split in data.splits.items():
        count = min(len(split), MOST_EXAMINED)
        rows = np.arange(count) * len(split) // count
        places += [(name, row) for row in rows.tolist()]
        scans.append(scan_of(split.select(np.isin(np.arange(len(split)), rows)), pixel_range))
        stated = split.subjects if data.subject_column else None
        subjects += [0] * len(rows) if stated is None else stated[rows].tolist()

    near = _near_pairs(torch.cat([scan.hashes for scan in scans]).float())
    originals = {later: earlier for later, earlier in near if subjects[later] == subjects[earlier]}
    first_with: dict[bytes, int] = {}
    for later, digest in enumerate(map(bytes, torch.cat([scan.pixel_digests for scan in scans]).numpy())):
        if any(digest) and first_with.setdefault(digest, later) != later:
            originals[later] = first_with[digest]
    pairs = [(places[later], places[earlier]) for later, earlier in originals.items()]
    return sorted(pairs, key=lambda pair: (pair[0][0] == pair[1][0], pair))


def _near_pairs(hashes: Tensor) -> list[tuple[int, int]]:
    """Each row with an earlier one whose hash is as near as that of the same image, resized or compressed anew.

    Different parts under a fixed camera can be as near. Then most images have such a neighbour, and it shows nothing.
    """
    pairs: list[tuple[int, int]] = []
    for cell in cells_of(hashes, torch.arange(len(hashes))):
        cell = cell.sort().values
        likeness, nearest = (hashes[cell] @ hashes[cell].T).tril(-1).max(1)
        near = likeness > NEARLY_THE_SAME
        pairs += zip(cell[near].tolist(), cell[nearest[near]].tolist(), strict=True)
    return pairs if 2 * len(pairs) <= len(hashes) else []
