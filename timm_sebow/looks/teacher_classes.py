"""A teacher's classes: their names, and the labels that the data may have for them."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from accelerate import Accelerator

from ..core import imagenet
from ..core.checkpoint import Checkpoint
from ..core.labels import stated_names
from ..data.splits import Data, Split
from ..errors import InputError, NoLabelsError
from ..progress import say, warn
from ..runs.inputs import load_source, read_data
from ..runs.matching import class_numbers
from .settings import FitConfig

NO_LABEL = -1


def named_classes(checkpoint: Checkpoint) -> list[str] | None:
    """Like timm, this takes a thousand classes with no names for ImageNet's."""
    names = stated_names(checkpoint.model)
    if checkpoint.classes == imagenet.CLASSES and (names is None or tuple(names) == imagenet.synsets()):
        return list(imagenet.imagenet_names())
    return names if names and len(names) == checkpoint.classes else None


def read_for_teacher(config: FitConfig, accelerator: Accelerator) -> Data:
    """Every image of the source, with the teacher's classes. Until the teacher has answered, all have the first."""
    teacher = cast(Checkpoint, config.teacher)
    data = read_data(config, accelerator, ignore_labels=True)
    if "train" not in data.splits:
        raise InputError(f"{data.name} has no images to learn from, only {' and '.join(data.splits)} images.")
    say(f"{data.name}: " + ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items()) + " images.")
    names = named_classes(teacher)
    if names and teacher.digest and not stated_names(teacher.model):
        say("The teacher has 1,000 classes and no names for them, so they are assumed to be ImageNet's.")
    return replace(data, class_names=names or [str(label) for label in range(teacher.classes)])


@dataclass(frozen=True)
class Labels:
    """
    Args:
        by_digest: The teacher's number for the class of each image that has one.
        names: Those of the teacher's classes, if only the data has them.
    """

    by_digest: dict[bytes, int]
    names: list[str] | None = None

    def of(self, split: Split) -> np.ndarray:
        return np.array([self.by_digest.get(digest, NO_LABEL) for digest in split.digests])


def find_labels(config: FitConfig, teacher: Checkpoint, images: Split, answers: np.ndarray) -> Labels:
    """Labels are only ever used to report accuracy. Subfolders that are no classes of the teacher are no labels.

    Args:
        answers: The teacher's for these `images`. They show whether unnamed classes are the data's, in its order.
    """
    try:
        data = load_source(config)
    except InputError as error:
        if config.label_column or config.labels_from:
            raise
        if not isinstance(error, NoLabelsError):
            warn(f"No accuracy is reported, as the labels cannot be read. {error}")
        return Labels({})

    known = named_classes(teacher)
    numbers = class_numbers(data.class_names, known).tolist() if known else list(range(len(data.class_names)))
    by_digest = {
        digest: numbers[label]
        for split in data.splits.values()
        for digest, label in zip(split.digests, split.labels, strict=True)
    }
    labels = Labels(by_digest, None if known else data.class_names)
    given = labels.of(images)
    right = (given == answers)[given != NO_LABEL]
    if known:
        fits = len(right) > 0
    else:
        fits = len(numbers) == teacher.classes and right.sum() > len(right) * (1 + 1 / teacher.classes) / 2
    if not fits:
        say(f"The labels of {data.name} do not match the teacher's classes, so no accuracy is reported.")
        return Labels({})
    return labels
