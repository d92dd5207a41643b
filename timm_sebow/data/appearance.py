"""The one pass that decodes all images, and sums each up in a few hundred numbers by which its copies are found."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..input_config import PixelRange
from .decoding import Reader, find_pixel_range
from .splits import DIGEST_BYTES, Data, Scan, Split

HASH_SIDE = 12
COLOUR_SIDE = 8
HASH_LENGTH = 2 * HASH_SIDE * (HASH_SIDE - 1)
COLOUR_LENGTH = 4 * COLOUR_SIDE**2
# Two images look alike if their hashes have this cosine, also once what their class has in common is taken out.
ALIKE = 0.98
# Added to a pixel before its logarithm is taken, so that noise in the dark does not count.
DARK = 8.0
_BATCH_SIZE = 1024


def with_scans(data: Data, memory: int = 0) -> Data:
    """The data with a scan of each split. An image that cannot be read is an error.

    Args:
        memory: The bytes that may go to keeping decoded pixels. Each image has an equal share of them.
    """
    if all(split.scan for split in data.splits.values()):
        return data
    reader = Reader(HASH_SIDE, find_pixel_range(data.splits["train"]))
    share = memory // sum(map(len, data.splits.values()))
    splits = {}
    for name, split in data.splits.items():
        scan = empty_scan(split, reader.pixel_range)
        fill_scan(scan, reader, name, split, range(len(split)), share)
        splits[name] = replace(split, scan=scan)
    reader.check()
    return replace(data, splits=splits)


def scan_of(split: Split, pixel_range: PixelRange | None = None) -> Scan:
    """The split's own scan, or else a new one."""
    if split.scan:
        return split.scan
    scan = empty_scan(split, pixel_range)
    fill_scan(scan, Reader(HASH_SIDE, pixel_range), "images", split, range(len(split)))
    return scan


def empty_scan(split: Split, pixel_range: PixelRange | None) -> Scan:
    return Scan(
        pixel_digests=torch.zeros(len(split), DIGEST_BYTES, dtype=torch.uint8),
        hashes=torch.zeros(len(split), HASH_LENGTH, dtype=torch.float16),
        colours=torch.zeros(len(split), COLOUR_LENGTH, dtype=torch.float16),
        pixels=np.full(len(split), None),
        pixel_range=pixel_range,
    )


def fill_scan(scan: Scan, reader: Reader, name: str, split: Split, rows: Sequence[int], most_kept: int = 0) -> None:
    """Decode these rows of the split called `name`, and keep the pixels of those that have at most this many bytes."""
    stream = reader.read(name, split, lambda picture: _reduced(picture, most_kept), rows, progress=True)
    while batch := dict(islice(stream, _BATCH_SIZE)):
        read = list(batch)
        digests, greys, colours, pixels = zip(*batch.values(), strict=True)
        scan.pixel_digests[read] = _stacked(digests, torch.uint8, DIGEST_BYTES)
        scan.hashes[read] = _perceptual_hashes(_stacked(greys, torch.float32, HASH_SIDE, HASH_SIDE)).half()
        scan.colours[read] = _colour_maps(_stacked(colours, torch.uint8, COLOUR_SIDE**2, 3)).half()
        for row, kept in zip(read, pixels, strict=True):
            scan.pixels[row] = kept


def _reduced(picture: Image.Image, most_kept: int) -> tuple[bytes, bytes, bytes, np.ndarray | None]:
    """The digest of the picture's pixels, a grey and a coloured thumbnail, and perhaps the pixels themselves."""
    content = picture.tobytes()
    digest = hashlib.sha256(b"%d %d %b" % (*picture.size, content)).digest()[:DIGEST_BYTES]
    grey = picture.convert("F").resize((HASH_SIDE,) * 2, Image.Resampling.BOX).tobytes()
    colour = picture.resize((COLOUR_SIDE,) * 2, Image.Resampling.BOX).tobytes()
    # A JPEG that was decoded at a reduced scale may be too small for a model.
    is_kept = len(content) <= most_kept and "full_size" not in picture.info
    return digest, grey, colour, np.ndarray((picture.height, picture.width, 3), np.uint8, content) if is_kept else None


def _stacked(contents: Sequence[bytes], dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.frombuffer(bytearray().join(contents), dtype=dtype).view(-1, *shape)


def _perceptual_hashes(greys: Tensor) -> Tensor:
    """Unit vectors of the edges in thumbnails [B, H, W], which resizing, compression and brightness hardly change."""
    return F.normalize(torch.cat([greys.diff(dim=axis).flatten(1) for axis in (1, 2)], 1))


def _colour_maps(thumbnails: Tensor) -> Tensor:
    """From [B, pixels, 3]: the hues and the relative brightness, neither of which exposure changes."""
    logs = (thumbnails.transpose(1, 2) + DARK).log()
    brightness = logs.mean(1)
    hues = 2 * (logs - brightness[:, None])
    return torch.cat([hues.flatten(1), brightness - brightness.mean(1, keepdim=True)], 1)


def common_hash(hashes: Tensor) -> Tensor:
    """What the hashes [n, length] of one class have in common. Few of them say little of that."""
    return hashes.sum(0) / (len(hashes) + 2)


def first_alike(ours: Tensor, theirs: Tensor, common: Tensor) -> Tensor:
    """For each of our hashes [n, length], the place of the first of theirs that looks like it, or -1.

    Images of one class may all look nearly the same, so two must also agree in how they differ from `common`.
    """
    their_rests = F.normalize(theirs - common)
    places = []
    for chunk in ours.split(256):
        cosines = chunk @ theirs.T
        near = cosines.amax(1) > ALIKE
        alike = (cosines[near] > ALIKE) & (F.normalize(chunk[near] - common) @ their_rests.T > ALIKE)
        found, first = alike.max(1)
        places.append(torch.full((len(chunk),), -1).masked_scatter(near, first.where(found, -1)))
    return torch.cat(places)
