"""The images that models are timed on, where their routes depend on what they see."""

import torch
from PIL import Image
from torch import Tensor, nn

from ..data.pictures import Preprocessing, data_config, decode
from ..data.splits import Split
from ..training.runtime import Normalizer

CPU = torch.device("cpu")
PHOTO_SIZE = (500, 375)


def shuffled_rows(split: Split, count: int) -> list[int]:
    """Rows from all over the split, in a fixed random order."""
    return torch.randperm(len(split), generator=torch.Generator().manual_seed(0))[:count].tolist()


def sample(model: nn.Module, split: Split, count: int) -> Tensor:
    """The model's input for the images of `shuffled_rows`."""
    config = data_config(model)
    prepare = Preprocessing(config)
    files = split.images[shuffled_rows(split, count)]["image"]
    return Normalizer(config, CPU)(torch.stack([prepare.pixels(prepare.read(file)) for file in files]))


def sample_pictures(split: Split, count: int) -> list[Image.Image]:
    return [decode(file) for file in split.images[shuffled_rows(split, count)]["image"]]


def made_up_pictures(count: int) -> list[Image.Image]:
    """Smooth patches of colour, of a small photo's size."""
    patches = torch.randint(256, (count, 3, 4, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return [Image.fromarray(pixels).resize(PHOTO_SIZE) for pixels in patches.numpy()]
