"""What the stages of a training run hand on to one another."""

from dataclasses import dataclass
from typing import Any

import torch

from ..data.findings import Findings
from ..data.photo_index import PhotoIndex
from ..models.spec import TreeSpec
from ..reports.report import Surveyed
from ..training.loop import Trainer, derive_seed
from .job import Job
from .plan import Plan


@dataclass
class Run:
    """`mother` is set if it was fine-tuned, and `spec` if the model is a new tree."""

    job: Job
    plan: Plan
    trainer: Trainer
    mother: Any = None
    spec: TreeSpec | None = None
    model: Any = None
    surveyed: Surveyed | None = None
    findings: Findings | None = None
    index: PhotoIndex | None = None

    @property
    def split(self) -> str:
        """That of the final figures."""
        return "test" if "test" in self.trainer.sets else "validation"

    def seed(self, purpose: str) -> None:
        torch.manual_seed(derive_seed(self.trainer.seed, purpose))
