"""A picture in a few hundred numbers, which need no model, and by which copies of it are found."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from ..input_config import PixelRange
from .decoding import Reader
from .splits import Split

HASH_SIDE = 12
COLOUR_SIDE = 8
HASH_LENGTH = 2 * HASH_SIDE * (HASH_SIDE - 1)
COLOUR_LENGTH = 4 * COLOUR_SIDE**2
# Two images are copies if their hashes have this cosine, also once what their class has in common is taken out.
COPY = 0.98
# Added to a pixel before its logarithm is taken, so that noise in the dark does not count.
DARK = 8.0


def perceptual_hash(picture: Image.Image) -> Tensor:
    """The edges of a tiny copy, which resizing, compression and brightness hardly change. It has unit length."""
    grey = pil_to_tensor(picture.convert("F").resize((HASH_SIDE,) * 2, Image.Resampling.BOX))[0]
    return F.normalize(torch.cat([grey.diff(dim=axis).flatten() for axis in (0, 1)]), dim=0)


def appearance(picture: Image.Image) -> Tensor:
    """The perceptual hash, and then a coarse map of hues and of brightness, neither of which exposure changes."""
    logs = (pil_to_tensor(picture.resize((COLOUR_SIDE,) * 2, Image.Resampling.BOX)) + DARK).log()
    brightness = logs.mean(0)
    hues = 2 * (logs - brightness)
    return torch.cat([perceptual_hash(picture), hues.flatten(), (brightness - brightness.mean()).flatten()])


def read_appearances(split: Split, pixel_range: PixelRange | None) -> Tensor:
    """[n, length]. An image that cannot be read gets zeros, and is like no other."""
    return appearances_by(Reader(HASH_SIDE, pixel_range), "images", split)


def appearances_by(reader: Reader, name: str, split: Split) -> Tensor:
    """The same for the split of this name. The `reader` remembers what it could not read."""
    appearances = torch.zeros(len(split), HASH_LENGTH + COLOUR_LENGTH, dtype=torch.float16)
    for row, values in reader.read_all(name, split, appearance, progress=True):
        appearances[row] = values
    return appearances


def hashes_of(appearances: Tensor) -> Tensor:
    return appearances[:, :HASH_LENGTH].float()


def common_hash(hashes: Tensor) -> Tensor:
    """What the hashes [n, length] of one class have in common. Few of them say little of that."""
    return hashes.sum(0) / (len(hashes) + 2)


def copy_pairs(ours: Tensor, theirs: Tensor, common: Tensor) -> Iterator[tuple[int, int]]:
    """The places of copies among two sets of hashes of one class.

    Parts under a fixed camera all look nearly the same, so copies must also agree in how they differ from `common`.
    """
    their_rests = F.normalize(theirs - common)
    for start in range(0, len(ours), 256):
        chunk = ours[start : start + 256]
        alike = (chunk @ theirs.T > COPY) & (F.normalize(chunk - common) @ their_rests.T > COPY)
        found, first = alike.max(1)
        yield from ((start + place, int(first[place])) for place in found.nonzero()[:, 0].tolist())
