"""Labelled data, matched to a trained model: to its classes, and to the images that it was trained on."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from ..config.shared import DataConfig
from ..core.imagenet import readable
from ..core.labels import stated_names
from ..core.routed import hierarchy_of
from ..data.appearance import scan_of
from ..data.copies import Seen
from ..data.pictures import data_config
from ..data.splits import Data, Split, fold
from ..errors import InputError
from ..files import read_json
from .folder import RunFolder
from .holding_out import HeldOutRows
from .inputs import with_validation
from .migration import fingerprint_in
from .saved.loading import run_folder_of


def is_nested(model: nn.Module, config: DataConfig) -> bool:
    """Whether the data's top folders are the model's groups, and not its classes."""
    hierarchy = hierarchy_of(model)
    if hierarchy is None or not isinstance(config.data, str):
        return False
    groups = {fold(name) for name in hierarchy.names if name} - set(map(fold, stated_names(model) or ()))
    root = Path(config.data).expanduser()
    if not groups or not root.is_dir():
        return False
    folders = {fold(path.name) for pattern in ("*", "*/*") for path in root.glob(pattern) if path.is_dir()}
    return bool(folders & groups)


def renumbered(split: Split, names: list[str], model: nn.Module) -> Split:
    """Classes are matched by name, so the data may hold only some of the model's."""
    known = stated_names(model)
    if known is None:
        if len(names) != model.num_classes:
            raise InputError(f"The model has {model.num_classes} unnamed classes, and the data has {len(names)}.")
        return split
    if known == names:
        return split
    mapping = class_numbers(names, known)
    unknown = [names[label] for label in np.unique(split.labels) if mapping[label] < 0]
    if unknown:
        raise InputError(f"The data has classes that the model does not know: {reprlib.repr(unknown)}.")
    return replace(split, labels=mapping[split.labels])


def class_numbers(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's place among the known ones, or -1. ImageNet's classes also match by their WordNet ids and words."""
    places = _places(names, known)
    return np.where(places >= 0, places, _places(readable(names), readable(known)))


def _places(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    number = {fold(name): index for index, name in enumerate(known)} | {name: index for index, name in enumerate(known)}
    return np.array([number.get(name, number.get(fold(name), -1)) for name in names])


def training_copies(model: nn.Module, split: Split) -> np.ndarray | None:
    """A mask of the images that have a training image's bytes or pixels. Only the model's run folder can tell.

    Args:
        split: With the model's class numbers.
    """
    folder = run_folder_of(model)
    seen = Seen.load(folder) if folder else None
    if seen is None:
        return None
    return seen.copies_in(replace(split, scan=scan_of(split, data_config(model)["pixel_range"])))


def as_the_run_split_it(model: nn.Module, data: Data, config: DataConfig) -> Data:
    """With the validation split of the model's run, if that had these images, and else with one found anew."""
    path = run_folder_of(model)
    if path is None:
        return with_validation(data, config)
    folder = RunFolder(path)
    metrics = read_json(folder.metrics)
    run_format = metrics.get("format_version", 1)
    if folder.held_out.exists() and metrics["fingerprint"] == fingerprint_in(run_format, data):
        return HeldOutRows.load(folder.held_out).applied(data)
    return with_validation(data, config, run_format)
