"""What the benchmark can be told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from ..errors import InputError
from .base import Count, Epochs, Seed, Source, Within
from .shared import MachineConfig

Part = Literal["training", "winograd", "loop", "inference", "onnx", "deployed", "serving", "tradeoff", "fit", "export"]


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(MachineConfig):
    """Measure speed on this machine, as ratios within one run, or what trees gain on your data."""

    only: tuple[Part, ...] = ("training", "loop", "inference", "onnx", "deployed", "serving")
    """The parts to run. Three need --data: tradeoff trains trees and chains, fit compares a look tree with plain
    probes, and export times --model in onnxruntime."""
    width: Annotated[int, Within(3, 2048)] = 96
    """The models' width. 96 is SeBoW-A."""
    rounds: Annotated[int, Within(1, 1000)] = 7
    """How many times the two sides of each ratio take turns. The median is reported."""
    output: Path | None = None
    """A new JSON file for the figures."""
    data: Source | None = None
    """The images, as for fit. For serving, they take the place of made-up ones."""
    looks: tuple[str, ...] | None = None
    """For fit: the candidates. Default: those of the command. For serving: those of its untrained look tree."""
    model: Source = "sebow_lean_vgg13"
    """For export and serving: a trained tree, for --data."""
    budgets: tuple[Count, ...] = (8_000_000, 12_000_000, 18_000_000)
    """For tradeoff: the trees' mean MACs."""
    epochs: Epochs = 6
    """For tradeoff: every model's epochs of training."""
    seeds: tuple[Seed, ...] = (0, 1, 2)
    """For tradeoff: each tree and chain is trained once with each of them."""
    train_mother: bool = False
    """For tradeoff: train VGG-13 too, which takes long. Without this, it is only timed."""
    folder: Path | None = None
    """For tradeoff: where the runs, the table and the plot go, to resume from. Default: runs/tradeoff. For fit: a new
    folder to keep its run in."""

    def check(self) -> None:
        needs_data = bool({"tradeoff", "fit", "export"} & set(self.only))
        if needs_data and self.data is None:
            raise InputError("--only tradeoff, fit and export need --data.")
        if self.data is not None and not needs_data and "serving" not in self.only:
            raise InputError("--data is for --only serving, tradeoff, fit or export.")
        if not self.budgets or not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError("Give one or more --budgets, and one or more different --seeds.")

    @property
    def tradeoff_folder(self) -> Path:
        return self.folder or Path("runs/tradeoff")
