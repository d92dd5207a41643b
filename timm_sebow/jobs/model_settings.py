"""What the commands that take a trained model can be told. The docstrings are the flags' help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from ..errors import InputError
from .settings import DataSettings, HubSettings, MachineSettings, Unset
from .table_settings import TableFormat


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: tyro.conf.Positional[str]
    """A pretrained model's name, a run's folder, its tree/ folder, or a Hub id."""

    def check(self) -> None:
        """Whether the model exists is known only when it is loaded."""


@dataclass(frozen=True, kw_only=True)
class MeasureSettings(MachineSettings, DataSettings, ModelSettings):
    split: Unset[Literal["train", "validation", "test"]] = None
    """Default: test, else validation, else every image."""
    batch_size: int = 64
    """Images per pass, in each process."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "fp32"
    """A run's final figures are measured in fp32."""


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(MeasureSettings):
    """Measure a trained model's accuracy, cost and traffic."""

    second_branch: Unset[float] = None
    """Also measure a tree that follows each second choice with more than this probability, from 0 to 0.5."""
    output: Unset[Path] = None
    """A new JSON file for the figures."""


@dataclass(frozen=True, kw_only=True)
class ExplainSettings(MeasureSettings):
    """Write a report on a trained tree, or print the route of one image."""

    data: Unset[str] = None
    """Labelled images, as for search. Default: none, and the report shows what was saved with the tree."""
    image: Unset[Path] = None
    """One image to explain, in place of the report."""
    output: Unset[Path] = None
    """A new HTML file. Default: report.html, or none with --image."""

    def check(self) -> None:
        super().check()
        if self.image and self.data is not None:
            raise InputError("Give --image for one image's route, or --data for a report, but not both.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(MachineSettings, TableFormat, ModelSettings):
    """Classify image files, or with a saved forest the rows of tables."""

    files: tyro.conf.Positional[tuple[Path, ...]]
    """Images, or folders to search for them; for a forest, tables."""
    output: Unset[Path] = None
    """A new .csv or .jsonl file. Default: print."""
    format: Unset[Literal["table", "csv", "jsonl"]] = None
    """Default: as the name of --output says, or a table."""
    inference: Literal["single_path", "multi_path"] = "single_path"
    """multi_path mixes all leaves."""
    second_branch: Unset[float] = None
    """A tree also follows each second choice with more than this probability, from 0 to 0.5. Default: none."""
    batch_size: int = 64
    """Images per pass."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "fp32"
    """auto takes bf16 where the hardware has it."""

    def check(self) -> None:
        super().check()
        self.chosen_format()
        if not self.files:
            raise InputError("Name the files or folders to classify, after the model.")

    def chosen_format(self) -> str:
        chosen = self.format or (self.output.suffix.lower()[1:] if self.output else "table")
        if chosen not in ("table", "csv", "jsonl"):
            raise InputError(f"Cannot tell a format from the name {self.output}: end it in .csv or .jsonl.")
        return chosen


@dataclass(frozen=True, kw_only=True)
class ExportSettings(ModelSettings):
    """Write a graph that runs without this package, at any batch size."""

    output: Path = Path("tree.onnx")
    """A new .onnx file, or .pt2 for a torch.export program."""
    inference: Literal["single_path", "multi_path"] = "single_path"
    """single_path skips the branches that no image takes."""


@dataclass(frozen=True, kw_only=True)
class PublishSettings(HubSettings, ModelSettings):
    """Put a trained model on the Hugging Face Hub."""

    repo_id: tyro.conf.Positional[str]
    """Such as user/pets-tree."""
