"""What a run gives back."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..reports.report import summary_html
from ..reports.results import run_summary
from .metrics import RunMetrics


@dataclass(frozen=True, repr=False)
class Result:
    """What `fit`, `search` and `train` return. It prints as its figures, and draws itself in a notebook.

    Args:
        model: The saved model, on the CPU and in eval mode.
        metrics: What `metrics.json` holds.
        folder: The run's folder, or None if no `output` was given.
    """

    model: nn.Module
    metrics: RunMetrics
    folder: Path | None

    def __repr__(self) -> str:
        return run_summary(self.metrics)

    def _repr_html_(self) -> str:
        return summary_html(self.model, self.metrics)
