"""The looks that a tree may be made of: ready to run, checked by running them, and with their costs."""

import hashlib
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor

from ..core.checkpoint import Checkpoint
from ..core.costs import run_counted
from ..core.resizing import adapted
from ..errors import InputError, summary
from ..input_config import InputConfig, PixelRange
from ..training.runtime import Normalizer, place
from .backbones import Look, Viewer
from .mothers import pretrained_viewers
from .own_models import look_of, viewer_of

MAX_FEATURES = 16_384
View = Literal["plain", "mirrored", "turned"]


class Frame(NamedTuple):
    """How a teacher's images are prepared. Its tree takes the same input, and shrinks that for each cheaper look."""

    side: int
    crop_pct: float
    crop_mode: str
    interpolation: str


@dataclass(frozen=True)
class Reading:
    """How images are read, whatever the look.

    Args:
        whole: Whether the whole image is squeezed into a square. Otherwise its centre square is taken.
        frame: If there is one, it holds in place of `whole`.
    """

    whole: bool = True
    pixel_range: PixelRange | None = None
    precision: str = "fp32"
    frame: Frame | None = None

    def data_config(self, look: Look, size: int | None = None) -> InputConfig:
        """timm's description of a look's input, at its own size unless one is given."""
        side = size or look.size
        frame = self.frame or Frame(side, 1.0, "squash" if self.whole else "center", "bicubic")
        return {
            "input_size": [3, side, side],
            "interpolation": frame.interpolation,
            "crop_pct": frame.crop_pct,
            "crop_mode": frame.crop_mode,
            "mean": look.mean,
            "std": look.std,
            "pixel_range": self.pixel_range,
        }


@dataclass(frozen=True, eq=False)
class Candidate:
    """
    Args:
        key: Names its features in the cache.
        size: Of its weights, in bytes.
        view: How each image is shown to it.
    """

    look: Look
    viewer: Viewer
    reading: Reading
    key: str
    macs: int
    size: int
    view: View = "plain"

    @classmethod
    def of(cls, look: Look, viewer: Viewer, reading: Reading) -> "Candidate":
        try:
            _, cost = run_counted(viewer, next(viewer.parameters()).new_zeros(1, 3, look.size, look.size))
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"{look.mother} does not run on {look.size}-pixel images: {summary(error)}.") from error
        if viewer.width > MAX_FEATURES:
            raise InputError(f"{look} has {viewer.width:,} features, and the limit is {MAX_FEATURES:,}.")
        weights = viewer.state_dict().values()
        digest = hashlib.sha256(f"{look!r} {reading}".encode())
        for tensor in weights:
            digest.update(tensor.cpu().flatten().numpy().data)
        size = sum(tensor.nbytes for tensor in weights)
        return cls(look, viewer, reading, f"{look} {digest.hexdigest()[:16]}", cost.macs, size)

    @property
    def config(self) -> InputConfig:
        return self.reading.data_config(self.look)

    @property
    def pixel_config(self) -> InputConfig:
        """Of the pixels that `features` takes."""
        frame = self.reading.frame
        return self.reading.data_config(self.look, frame.side if frame else None)

    def shown(self, view: View) -> "Candidate":
        return self if view == self.view else replace(self, view=view, key=f"{self.key} {view}")

    def halved(self) -> "Candidate":
        """Stopped at its first depth. Its features are the second part of this one's."""
        look = self.look.halved()
        return Candidate.of(look, self.viewer.read_as(look), self.reading)

    @torch.no_grad()
    def features(self, pixels: Tensor, accelerator: Accelerator) -> Tensor:
        """Pixels [B, 3, H, W] from 0 to 255 -> [B, width], on the CPU."""
        if self.view == "mirrored":
            pixels = pixels.flip(3)
        if self.view == "turned":
            pixels = torch.stack([image.rot90(1 + int(image.sum()) % 3, (1, 2)) for image in pixels])
        images = adapted(Normalizer(self.pixel_config, accelerator.device)(pixels), [self.look.size] * 2, [], [])
        with accelerator.autocast():
            features = self.viewer(images).float().cpu()
        if not features.isfinite().all():
            raise InputError(f"The features of {self.look} are not finite: use --precision fp32, or another look.")
        return features

    def milliseconds(self, accelerator: Accelerator) -> float:
        """For one image."""
        place(self.viewer, accelerator.device)
        pixels = torch.zeros(1, *self.pixel_config["input_size"], dtype=torch.uint8)
        times = []
        for _ in range(4):
            start = time.perf_counter()
            self.features(pixels, accelerator)
            times.append(1000 * (time.perf_counter() - start))
        return statistics.median(times[1:])


def pretrained_candidates(looks: Sequence[Look | Checkpoint], reading: Reading) -> list[Candidate]:
    """Cheapest first. Each is read at several depths, if its mother allows that."""
    named = [look for look in looks if isinstance(look, Look)]
    pairs = list(zip(named, pretrained_viewers(named), strict=True))
    pairs += [(look_of(own), viewer_of(own, look_of(own))) for own in looks if isinstance(own, Checkpoint)]
    candidates = [Candidate.of(*_deepened(look, viewer), reading) for look, viewer in pairs]
    return sorted(candidates, key=lambda candidate: candidate.macs)


@torch.no_grad()
def _deepened(look: Look, viewer: Viewer) -> tuple[Look, Viewer]:
    """Not every mother's `forward_intermediates` gives the maps that it lists, or ends as its `forward` does."""
    if look.classes:
        return look, viewer
    deep_look = look.deepened()
    deep = viewer.read_as(deep_look)
    image = torch.randn(1, 3, look.size, look.size, generator=torch.Generator().manual_seed(0))
    try:
        plain_features = viewer(image)
        features = deep(image)
    except (AssertionError, RuntimeError, TypeError, ValueError):
        return look, viewer
    fits = features.shape[1] == deep.width <= MAX_FEATURES
    if fits and torch.allclose(features[:, : viewer.width], plain_features, rtol=1e-3, atol=1e-3):
        return deep_look, deep
    return look, viewer


def path_macs(candidates: Sequence[Candidate], classes: int) -> Tensor:
    """For the looks of one tree: the cost of an image that each answers."""
    widths = torch.tensor([candidate.viewer.width for candidate in candidates]).cumsum(0)
    return (torch.tensor([candidate.macs for candidate in candidates]) + classes * widths).cumsum(0).double()


def file_bytes(candidates: Sequence[Candidate], classes: int) -> int:
    """For the looks of one tree, and no less than the truth."""
    total = 0
    width = 0
    for index, candidate in enumerate(candidates):
        viewer = candidate.viewer
        if not any(candidate.look.shares_with(later.look) for later in candidates[index + 1 :]):
            total += candidate.size + 150 * len(viewer.state_dict())  # Each tensor has a line in the header.
        width += viewer.width
        solver = classes * (width + 1)
        memory = (classes + 1) * viewer.widths[0]
        total += 4 * (solver + memory + 2 * viewer.width) + 6000
    return total
