"""The images that an export is checked, calibrated and judged on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn

from ..config.models import ExportConfig
from ..data.augmentation import Request
from ..data.batches import CPU, ImageSet, open_sets
from ..data.splits import Data, Split
from ..errors import InputError
from ..runs.evaluate import is_nested, renumbered
from ..runs.inputs import read_data, with_validation
from ..training.runtime import Normalizer

BATCH = 16
CALIBRATED = 256
# Where fewer validation images than the first of these are at hand, training images make up the number.
FEWEST_JUDGED, MOST_JUDGED = 400, 1000


@dataclass(frozen=True)
class Sample:
    """Images as a model's input, in a fixed random order.

    Args:
        parts: Each set of images, with the rows that are taken from it.
        title: What they are, such as "test images".
        held_out: Whether the data set them apart from training, so that accuracy on them means something.
    """

    parts: Sequence[tuple[ImageSet, Tensor]]
    normalize: Normalizer
    title: str
    held_out: bool = False

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.parts)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of inputs [B, C, H, W] and labels [B]."""
        for images, rows in self.parts:
            for pixels, labels in images.batches([Request(batch) for batch in rows.split(BATCH) if len(batch)]):
                yield self.normalize(pixels).contiguous(), labels

    def first(self, count: int) -> Tensor:
        """At most this many inputs, but two at least, as one would fix a graph's batch size."""
        batches = []
        for images, _ in self:
            batches.append(images)
            if sum(map(len, batches)) >= count:
                break
        images = torch.cat(batches)[:count]
        return images if len(images) > 1 else images.repeat(2, 1, 1, 1)


@dataclass(frozen=True)
class Samples:
    """
    Args:
        calibration: Gives int8's ranges.
        judged: Decides which pieces become int8.
        reported: Is measured once that is decided. It is the test split, if there is one.
    """

    calibration: Sample
    judged: Sample
    reported: Sample


class Sampler:
    """Draws from the data that an export's settings name."""

    def __init__(
        self, config: ExportConfig, model: nn.Module, inputs: dict[str, Any], accelerator: Accelerator
    ) -> None:
        self.config = config
        self.model = model
        self.inputs = inputs
        self.data = read_data(config, accelerator, nested=is_nested(model, config))
        self.normalize = Normalizer(inputs, CPU)
        self.generator = torch.Generator().manual_seed(config.seed)

    def any_images(self, count: int) -> Tensor:
        """To compare a graph with torch on."""
        split = next(iter(self.data.splits.values()))
        return Sample([self._draw(split, count)], self.normalize, "images").first(count)

    def for_int8(self) -> Samples:
        """Only the data's own validation split is known to be held out.

        One that is cut from the training split here is a run's own if that had the same settings, and its images are
        then the closest to new ones. But a look tree is trained on them all, and nothing tells what another model saw.
        """
        data = self._with_validation()
        validation = self._draw(data.splits["validation"], MOST_JUDGED)
        held_out = "validation" in self.data.splits
        wanted = 0 if held_out else max(0, FEWEST_JUDGED - len(validation[1]))
        training, rows = self._draw(data.splits["train"], CALIBRATED + wanted)
        spare = min(wanted, max(len(rows) - CALIBRATED, len(rows) // 2))

        calibration = Sample([(training, rows[spare:])], self.normalize, "training images")
        title = "validation images" if held_out else "images of the training split"
        judged = Sample([validation, (training, rows[:spare])], self.normalize, title, held_out)
        if "test" not in data.splits:
            return Samples(calibration, judged, judged)
        test = Sample([self._draw(data.splits["test"], MOST_JUDGED)], self.normalize, "test images", held_out=True)
        return Samples(calibration, judged, test)

    def _with_validation(self) -> Data:
        if "train" not in self.data.splits:
            raise InputError(
                f"--int8 is calibrated on training images, and {self.data.name} has only "
                f"{' and '.join(self.data.splits)} images."
            )
        return with_validation(self.data, self.config)

    def _draw(self, split: Split, count: int) -> tuple[ImageSet, Tensor]:
        """At most `count` images with the model's class numbers, and their rows in a random order."""
        chosen: np.ndarray = (torch.randperm(len(split), generator=self.generator) < count).numpy()
        split = renumbered(split.select(chosen), self.data.class_names, self.model)
        sets = open_sets(replace(self.data, splits={"sample": split}), self.inputs, self.config.workers, progress=True)
        return sets["sample"], torch.randperm(len(split), generator=self.generator)


def noise(count: int, input_size: Sequence[int]) -> Tensor:
    """Smooth, as white noise would send every image the same way."""
    coarse = torch.randn(count, input_size[0], 4, 4, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, tuple(input_size[1:]), mode="bicubic")
