"""What the benchmark can be told."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from ..config.base import Count, Epochs, FilePath, Seed, Several, Source
from ..config.shared import MachineConfig
from ..errors import InputError


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(MachineConfig):
    """Measure a model's speed on this machine, or what trees gain on your data."""

    only: Several[Literal["serving", "export", "fit", "claims", "teacher", "tradeoff"]] = ("serving",)
    """The parts to run. serving times --model in torch, and export in onnxruntime. fit compares a look tree with a
    fine-tuned model and a linear probe. claims tests fit's estimate of its own accuracy. teacher compares a tree with
    the ResNet-50 that taught it. tradeoff trains SeBoW trees and chains to the same budgets."""
    data: Source = "digits"
    """The images, as for fit. The parts fit, claims and teacher need a test split."""
    rounds: Annotated[int, Field(ge=1, le=1000)] = 7
    """How many times each model is timed. The median is reported."""
    output: FilePath | None = None
    """A new JSON file for the ratios."""
    model: Source = "sebow_lean_vgg13"
    """For serving and export: a tree that was trained for --data."""
    looks: Several[str] | None = None
    """For fit, claims and teacher: the models to choose from. In fit, the first is also the fine-tuned rival, and the
    last is the probe. Default: those of `sebow fit`, against MobileNetV3 at 128 pixels and DINOv2 at 168."""
    rival_crop: Literal["whole", "centre"] = "centre"
    """For fit: what the rivals see of an image."""
    rival_flip: bool = True
    """For fit: whether the fine-tuned rival trains on mirrored images too."""
    claims: Several[Literal["renamed", "copies", "budget", "random"]] = ("renamed", "copies", "budget", "random")
    """For claims: the trials to run."""
    max_macs: Count | None = None
    """For claims: the budget. Default: 300M."""
    budgets: Several[Count] = (8_000_000, 12_000_000, 18_000_000)
    """For tradeoff: the trees' mean MACs."""
    epochs: Epochs = 6
    """For tradeoff: every model's epochs of training."""
    seeds: Several[Seed] = (0, 1, 2)
    """For fit and tradeoff: each model is trained once with each of them."""
    folder: FilePath | None = None
    """For fit: a new folder in which to keep the first seed's run. For tradeoff: where the runs, the table and the
    plot go, and from where it resumes. Default for tradeoff: runs/tradeoff."""

    def check(self) -> None:
        if not self.budgets or not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError("Give one or more --budgets, and one or more different --seeds.")
