"""What may be wrong with the data: labels that a probe disputes, and images that are nearly the same."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..input_config import PixelRange
from .appearance import HASH_SIDE, perceptual_hash
from .decoding import Reader
from .folds import members_of
from .splits import Data

MOST_EXAMINED = 20_000
MOST_SUSPECTS = 10_000
ALIKE = 0.95
Prints = Mapping[str, tuple[Tensor, Tensor]]
"""For each split, some rows and their perceptual hashes."""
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
        files = train.images[[suspect.row for suspect in self.suspects]]["image"]
        for suspect, file in zip(self.suspects, files, strict=True):
            yield {
                "file": train.describe("train", suspect.row, file),
                "label": names[train.labels[suspect.row]],
                "suggested": names[suspect.suggested],
                "label_probability": round(suspect.label_probability, 6),
                "suggested_probability": round(suspect.suggested_probability, 6),
            }


def printed_rows(data: Data) -> dict[str, Tensor]:
    return {
        name: torch.arange(min(len(split), MOST_EXAMINED)) * len(split) // min(len(split), MOST_EXAMINED)
        for name, split in data.splits.items()
    }


def read_prints(data: Data, pixel_range: PixelRange | None) -> Prints:
    prints = {}
    for name, rows in printed_rows(data).items():
        read = dict(Reader(HASH_SIDE, pixel_range).read(name, data.splits[name], perceptual_hash, rows.tolist()))
        prints[name] = torch.tensor(list(read)), torch.stack(list(read.values()))
    return prints


def doubt(rows: Tensor, held_out: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The fields of `Suspect` for these training rows, from the logits of a probe that was fitted without them."""
    probabilities = held_out.softmax(1)
    best, suggested = probabilities.scatter(1, labels[:, None], -1).max(1)
    return dict(
        zip(Suspect._fields, (rows, probabilities.gather(1, labels[:, None])[:, 0], suggested, best), strict=True)
    )


def examine(data: Data, doubts: Mapping[str, Tensor], prints: Prints) -> Findings:
    table = [doubts[name] for name in Suspect._fields]
    # All that are disputed, and at least the most doubtful tenth.
    count = max(int((table[1] < table[3]).sum()), -(-len(table[0]) // 10))
    order = (table[1] - table[3]).argsort(stable=True)[: min(count, MOST_SUSPECTS)]
    suspects = [Suspect(*fields) for fields in zip(*(column[order].tolist() for column in table), strict=True)]
    return Findings(data, suspects, _duplicates(prints))


def _duplicates(prints: Prints) -> list[tuple[Place, Place]]:
    """Each image with its nearest earlier one, if they are alike. Pairs across splits come first."""
    places = [(name, row) for name, (rows, _) in prints.items() for row in rows.tolist()]
    vectors = torch.cat([hashes for _, hashes in prints.values()])
    pairs = []
    for start in range(0, len(vectors), 512):
        likeness, nearest = (vectors[start : start + 512] @ vectors[: start + 512].T).tril(start - 1).max(1)
        for row in (likeness > ALIKE).nonzero()[:, 0].tolist():
            one = places[start + row]
            other = places[nearest[row]]
            pairs.append((one[0] == other[0], -float(likeness[row]), one, other))
    return [(one, other) for *_, one, other in sorted(pairs)]
