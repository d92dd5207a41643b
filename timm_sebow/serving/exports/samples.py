"""The images that an export is checked, calibrated and judged on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.augmentation import Request
from ...data.batches import CPU, ImageSet, open_sets
from ...data.splits import Split
from ...errors import InputError, NoLabelsError
from ...input_config import InputConfig
from ...runs.inputs import read_data
from ...runs.matching import is_nested, renumbered, training_copies
from ...training.runtime import Normalizer
from ..settings import ExportConfig

BATCH = 16
CALIBRATED = 256
FEWEST_JUDGED = 30
MOST_JUDGED = 1000
# The most images of the training split among which those are sought that a run held out.
MOST_SEARCHED = 10_000
# The share of each side that is kept of a training image, to make of it one that the model has not seen.
CROPPED = 0.7


@dataclass(frozen=True)
class Sample:
    """Images as a model's input, in a fixed random order.

    Args:
        rows: Those of `images` that are taken.
        title: What they are, such as "test images".
        held_out: Whether they were set apart from training and have labels, so that accuracy on them means something.
        cropped: Whether each shows only a random part of its image.
    """

    images: ImageSet
    rows: Tensor
    normalize: Normalizer
    title: str
    held_out: bool = False
    cropped: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of inputs [B, C, H, W] and labels [B]. They are the same each time."""
        generator = torch.Generator().manual_seed(0)
        for pixels, labels in self.images.batches([Request(batch) for batch in self.rows.split(BATCH)]):
            inputs = self.normalize(pixels)
            yield (_cropped(inputs, generator) if self.cropped else inputs).contiguous(), labels

    def first(self, count: int) -> Tensor:
        """At most this many inputs, but two at least, as one would fix a graph's batch size."""
        images = torch.cat([inputs for inputs, _ in replace(self, rows=self.rows[:count])])
        return images if len(images) > 1 else images.repeat(2, 1, 1, 1)


class Samples(NamedTuple):
    calibration: Sample  # Gives int8's ranges.
    judged: Sample  # Decides which pieces become int8.
    reported: Sample  # Is measured once that is decided. It is the test split, if there is one.


class Sampler:
    """Draws from the data that an export's settings name."""

    def __init__(self, config: ExportConfig, model: nn.Module, inputs: InputConfig) -> None:
        self.config = config
        self.model = model
        self.inputs = inputs
        try:
            self.data = read_data(config, nested=is_nested(model, config))
        except NoLabelsError:
            self.data = replace(read_data(config, ignore_labels=True), class_names=[])
        self.normalize = Normalizer(inputs, CPU)
        self.generator = torch.Generator().manual_seed(config.seed)

    def any_images(self, count: int) -> Tensor:
        """To compare a graph with torch on."""
        return self._sample(self._some(next(iter(self.data.splits)), count), "images").first(count)

    def for_int8(self) -> Samples:
        """int8 is judged on images that the model was not trained on, and never by the test split's labels."""
        if "train" not in self.data.splits:
            raise InputError(
                f"--int8 is calibrated on training images, and {self.data.name} has only "
                f"{' and '.join(self.data.splits)} images."
            )
        test = self._held_out("test")
        calibration, judged = self._calibrated_and_judged(test)
        reported = self._sample(test, "test images", held_out=True) if test else judged
        return Samples(self._sample(calibration, "training images", CALIBRATED), judged, reported)

    def _calibrated_and_judged(self, test: Split | None) -> tuple[Split, Sample]:
        validation = self._held_out("validation")
        if validation and len(validation) >= FEWEST_JUDGED:
            return self._some("train", CALIBRATED), self._sample(validation, "validation images", held_out=True)

        train = self._some("train", MOST_SEARCHED)
        copies = training_copies(self.model, train)
        if copies is not None and (~copies).sum() >= FEWEST_JUDGED:
            new = ~copies
            if copies.sum() < FEWEST_JUDGED:  # The data are not the run's, so some of them must calibrate.
                new &= ~self._mask(len(train), min(CALIBRATED, len(train) // 2))
            return train.select(~new), self._sample(train.select(new), "images that the run did not see", held_out=True)

        if test and len(test) >= FEWEST_JUDGED:
            return train, self._sample(test, "test images, without their labels")

        # `fit` holds nothing out. A model is sure of its training images, which would hide int8's harm and never reach
        # a later look, so it is shown parts of them.
        calibrated = self._mask(len(train), min(CALIBRATED, max(1, len(train) // 2)))
        rest = train if calibrated.all() else train.select(~calibrated)
        return train.select(calibrated), replace(self._sample(rest, "new crops of training images"), cropped=True)

    def _held_out(self, name: str) -> Split | None:
        """One of the data's held-out splits, without the copies of training images, if that leaves any."""
        if name not in self.data.splits:
            return None
        split = self._some(name, MOST_JUDGED)
        copies = training_copies(self.model, split)
        if copies is None:
            return split
        return None if copies.all() else split.select(~copies)

    def _mask(self, length: int, count: int) -> np.ndarray:
        """True at `count` random places."""
        return (torch.randperm(length, generator=self.generator) < count).numpy()

    def _some(self, name: str, count: int) -> Split:
        """At most `count` images of a split, with the model's class numbers."""
        split = self.data.splits[name]
        some = split.select(self._mask(len(split), count))
        return renumbered(some, self.data.class_names, self.model) if self.data.class_names else some

    def _sample(self, split: Split, title: str, most: int = MOST_JUDGED, held_out: bool = False) -> Sample:
        split = split.select(self._mask(len(split), most))
        sets = open_sets(replace(self.data, splits={"sample": split}), self.inputs, self.config.workers, progress=True)
        rows = torch.randperm(len(split), generator=self.generator)
        return Sample(sets["sample"], rows, self.normalize, title, held_out and bool(self.data.class_names))


def _cropped(images: Tensor, generator: torch.Generator) -> Tensor:
    """A random part of each image [B, C, H, W], at the full size."""
    height, width = images.shape[2:]
    kept_height = math.ceil(CROPPED * height)
    kept_width = math.ceil(CROPPED * width)
    parts = []
    for image in images:
        top = int(torch.randint(height - kept_height + 1, (), generator=generator))
        left = int(torch.randint(width - kept_width + 1, (), generator=generator))
        parts.append(image[:, top : top + kept_height, left : left + kept_width])
    return F.interpolate(torch.stack(parts), (height, width), mode="bicubic")


def noise(count: int, input_size: Sequence[int]) -> Tensor:
    """Smooth, as white noise would send every image the same way."""
    coarse = torch.randn(count, input_size[0], 4, 4, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, tuple(input_size[1:]), mode="bicubic")
