"""What the benchmark can be told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ..config.base import Count, Epochs, FilePath, Seed, Several, Source, Switch
from ..config.shared import MachineConfig
from ..errors import InputError

Part = Literal[
    "training",
    "winograd",
    "loop",
    "inference",
    "onnx",
    "deployed",
    "serving",
    "tradeoff",
    "fit",
    "claims",
    "export",
    "teacher",
    "in1k",
]
Claim = Literal["renamed", "copies", "budget", "random"]


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(MachineConfig):
    """Measure speed on this machine, as ratios within one run, or what trees gain on your data."""

    only: Several[Part] = ("training", "loop", "inference", "onnx", "deployed", "serving")
    """The parts to run. Some need --data: tradeoff trains trees and chains, fit compares a look tree with a
    fine-tune and a probe, claims tests what fit says of itself, export times --model in onnxruntime, teacher
    compares a tree with the ResNet-50 that taught it, and in1k does the same for the pretrained ImageNet tree."""
    width: Annotated[int, Field(ge=3, le=2048)] = 96
    """The models' width. 96 is SeBoW-A."""
    rounds: Annotated[int, Field(ge=1, le=1000)] = 7
    """How many times the two sides of each ratio take turns. The median is reported."""
    output: FilePath | None = None
    """A new JSON file for the figures."""
    data: Source | None = None
    """The images, as for fit. For serving, they take the place of made-up ones."""
    looks: Several[str] | None = None
    """For fit and claims: the candidates, of which the first is also fine-tuned and the last is the probe. Default:
    those of `fit`, against MobileNetV3 at 128 pixels and DINOv2 at 168. For serving: its untrained look tree's."""
    rival_crop: Literal["whole", "centre"] = "centre"
    """For fit: what the fine-tune and the probe see of an image."""
    rival_flip: bool = True
    """For fit: whether the fine-tune mirrors images."""
    claims: Several[Claim] = ("renamed", "copies", "budget", "random")
    """For claims: the ways in which the training images are changed."""
    max_macs: Count | None = None
    """For claims: the budget. Default: 300M."""
    tune: Switch = "auto"
    """For teacher: as for fit."""
    model: Source = "sebow_lean_vgg13"
    """For export and serving: a trained tree, for --data."""
    budgets: Several[Count] = (8_000_000, 12_000_000, 18_000_000)
    """For tradeoff: the trees' mean MACs."""
    epochs: Epochs = 6
    """For tradeoff: every model's epochs of training."""
    seeds: Several[Seed] = (0, 1, 2)
    """For tradeoff and fit: each model is trained once with each of them."""
    train_mother: bool = False
    """For tradeoff: train VGG-13 too, which takes long. Without this, it is only timed."""
    folder: FilePath | None = None
    """For tradeoff: where the runs, the table and the plot go, to resume from. Default: runs/tradeoff. For fit: the
    same, which then is the first seed's run. For claims: a fit whose features are reused. For teacher and in1k:
    where the models and their answers are kept."""

    def check(self) -> None:
        needs_data = bool({"tradeoff", "fit", "claims", "export", "teacher", "in1k"} & set(self.only))
        if needs_data and self.data is None:
            raise InputError("--only tradeoff, fit, claims, export, teacher and in1k need --data.")
        if self.data is not None and not needs_data and "serving" not in self.only:
            raise InputError("--data is for --only serving, tradeoff, fit, claims, export, teacher or in1k.")
        if not self.budgets or not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError("Give one or more --budgets, and one or more different --seeds.")

    @property
    def tradeoff_folder(self) -> Path:
        return self.folder or Path("runs/tradeoff")
