"""How a search or a training run begins: its mother, its validation split, and the plan of a run that resumes."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from torch import nn

from ..data.splits import Data
from ..data.subjects import describe_subjects
from ..errors import InputError
from ..files import read_json, write_json
from ..progress import say
from ..runs.holding_out import HeldOutRows
from ..runs.inputs import EarlierSplit, hold_out
from ..runs.job import Job
from ..runs.migration import StoredPlan, is_of_retired_method
from ..runs.saved.checkpoints import is_checkpoint, load_checkpoint
from .plan import TrainingPlan
from .settings import TrainingConfig

Settings = TypeVar("Settings", bound=TrainingConfig)
Planned = TypeVar("Planned", bound=TrainingPlan)


def with_own_mother(config: Settings) -> Settings:
    """The settings, with a `Checkpoint` for a mother that is the user's own."""
    if not config.inherit or config.mother is None or not is_checkpoint(config.mother):
        return config
    mother = load_checkpoint(config.mother)
    if mother.arguments:
        changed = ", ".join(name for name, _ in mother.arguments)
        raise InputError(f"A tree copies {mother.mother} as timm registers it, and {mother.source} sets {changed}.")
    return replace(config, mother=mother)


def hold_out_validation(
    config: TrainingConfig, accelerator: Accelerator, data: Data, earlier: EarlierSplit
) -> tuple[Data, HeldOutRows | None]:
    labels = data.splits["train"].labels
    data, rows = hold_out(config, accelerator, data, earlier, keep_pixels=True)
    if rows and rows.subjects is not None:
        for line in describe_subjects(rows.subjects, labels, data.class_names):
            say(line)
    if config.train_share and config.train_share < 1:
        data = data.with_fewer(config.train_share, config.seed)
    return data, rows


def resume(job: Job[Settings, Planned], stored: StoredPlan) -> Job[Settings, Planned]:
    return _restarted(job) if is_of_retired_method(stored) else replace(job, plan=job.plan.from_json(stored))


def _restarted(job: Job[Settings, Planned]) -> Job[Settings, Planned]:
    """An unfinished run of a method that is retired, as a job of today's method. Every file that it wrote stays."""
    folder = job.folder.restarted()
    stored = folder.checkpoints / "plan.json"
    plan = job.plan.from_json(read_json(stored)) if stored.exists() else job.plan
    job.metrics["settings"] |= plan.to_json()["settings"]
    say(
        "This run began by narrowing its mother step by step, which --inherit no longer does. It goes on by the new "
        f"method, at the mother's own width and with checkpoints in {folder.checkpoints}. Its earlier files are kept."
    )

    def claim() -> None:
        job.claim()
        if job.accelerator.is_main_process and not stored.exists():
            for saved in (folder.supernet, folder.baseline):
                if saved.exists():
                    saved.rename(saved.with_name(f"earlier-{saved.name}"))
            write_json(stored, plan.to_json())
        job.accelerator.wait_for_everyone()

    return replace(job, folder=folder, plan=plan, claim=claim)


def own_module(module: Any, classes: int) -> Any:
    """A copy of a user's module to train, on the CPU, with what timm's models say of their input and their classes."""
    model: Any = deepcopy(module).to("cpu", torch.float32).eval()
    if hasattr(model, "reset_classifier") and getattr(model, "num_classes", classes) != classes:
        model.reset_classifier(classes)
    model.num_classes = classes
    if not hasattr(model, "pretrained_cfg"):
        channels = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 3)
        model.pretrained_cfg = {"input_size": (channels, 224, 224)}
    return model
