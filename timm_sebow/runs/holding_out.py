"""The splits that `search` and `train` judge on: whole subjects for validation, and no copies of training images."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ..config.shared import DataConfig
from ..data.appearance import with_scans
from ..data.copies import Seen
from ..data.folds import can_judge, held_out_share
from ..data.splits import MOST_COMPARED, VALIDATION_SHARE, Data
from ..data.subjects import find_subjects
from ..errors import InputError
from ..files import atomic
from ..progress import warn


@dataclass(frozen=True)
class HeldOutRows:
    """
    Args:
        subjects: Of the data's training images [n].
        validation: A mask [n] of those that become the validation split. It is None if the data's own one serves.
        copies: For each held-out split of the data, a mask of its copies of training images.
        seen: The images that train, as their copies are known. It has a file of its own, so `load` leaves it out.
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

        data = with_scans(data)
        train = data.splits["train"]
        subjects = find_subjects(train)
        seen = Seen.of(train)
        copies = {name: seen.copies_in(split) for name, split in data.splits.items() if name != "train"}
        if "validation" in copies and not copies["validation"].all():
            return cls(subjects, None, copies, seen)
        validation = _validation(data, subjects, config)
        return cls(subjects, validation, copies, Seen.of(train.select(~validation)))

    def save(self, path: Path) -> None:
        """Another release, or another machine's rounding, may find other subjects. A resumed run must keep these."""
        arrays = {"subjects": self.subjects, "validation": self.validation}
        arrays |= {f"copies.{name}": mask for name, mask in self.copies.items()}
        content = save({name: np.array(array) for name, array in arrays.items() if array is not None})
        with atomic(path) as partial:
            partial.write_bytes(content)

    @classmethod
    def load(cls, path: Path) -> "HeldOutRows":
        try:
            arrays = load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged: choose another --output.") from error
        subjects = arrays.pop("subjects", None)
        validation = arrays.pop("validation", None)
        return cls(subjects, validation, {name.removeprefix("copies."): mask for name, mask in arrays.items()}, None)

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
    labels = data.splits["train"].labels
    by_image = held_out_share(labels, None, share, config.seed)
    if not by_image.any():
        raise InputError("No class has two training images, so none can be set aside for validation.")
    by_subject = held_out_share(labels, subjects, share, config.seed)
    if can_judge(len(set(labels[by_subject])), len(set(labels[by_image]))):
        return by_subject
    warn("Too few classes have two subjects, so validation shows the training subjects, and says nothing of new ones.")
    return by_image
