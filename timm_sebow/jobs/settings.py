"""What training can be told. The docstrings are the flags' help; None lets the run choose."""

import ast
import json
import math
import shlex
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import tyro

from ..errors import InputError, check_int

# Flags that cannot change what is learned, or whose effect is checked through the images themselves.
_UNCOMPARED = {"output", "threads", "workers", "log_with", "checkpoint_seconds", "data", "image_column", "label_column"}
_UNCOMPARED |= {"push_to_hub", "public", "license", "data_credit"}
_RANGES = {
    "seed": (0, 2**32 - 1),
    "threads": (1, 4096),
    "workers": (0, 256),
    "epochs": (1, 100_000),
    "search_epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "img_size": (8, 1024),
    "cutout": (0, 1024),
    "rounds": (1, 1000),
}

T = TypeVar("T")
# A flag that may be left out. Its help says what happens then, which "default: None" would not.
Unset = Annotated[T | None, tyro.conf.arg(help_behavior_hint="")]
Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff, tyro.conf.arg(help_behavior_hint="")]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_count(name: str, text: str) -> int:
    try:
        return round(float(text.lower().replace("k", "e3").replace("m", "e6").replace("g", "e9")))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a count such as 1400000 or 1.4M, not {text!r}.") from error


def show(value: Any) -> str:
    """A setting as it is typed."""
    if isinstance(value, list) and value and not isinstance(value[0], list):
        return " ".join(map(str, value))
    if isinstance(value, list):
        value = json.dumps(value, separators=(",", ":"))
    return "unset" if value is None else shlex.quote(str(value))


def command_line(settings: dict[str, Any]) -> str:
    """The flags that are set, as they are typed."""
    given = {name: value for name, value in settings.items() if value not in (None, [])}
    return " ".join(flag(name) if value is True else f"{flag(name)} {show(value)}" for name, value in given.items())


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
        if (share := getattr(self, "validation_share", None)) is not None and not 0 < share < 1:
            raise InputError(f"--validation-share must be between 0 and 1, not {share}.")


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
    validation_share: Unset[float] = None
    """The share of the training images that is held out, where the data has no validation split. Default: 0.1."""
    workers: Unset[int] = None
    """Processes that decode data too large for memory. Default: one per core, at most 8."""


