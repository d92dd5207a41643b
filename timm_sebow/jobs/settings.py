"""What each command can be told. The docstrings are the flags' help; None lets the run choose."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import tyro

from ..errors import InputError, check_int

# Flags that cannot change what is learned, or whose effect is checked through the images themselves.
_UNCOMPARED = {"output", "threads", "workers", "log_with", "checkpoint_seconds", "data", "image_column", "label_column"}
_RANGES = {
    "seed": (0, 2**32 - 1),
    "threads": (1, 4096),
    "workers": (0, 256),
    "epochs": (1, 100_000),
    "search_epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "img_size": (8, 1024),
    "rounds": (1, 1000),
}

T = TypeVar("T")
# A flag that may be left out. Its help says what happens then, which "default: None" would not.
Unset = Annotated[T | None, tyro.conf.arg(help_behavior_hint="")]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def show(value: Any) -> str:
    """A setting as it is typed."""
    if isinstance(value, list) and value and not isinstance(value[0], list):
        return " ".join(map(str, value))
    if isinstance(value, list):
        return f"'{json.dumps(value, separators=(',', ':'))}'"
    return "unset" if value is None else str(value)


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto takes bf16 where the hardware has it."""
    threads: Unset[int] = None
    """CPU threads per process. Default: every core."""

    def check(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name, None)) is not None:
                check_int(flag(name), value, low, high)


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    data: Unset[str] = None
    """A folder of class folders, a Parquet folder, a Hub id, or digits, cifar10, cifar100, tiny-imagenet or imagenet.
    Default: digits."""
    image_column: Unset[str] = None
    """The column of images, in Parquet or Hub data with several candidates."""
    label_column: Unset[str] = None
    """The column of labels, in Parquet or Hub data with several candidates."""
    seed: int = 0
    """Fixes the validation split, the initial weights and the augmentation."""
    workers: Unset[int] = None
    """Processes that decode data too large for memory. Default: one per core, at most 8."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(MachineSettings, DataSettings):
    """A flag that is added later needs the default None, so that reruns of older runs agree with their records."""

    output: Unset[Path] = None
    """The run's folder. Default: runs/<the data's name>."""
    mother: Unset[str] = None
    """A timm VGG or ResNet. Default: vgg13."""
    width: Unset[tuple[int, ...]] = None
    """Filters per learner: one number, or one per section. 96, 144 and 256 are the paper's A, B and C."""
    recipe: Literal["fast", "paper"] = "fast"
    """paper is the paper's settings, 100 epochs a phase."""
    epochs: Unset[int] = None
    """Epochs of training the tree. Like the width and the next three, its default suits the data."""
    batch_size: Unset[int] = None
    """Images per step, over all processes."""
    lr: Unset[float] = None
    """The initial learning rate. If given, it holds for the search too, as does --batch-size."""
    img_size: Unset[int] = None
    """The side of the model's input, in pixels."""
    flip: Unset[Literal["yes", "no"]] = None
    """Whether to train on mirrored images too. Say no for text and digits. Default: yes, except on digits."""
    log_with: Annotated[tuple[str, ...], tyro.conf.arg(help_behavior_hint="")] = ()
    """Accelerate's trackers, such as tensorboard or wandb."""
    checkpoint_seconds: float = 60.0
    """Time between checkpoints within an epoch."""

    def check(self) -> None:
        super().check()
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"--lr must be a positive number, not {self.lr}.")

    def requested(self) -> dict[str, Any]:
        """The flags that a rerun must repeat, as JSON holds them."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _UNCOMPARED}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class SearchSettings(RunSettings):
    """Train a supernet, select a tree from it, and train that tree from scratch."""

    search_width: Unset[tuple[int, ...]] = None
    """The supernet's width. Default: a third of --width under fast, all of it under paper."""
    search_epochs: Unset[int] = None
    """Epochs of training the supernet."""
    sections: Unset[int] = None
    """How many sections the mother is cut into. Default: 4 for images up to 64 pixels, else 5."""
    learners: Unset[tuple[int, ...]] = None
    """The supernet's learners per section. Default: 1 2 4 8 8."""
    receiver: Unset[Literal["softmax", "gumbel_soft", "gumbel_hard"]] = None
    """How learners mix their inputs. Default: softmax under fast, gumbel_hard under paper."""
    max_params: Unset[str] = None
    """Drop the least reached leaves until the tree has no more parameters than this, such as 1400000 or 1.4M."""

    def param_budget(self) -> int | None:
        if self.max_params is None:
            return None
        try:
            return round(float(self.max_params.lower().replace("k", "e3").replace("m", "e6")))
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"--max-params must be a count such as 1400000 or 1.4M, not {self.max_params!r}."
            ) from error


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    """Train a given tree or any timm model, or fine-tune a trained tree. There is no search."""

    topology: Unset[str] = None
    """Each node's parent, section by section, such as '[[0],[0],[0,0,0]]'. Default: two leaves."""
    exits: Unset[str] = None
    """Inner nodes that have a solver too, such as '[[2,0]]'."""
    model: Unset[str] = None
    """A timm model to train from scratch instead, such as a mother as a baseline."""
    init: Unset[str] = None
    """A trained tree to fine-tune: a folder or a Hub id."""

    def check(self) -> None:
        super().check()
        for whole in ("model", "init"):
            for other in ("init", "topology", "exits", "mother", "width"):
                if other != whole and getattr(self, whole) is not None and getattr(self, other) is not None:
                    raise InputError(f"{flag(whole)} fixes the architecture, so it cannot go with {flag(other)}.")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(MachineSettings, DataSettings):
    """Measure a trained model's accuracy, cost and traffic."""

    model: tyro.conf.Positional[str]
    """A run's folder, its tree/ folder, or a Hub id."""
    split: Unset[Literal["train", "validation", "test"]] = None
    """Default: test, else validation, else every image."""
    batch_size: int = 64
    """Images per pass, in each process."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "fp32"
    """A run's final figures are measured in fp32."""
    output: Unset[Path] = None
    """A new JSON file for the figures."""


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings(MachineSettings):
    """Measure speed on this machine, as ratios within one run."""

    only: tuple[Literal["training", "loop", "inference"], ...] = ("training", "loop", "inference")
    """The parts to run."""
    width: int = 96
    """The models' width. 96 is SeBoW-A."""
    rounds: int = 7
    """How many times the two sides of each ratio take turns. The median is reported."""
    output: Unset[Path] = None
    """A new JSON file for the figures."""

    def check(self) -> None:
        super().check()
        check_int("--width", self.width, 3, 2048)
