"""What the benchmark can be told. The docstrings are the flags' help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import InputError, check_int
from .settings import MachineSettings, Switch, Unset, read_count

Part = Literal["training", "loop", "inference", "onnx", "deployed", "tradeoff"]


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings(MachineSettings):
    """Measure speed on this machine, as ratios within one run, or what trees gain over chains on your data."""

    only: tuple[Part, ...] = ("training", "loop", "inference", "onnx", "deployed")
    """The parts to run. tradeoff trains trees and chains on --data, and compares their accuracy, cost and speed."""
    width: int = 96
    """The models' width. 96 is SeBoW-A."""
    rounds: int = 7
    """How many times the two sides of each ratio take turns. The median is reported."""
    output: Unset[Path] = None
    """A new JSON file for the figures."""
    data: Unset[str] = None
    """For tradeoff: the images, as for search."""
    budgets: tuple[str, ...] = ("8M", "12M", "18M")
    """For tradeoff: the trees' mean MACs."""
    epochs: int = 6
    """For tradeoff: every model's epochs of training."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """For tradeoff: each tree and chain is trained once with each of them."""
    train_mother: Switch = False
    """For tradeoff: train VGG-13 too, which takes long. Without this, she is only timed."""
    folder: Path = Path("runs/tradeoff")
    """For tradeoff: where the runs, the table and the plot go. Repeat the command to resume."""

    def check(self) -> None:
        super().check()
        check_int("--width", self.width, 3, 2048)
        if ("tradeoff" in self.only) != (self.data is not None):
            raise InputError("--only tradeoff and --data go together.")
        if not self.counted_budgets() or not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError("Give one or more --budgets, and one or more different --seeds.")
        for seed in self.seeds:
            check_int("--seeds", seed, 0, 2**32 - 1)

    def counted_budgets(self) -> list[int]:
        return sorted({read_count("--budgets", text) for text in self.budgets})
