"""The images that models are measured on. They are real ones, because a tree's route depends on what it sees."""

from collections.abc import Iterator

import torch
from datasets import Dataset
from torch import Tensor, nn

from ..data.batches import CPU
from ..data.pictures import Preprocessing, data_config
from ..data.splits import Data, Split
from ..errors import InputError
from ..input_config import InputConfig
from ..training.runtime import Normalizer

BATCH_SIZE = 16


def split_to_test_on(data: Data) -> Split:
    if "test" not in data.splits:
        raise InputError(f"This part of the benchmark needs a test split, and {data.name} has none.")
    return data.splits["test"]


def images_to_time(data: Data, count: int) -> Dataset:
    """A fixed random sample, of the test split if there is one."""
    split = data.splits.get("test") or next(iter(data.splits.values()))
    rows = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
    return split.images.select(rows[:count].tolist())


def batches(config: InputConfig, images: Dataset) -> Iterator[Tensor]:
    """The images in their order, as the input of a model on the CPU."""
    prepare = Preprocessing(config)
    normalize = Normalizer(config, CPU)
    for batch in images.iter(BATCH_SIZE):
        yield normalize(torch.stack([prepare.pixels(prepare.read(file)) for file in batch["image"]]))


def inputs_for(model: nn.Module, images: Dataset) -> Tensor:
    return torch.cat(list(batches(data_config(model), images)))
