"""What a run gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from .reports.report import summary_html
from .reports.summary import summary_of


@dataclass(frozen=True, repr=False)
class Result:
    """What `fit`, `search` and `train` return. It prints as its figures, and draws itself in a notebook.

    Args:
        model: The saved model, on the CPU and in eval mode.
        metrics: What `metrics.json` holds.
        folder: The run's folder, or None if no `output` was given.
    """

    model: nn.Module
    metrics: dict[str, Any]
    folder: Path | None

    def __repr__(self) -> str:
        return str(summary_of(self.metrics))

    def _repr_html_(self) -> str:
        return summary_html(self.model, self.metrics)
