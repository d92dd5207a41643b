"""The images that models are measured on. They are real ones, because a tree's route depends on what it sees."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..data.pictures import data_config
from ..data.splits import Data, Split
from ..errors import InputError
from ..input_config import InputConfig
from ..training.evaluation import Pass


def split_to_test_on(data: Data) -> Split:
    if "test" not in data.splits:
        raise InputError(f"This part of the benchmark needs a test split, and {data.name} has none.")
    return data.splits["test"]


def images_to_time(data: Data, count: int) -> Split:
    """A fixed random sample, of the test split if there is one."""
    split = data.splits.get("test") or next(iter(data.splits.values()))
    return split.select((torch.randperm(len(split), generator=torch.Generator().manual_seed(0)) < count).numpy())


def outputs(model: Callable[[Tensor], Tensor], config: InputConfig, split: Split) -> Tensor:
    """For the images in their order, on the CPU."""
    return Pass.alone(split, config).collect(lambda images, _: {"output": model(images)})["output"]


def inputs_for(model: nn.Module, split: Split) -> Tensor:
    return outputs(nn.Identity(), data_config(model), split)
