"""What every kind of run works with, and how each ends."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from accelerate import Accelerator

from ..core.targets import target_notes
from ..data.pictures import range_notes
from ..data.splits import Data
from ..files import atomic, write_json
from ..input_config import InputConfig
from ..progress import warn
from ..training.evaluation import Measured
from .findings import Findings
from .folder import RunFolder
from .photo_index import PhotoIndex
from .record import Plan
from .remembering import finish_memory
from .reports.report import REPORT_MARK, write_report
from .reports.rows import write_rows
from .reports.summary import summary_of
from .saved.card import write_card
from .saved.rebuilding import why_not_rebuilt
from .saved.saving import save_model
from .settings import RunConfig

_SUSPECTS = "file,label,suggested,"
Settings = TypeVar("Settings", bound=RunConfig, covariant=True)
Planned = TypeVar("Planned", bound=Plan, covariant=True)


class Made(NamedTuple):
    """What a method returns. Its figures are in the job's `metrics`."""

    model: Any
    data_config: InputConfig
    measured: Measured | None
    findings: Findings | None
    photos: PhotoIndex | None


@dataclass(frozen=True)
class Job(Generic[Settings, Planned]):
    """
    Args:
        metrics: What `metrics.json` is to hold, so far.
        claim: Takes the folder. It is called once the input is known to be usable, so that bad input leaves nothing.
        copies: How many copies of training images were taken out of each held-out split.
    """

    config: Settings
    accelerator: Accelerator
    data: Data
    folder: RunFolder
    plan: Planned
    metrics: dict[str, Any]
    resuming: bool
    claim: Callable[[], None]
    copies: dict[str, int] = field(default_factory=dict)

    def save(self, made: Made) -> None:
        """Write the results, and last of all the model."""
        if not self.accelerator.is_main_process:
            return
        model, data_config, measured, findings, photos = made
        folder = self.folder
        names = self.metrics["class_names"]
        metrics = self.metrics
        finish_memory(model, self.data.splits["train"], data_config)
        left_out = self.copies.get(metrics["final"]["split"])
        if left_out:
            metrics["final"]["copies_left_out"] = left_out
        final = metrics["final"]
        if final["split"] == "validation" and "shared_subjects" not in final and _shares_subjects(self.data):
            final["no_estimate"] = True
        for caution in summary_of(metrics).cautions():
            warn(caution)
        report = folder.free_name("report.html", REPORT_MARK)
        metrics["report"] = report.name
        notes = range_notes(data_config.get("pixel_range"))
        if notes:
            model.pretrained_cfg["notes"] = notes + target_notes(model)
        write_json(folder.metrics, metrics)
        write_report(report, model, data_config["input_size"], names, metrics, measured, findings)
        if findings:
            path = folder.free_name("suspects.csv", _SUSPECTS)
            with atomic(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
                write_rows(findings.suspect_rows(), "csv", file)
        if photos:
            photos.save(folder.path)
        reason = why_not_rebuilt(model)
        if reason:
            model.pretrained_cfg |= data_config | {"label_names": names}  # So that `predict` takes it.
            warn(f"The model is not saved, as {reason}. Only the result's `model` holds it, so save that yourself.")
        else:
            save_model(model, folder.tree, names, data_config, write_card(model, names, metrics))


def _shares_subjects(data: Data) -> bool:
    """Whether the run had too few subjects to hold any out, and so took single images for validation."""
    trained, held = (data.splits[name].subjects for name in ("train", "validation"))
    return trained is not None and held is not None and bool(np.isin(held, trained).any())
