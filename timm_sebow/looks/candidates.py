"""The looks that a tree may be made of: ready to run, checked by running them, and with their costs."""

import hashlib
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from accelerate import Accelerator
from torch import Tensor

from ..core.checkpoint import Checkpoint
from ..core.costs import run_counted
from ..core.resizing import adapted
from ..errors import InputError, as_input_error
from ..input_config import InputConfig, PixelRange
from ..training.runtime import Normalizer, place
from .backbones import Backbone, Look
from .model import input_look
from .mothers import backbone_of, look_of, pretrained_backbones
from .policy import POLICY

MAX_FEATURES = 16_384
View = Literal["plain", "mirrored", "turned"]


@dataclass(frozen=True)
class Frame:
    """How a teacher's images are prepared. Its tree takes the same input, and shrinks that for each cheaper look."""

    side: int
    crop_pct: float
    crop_mode: str
    interpolation: str
    mean: Sequence[float] = field(default=(), repr=False)  # It is the colour of any border.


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

    def pixel_config(self, look: Look, size: int | None = None) -> InputConfig:
        """For the pixels that a look is shown. Under a teacher they are the teacher's, whatever the look."""
        if self.frame is None:
            return self.data_config(look, size)
        return self.data_config(look, size or self.frame.side) | {"mean": self.frame.mean}

    def tree_config(self, looks: Sequence[Look]) -> InputConfig:
        return self.data_config(input_look(looks), self.frame.side if self.frame else max(look.size for look in looks))


@dataclass(frozen=True, eq=False)
class Candidate:
    """
    Args:
        key: Names its features in the cache.
        size: Of its weights, in bytes.
        view: How each image is shown to it.
    """

    look: Look
    backbone: Backbone
    reading: Reading
    key: str
    macs: int
    size: int
    view: View = "plain"

    @classmethod
    def of(cls, look: Look, backbone: Backbone, reading: Reading) -> "Candidate":
        with as_input_error(f"{look.mother} does not run on {look.size}-pixel images", AssertionError, RuntimeError):
            _, cost = run_counted(backbone, next(backbone.parameters()).new_zeros(1, 3, look.size, look.size))
        if backbone.width > MAX_FEATURES:
            raise InputError(f"{look} has {backbone.width:,} features, and the limit is {MAX_FEATURES:,}.")
        weights = backbone.state_dict().values()
        digest = hashlib.sha256(f"{look!r} {reading}".encode())
        if reading.frame and (reading.frame.crop_mode == "border" or reading.frame.interpolation == "nearest"):
            digest.update(str(reading.frame.mean).encode())  # Older caches have these features from other pixels.
        for tensor in weights:
            digest.update(tensor.cpu().flatten().numpy().data)
        size = sum(tensor.nbytes for tensor in weights)
        return cls(look, backbone, reading, f"{look} {digest.hexdigest()[:16]}", cost.macs, size)

    @property
    def config(self) -> InputConfig:
        return self.reading.data_config(self.look)

    def shown(self, view: View) -> "Candidate":
        return self if view == self.view else replace(self, view=view, key=f"{self.key} {view}")

    @torch.no_grad()
    def features(self, pixels: Tensor, accelerator: Accelerator) -> Tensor:
        """Pixels [B, 3, H, W] from 0 to 255 -> [B, width], on the CPU."""
        if self.view == "mirrored":
            pixels = pixels.flip(3)
        if self.view == "turned":
            pixels = torch.stack([image.rot90(1 + int(image.sum()) % 3, (1, 2)) for image in pixels])
        images = adapted(Normalizer(self.config, accelerator.device)(pixels), [self.look.size] * 2, [], [])
        with accelerator.autocast():
            features = self.backbone(images).float().cpu()
        if not features.isfinite().all():
            raise InputError(f"The features of {self.look} are not finite: use --precision fp32, or another look.")
        return features

    def milliseconds(self, accelerator: Accelerator) -> float:
        """For one image."""
        place(self.backbone, accelerator.device)
        pixels = torch.zeros(1, *self.reading.pixel_config(self.look)["input_size"], dtype=torch.uint8)
        times = []
        for _ in range(4):
            start = time.perf_counter()
            self.features(pixels, accelerator)
            times.append(1000 * (time.perf_counter() - start))
        return statistics.median(times[1:])


def named_looks(named: Sequence[object] | None) -> list[Look | Checkpoint]:
    """Each once. None names the default ones."""
    looks = [
        look if isinstance(look, Checkpoint) else Look.resolve(look)
        for look in (POLICY.looks if named is None else named)
    ]
    return list({look_of(look) if isinstance(look, Checkpoint) else look: look for look in looks}.values())


def pretrained_candidates(looks: Sequence[Look | Checkpoint], reading: Reading) -> list[Candidate]:
    """Cheapest first. Each is read at several depths, if its mother allows that."""
    named = [look for look in looks if isinstance(look, Look)]
    pairs = list(zip(named, pretrained_backbones(named), strict=True))
    pairs += [(look_of(model), backbone_of(model, look_of(model))) for model in looks if isinstance(model, Checkpoint)]
    candidates = [Candidate.of(*_deepened(look, backbone), reading) for look, backbone in pairs]
    return sorted(candidates, key=lambda candidate: candidate.macs)


@torch.no_grad()
def _deepened(look: Look, backbone: Backbone) -> tuple[Look, Backbone]:
    """Not every mother's `forward_intermediates` gives the maps that it lists, or ends as its `forward` does."""
    if look.classes:
        return look, backbone
    deep_look = look.deepened()
    deep = backbone.read_as(deep_look)
    image = torch.randn(1, 3, look.size, look.size, generator=torch.Generator().manual_seed(0))
    try:
        plain_features = backbone(image)
        features = deep(image)
    except (AssertionError, RuntimeError, TypeError, ValueError):
        return look, backbone
    fits = features.shape[1] == deep.width <= MAX_FEATURES
    if fits and torch.allclose(features[:, : backbone.width], plain_features, rtol=1e-3, atol=1e-3):
        return deep_look, deep
    return look, backbone


def path_macs(candidates: Sequence[Candidate], classes: int, prototypes: int = 0) -> Tensor:
    """For the looks of one tree: the cost of an image that each answers."""
    added = []
    width = 0
    for candidate in candidates:
        width += candidate.backbone.width
        solver = classes**2 if candidate.look.classes else classes * width + prototypes * candidate.backbone.width
        added.append(candidate.macs + solver)
    return torch.tensor(added).cumsum(0).double()


def file_bytes(candidates: Sequence[Candidate], classes: int) -> int:
    """For the looks of one tree, and no less than the truth."""
    total = 0
    width = 0
    for index, candidate in enumerate(candidates):
        backbone = candidate.backbone
        if not any(candidate.look.shares_with(later.look) for later in candidates[index + 1 :]):
            total += candidate.size + 150 * len(backbone.state_dict())  # Each tensor has a line in the header.
        width += backbone.width
        solver = classes * (width + 1)
        memory = (classes + 1) * backbone.widths[0]
        total += 4 * (solver + memory + 2 * backbone.width) + 6000
    return total
