"""Settings of the jobs that take a trained model."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from ..config.base import Config, FilePath, Inference, Precision, Probability, Source, Threads, flag
from ..config.shared import DataConfig, HubConfig, MachineConfig, TableFormat
from ..errors import InputError

_BYTES = bytes | bytearray | memoryview
Images = Annotated[int, Field(ge=1, le=65_536)]
# For each setting, the values that ask nothing of an ONNX file.
_FIXED_BY_EXPORT: dict[str, tuple[object, ...]] = {
    "threshold": (None,),
    "keep_known": (0.95,),
    "second_branch": (None,),
    "inference": ("single_path",),
    "precision": ("fp32", "auto"),
    "device": ("auto", "cpu"),
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Config):
    model: Source = field(kw_only=False)
    """A pretrained model's name, a run's folder, its tree/ folder, or a Hub id."""


@dataclass(frozen=True, kw_only=True)
class DialConfig(ModelConfig):
    threshold: Probability | None = None
    """A look tree's dial, from 0 to 1: lower is cheaper. Default: as it was saved."""
    keep_known: Probability = 0.95
    """The share of images like the training ones that is not called unknown."""

    def check_for_onnx(self) -> None:
        """Refuse the settings that an exported graph cannot follow."""
        for name, allowed in _FIXED_BY_EXPORT.items():
            if getattr(self, name, allowed[0]) not in allowed:
                raise InputError(f"An ONNX file runs as it was exported, on the CPU, so it takes no {flag(name)}.")


@dataclass(frozen=True, kw_only=True)
class MeasureConfig(MachineConfig, DataConfig, DialConfig):
    split: Literal["train", "validation", "test"] | None = None
    """Default: test, else validation, else every image."""
    batch_size: Images = 64
    """Images per pass, in each process."""
    precision: Precision = "fp32"
    """A run's final figures are measured in fp32."""


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(MeasureConfig):
    """Measure a trained model's accuracy, cost and traffic."""

    model: Source = field(kw_only=False)
    """A pretrained model's name, a run's folder, its tree/ folder, a Hub id, or an exported .onnx file."""
    second_branch: float | None = None
    """Also measure a tree that follows each second choice with more than this probability, from 0 to 0.5."""
    output: FilePath | None = None
    """A new JSON file for the figures."""


@dataclass(frozen=True, kw_only=True)
class ExplainConfig(MeasureConfig):
    """Write a report on a trained tree, or explain its answer for one image."""

    data: Source | None = None
    """Labelled images, as for search. Default: none, and the report shows what was saved with the tree."""
    image: FilePath | None = None
    """One image to explain, in place of the report."""
    output: FilePath | None = None
    """A new HTML file. Default: report.html, or none with --image."""

    def check(self) -> None:
        if self.image and self.data is not None:
            raise InputError("Give --image for one image's route, or --data for a report, but not both.")


@dataclass(frozen=True, kw_only=True)
class PredictConfig(MachineConfig, TableFormat, DialConfig):
    """Classify image files, or with a saved forest the rows of tables."""

    model: Source = field(kw_only=False)
    """A pretrained model's name, a run's folder, its tree/ folder, a Hub id, or an exported .onnx file."""
    images: Source = field(kw_only=False)
    """Image files, or folders to search for them; for a forest, tables. A function takes one or several, each of which
    may also be a file's bytes, a binary file object, a PIL picture, a uint8 array [H, W, C], a uint8 tensor [C, H, W],
    or a float tensor [C, H, W] that is preprocessed already."""
    top: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Give this many of the most probable classes, with their probabilities. Default: a command gives the first,
    and a function all."""
    skip_unreadable: bool = False
    """Leave out the images that cannot be read, and do not fail for them."""
    output: FilePath | None = None
    """A new .csv or .jsonl file. Default: none, and the command prints."""
    format: Literal["table", "csv", "jsonl"] | None = None
    """Default: as the name of --output says, or a table."""
    inference: Inference = "single_path"
    """multi_path mixes all leaves."""
    second_branch: float | None = None
    """A tree also follows each second choice with more than this probability, from 0 to 0.5. Default: none."""
    batch_size: Images = 64
    """Images per pass."""
    precision: Precision = "fp32"
    """auto takes bf16 where the hardware has it."""

    def check(self) -> None:
        self.chosen_format()

    def each_image(self) -> tuple[Any, ...]:
        """Bytes, files and arrays can be iterated over, and are yet one image."""
        images = self.images
        if isinstance(images, np.ndarray | Tensor):
            images = images if images.ndim in (1, 4) else [images]  # One dimension: an array of paths.
        elif isinstance(images, str | _BYTES) or hasattr(images, "read") or not isinstance(images, Iterable):
            images = [images]
        return tuple(os.fspath(image) if isinstance(image, os.PathLike) else image for image in images)

    def chosen_format(self) -> str:
        if self.format or not self.output:
            return self.format or "table"
        chosen = self.output.suffix.lower().removeprefix(".")
        if chosen not in ("table", "csv", "jsonl"):
            raise InputError(f"Cannot tell a format from the name {self.output}: end it in .csv or .jsonl.")
        return chosen


@dataclass(frozen=True, kw_only=True)
class ExportConfig(DataConfig, DialConfig):
    """Write a graph that runs without this package, at any batch size."""

    path: FilePath = field(default=Path("tree.onnx"), kw_only=False, metadata={"flag": "output"})
    """A new .onnx file, or .pt2 for a torch.export program."""
    inference: Inference = field(default="single_path", kw_only=False)
    """single_path skips the branches that no image takes. multi_path has no control flow."""
    int8: bool = False
    """Quantise each node where that is worth it, as measured on --data."""
    routes: bool = False
    """Add the output route, and group and unknown where the model has them."""
    data: Source | None = None
    """Images, as for fit: for --int8, and to check the file on."""
    threads: Threads | None = None
    """CPU threads, which int8 is also timed with. Default: every core."""

    def check(self) -> None:
        suffix = self.path.suffix.lower()
        if suffix not in (".onnx", ".pt2"):
            raise InputError(f"The name must end in .onnx, or in .pt2 for torch.export, and {self.path} does not.")
        if suffix == ".onnx" and not (find_spec("onnxscript") and find_spec("onnxruntime")):
            raise InputError('ONNX needs the export extra: in a clone, run pip install ".[export]".')
        if suffix == ".pt2" and (self.int8 or self.routes):
            raise InputError("--int8 and --routes are for .onnx files.")
        if self.int8 and self.data is None:
            raise InputError("--int8 needs --data, to calibrate and to measure on.")


@dataclass(frozen=True, kw_only=True)
class PublishConfig(HubConfig, ModelConfig):
    """Put a trained model on the Hugging Face Hub."""

    repo_id: str = field(kw_only=False)
    """Such as user/pets-tree. The repository is made if it does not exist."""