@dataclass(frozen=True, kw_only=True)
class HubSettings:
    public: Switch = False
    """Make the Hub repository public. Default: private."""
    license: Unset[str] = None
    """The Hub's id of the published weights' licence, such as mit. Default: none is stated."""
    data_credit: Unset[str] = None
    """Who made the data, for the model's card."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(HubSettings, MachineSettings, DataSettings):
    """A flag that is added later needs the default None or False, so that older runs agree with their records."""

    output: Unset[Path] = None
    """The run's folder. Default: runs/<the data's name>."""
    mother: Unset[str] = None
    """Any timm model, such as resnet18.a1_in1k or convnext_atto. Default: vgg13, or resnet18 with --inherit."""
    inherit: Switch = False
    """Start from the mother's pretrained weights, and fine-tune. It is the way for a few thousand photos."""
    distill: Switch = False
    """With --inherit, first fine-tune the mother, and let her teach the tree."""
    learner: Unset[Literal["plain", "copied"]] = None
    """The paper's learners, or narrowed copies of her stages. Default: plain for a VGG or ResNet, unless inheriting."""
    width: Unset[tuple[int, ...]] = None
    """Filters per learner: one number, or one per section. 96, 144 and 256 are the paper's A, B and C.
    Default for copied learners: as many as make a path cost half of the mother."""
    max_macs: Unset[str] = None
    """The most that an image may cost on average, such as 40M. The width is chosen to spend it, unless it is given."""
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
    train_share: Unset[float] = None
    """Train on only this share of the training images, for a quicker run. Default: all."""
    cutout: Unset[int] = None
    """Paint a square of this side, in pixels, grey in each training image. It helps long runs. Default: none."""
    mixup: Unset[float] = None
    """Blend pairs of training images and their labels, with this α, such as 0.2. Default: none."""
    teacher: Unset[str] = None
    """A trained model of the same classes, whose answers are learned beside the labels: a name, folder or Hub id."""
    log_with: Annotated[tuple[str, ...], tyro.conf.arg(help_behavior_hint="")] = ()
    """Accelerate's trackers, such as tensorboard or wandb."""
    checkpoint_seconds: float = 60.0
    """Time between checkpoints within an epoch."""
    push_to_hub: Annotated[Unset[str], tyro.conf.arg(metavar="REPO_ID")] = None
    """Publish the result to this Hub repository, such as user/pets-tree."""

    def check(self) -> None:
        super().check()
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"--lr must be a positive number, not {self.lr}.")
        if self.train_share is not None and not 0 < self.train_share <= 1:
            raise InputError(f"--train-share must be above 0 and at most 1, not {self.train_share}.")
        if self.distill and not self.inherit:
            raise InputError("--distill needs --inherit.")
        if self.inherit and (self.learner == "plain" or self.recipe == "paper"):
            raise InputError("--inherit needs copied learners and the fast recipe: the paper's start from scratch.")

    def budget(self, name: Literal["max_params", "max_macs"]) -> int | None:
        return None if (text := getattr(self, name)) is None else read_count(flag(name), text)

    def requested(self) -> dict[str, Any]:
        """The flags that a rerun must repeat, as JSON holds them."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _UNCOMPARED}
        values |= {name: None for name, value in values.items() if value is False}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class SearchSettings(RunSettings):
    """Train a supernet, select a tree from it, and train that tree."""

    search_width: Unset[tuple[int, ...]] = None
    """The supernet's width. Default: a third of --width for plain learners under fast, else all of it."""
    search_epochs: Unset[int] = None
    """Epochs of training the supernet."""
    sections: Unset[int] = None
    """How many sections the mother is cut into. Default: 4, or 5 for plain learners on images over 64 pixels."""
    learners: Unset[tuple[int, ...]] = None
    """The supernet's learners per section. Default: 1 2 4 8 8, or 1 1 2 4 8 if they are copied or have a budget."""
    receiver: Unset[Literal["softmax", "gumbel_soft", "gumbel_hard"]] = None
    """How learners mix their inputs. Default: softmax under fast, gumbel_hard under paper."""
    max_params: Unset[str] = None
    """Drop the least reached leaves until the tree has no more parameters than this, such as 1400000 or 1.4M."""
    baseline: Switch = False
    """Also train a chain of the tree's cost, to see whether the branches were worth it."""

    def check(self) -> None:
        super().check()
        if self.inherit and self.search_width:
            raise InputError("With --inherit the tree keeps the supernet's weights, so there is no --search-width.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    """Train a given tree or any timm model, or fine-tune a trained tree. There is no search."""

    topology: Unset[str] = None
    """Each node's parent, section by section, such as '[[0],[0],[0,0,0]]'. Default: two leaves."""
    exits: Unset[str] = None
    """Inner nodes that have a solver too, such as '[[2,0]]'."""
    model: Unset[str] = None
    """A timm model to train from scratch instead, such as a mother as a baseline."""
    model_kwargs: Unset[tuple[str, ...]] = None
    """Arguments for --model, such as backbone=resnet18 depth=6."""
    init: Unset[str] = None
    """A trained tree or deep forest to fine-tune: a name, a folder or a Hub id. --width widens a tree first."""

    def check(self) -> None:
        super().check()
        shape = ("topology", "exits", "mother", "learner", "inherit", "max_macs")
        for whole, others in {"model": ("init", "width", *shape), "init": shape}.items():
            for other in others:
                if getattr(self, whole) is not None and getattr(self, other) not in (None, False):
                    raise InputError(f"{flag(whole)} fixes the architecture, so it cannot go with {flag(other)}.")
        if self.model_kwargs and self.model is None:
            raise InputError("--model-kwargs needs --model.")

    def model_arguments(self) -> dict[str, Any]:
        """Values are read as Python literals where they are such, as timm's own scripts read them."""
        arguments = {}
        for pair in self.model_kwargs or ():
            name, equals, text = pair.partition("=")
            if not equals or not name.isidentifier():
                raise InputError(f"--model-kwargs takes name=value pairs, not {pair!r}.")
            try:
                arguments[name] = ast.literal_eval(text)
            except (ValueError, SyntaxError):
                arguments[name] = text
        return arguments
