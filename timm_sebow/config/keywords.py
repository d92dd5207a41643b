"""The configs' fields as the keywords of the public functions, for editors and type checkers.

Defaults and meanings stand in the configs alone. The types here are those that a caller may give, such as a list or
one number where a config holds a tuple. A test keeps the two in step.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from torch import nn

from ..topology import Topology
from .base import Precision

PathLike = str | os.PathLike[str]
Model = nn.Module | PathLike
Device = Literal["auto", "cpu", "cuda", "mps"]


class DataKeywords(TypedDict, total=False):
    data_config: str | None
    image_column: str | None
    label_column: str | None
    subject_column: str | None
    labels_from: Literal["folders", "names"] | None
    encoding: str
    top_folders: Literal["classes", "batches"] | None
    skip_unreadable: bool
    seed: int
    validation_share: float | None
    workers: int | None


class RunKeywords(DataKeywords, total=False):
    accumulation_steps: int | None
    output: PathLike | None
    crop: Literal["whole", "centre"] | None
    recall: dict[str, float] | None
    precision: Precision
    threads: int | None
    device: Device
    push_to_hub: str | None
    public: bool
    license: str | None
    data_credit: str | None


class FitKeywords(RunKeywords, total=False):
    looks: Model | Sequence[Model] | None
    teacher: Model | None
    agreement: float | None
    tune: bool | Literal["auto"]
    flip: bool | None
    max_macs: float | None
    max_megabytes: float | None
    hierarchy: PathLike | Mapping[str, object] | None
    threshold: float | None
    reuse: PathLike | None
    batch_size: int


class TrainingKeywords(RunKeywords, total=False):
    mother: Model | None
    inherit: bool
    distill: bool
    learner: Literal["plain", "copied"] | None
    width: int | Sequence[int] | None
    max_macs: float | None
    recipe: Literal["fast", "paper"]
    epochs: int | None
    batch_size: int | None
    lr: float | None
    img_size: int | None
    flip: bool | None
    train_share: float | None
    balance: bool | None
    cutout: int | None
    mixup: float | None
    teacher: Model | None
    log_with: str | Sequence[str]
    checkpoint_seconds: float


class SearchKeywords(TrainingKeywords, total=False):
    search_width: int | Sequence[int] | None
    search_epochs: int | None
    sections: int | None
    learners: Sequence[int] | None
    receiver: Literal["softmax", "gumbel_soft", "gumbel_hard"] | None
    max_params: float | None
    baseline: bool


class TrainKeywords(TrainingKeywords, total=False):
    topology: Topology | Sequence[Sequence[int]] | None
    exits: Sequence[Sequence[int]] | None
    model: str | None
    model_kwargs: dict[str, object] | None
    init: Model | None
