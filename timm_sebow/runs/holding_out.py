"""The splits that `search` and `train` judge on: whole subjects for validation, and no copies of training images."""

from dataclasses import dataclass, replace

import numpy as np

from ..config.shared import DataConfig
from ..data.appearance import read_appearances
from ..data.copies import Seen
from ..data.decoding import find_pixel_range
from ..data.folds import held_out_share
from ..data.splits import VALIDATION_SHARE, Data
from ..data.subjects import find_subjects
from ..errors import InputError

# The most training images whose pictures are compared. Past it, only stated subjects are kept together.
MOST_COMPARED = 500_000


@dataclass(frozen=True)
class HeldOutRows:
    """
    Args:
        subjects: Of the data's training images [n].
        validation: A mask [n] of those that become the validation split. It is None if the data's own one serves.
        copies: For each held-out split of the data, a mask of its copies of training images.
    """

    subjects: np.ndarray | None
    validation: np.ndarray | None
    copies: dict[str, np.ndarray]
    seen: Seen | None

    @classmethod
    def find(cls, data: Data, config: DataConfig) -> "HeldOutRows":
        train = data.splits["train"]
        if len(train) > MOST_COMPARED:
            validation = None if "validation" in data.splits else _validation(data, train.subjects, config)
            return cls(train.subjects, validation, {}, None)

        pixel_range = find_pixel_range(train)
        appearances = {name: read_appearances(split, pixel_range) for name, split in data.splits.items()}
        subjects = find_subjects(train, appearances["train"])
        seen = Seen.of(train, appearances["train"])
        copies = {name: seen.copies_in(data.splits[name], appearances[name]) for name in data.splits if name != "train"}
        if "validation" in copies and not copies["validation"].all():
            return cls(subjects, None, copies, seen)
        validation = _validation(data, subjects, config)
        return cls(subjects, validation, copies, Seen.of(train.select(~validation), appearances["train"][~validation]))

    def applied(self, data: Data) -> Data:
        """The data with a validation split, and with no copies in it or in the test split."""
        splits = data.splits | {
            name: data.splits[name].select(~mask) for name, mask in self.copies.items() if mask.any()
        }
        train = replace(splits["train"], subjects=self.subjects)
        if self.validation is not None:
            splits["validation"] = train.select(self.validation)
            train = train.select(~self.validation)
        splits["train"] = train
        order = [name for name in ("train", "validation", "test") if len(splits.get(name, ()))]
        return replace(data, splits={name: splits[name] for name in order})

    def left_out(self) -> dict[str, int]:
        return {name: int(mask.sum()) for name, mask in self.copies.items()}


def _validation(data: Data, subjects: np.ndarray | None, config: DataConfig) -> np.ndarray:
    share = config.validation_share or VALIDATION_SHARE
    held = held_out_share(data.splits["train"].labels, subjects, share, config.seed)
    if not held.any():
        raise InputError("No class has training images of two subjects, so none can be set aside for validation.")
    return held
