"""The data that a job's settings name."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
from accelerate import Accelerator

from ..config.shared import DataConfig
from ..data.batches import find_unreadable
from ..data.sources import load_data
from ..data.splits import Data
from ..errors import InputError
from ..progress import warn
from .holding_out import HeldOutRows

# Run folders of earlier formats held out single images.
FIRST_WITH_SUBJECTS = 4


def with_validation(data: Data, config: DataConfig, run_format: int | None = None) -> Data:
    """With the validation split that a run of these settings has.

    Args:
        run_format: The format of that run's folder, if it is an earlier one's.
    """
    if run_format is not None and run_format < FIRST_WITH_SUBJECTS:
        single = {name: replace(split, subjects=None) for name, split in data.splits.items()}
        return replace(data, splits=single).for_training(config.seed, config.validation_share)
    data.check_trainable()
    return HeldOutRows.find(data, config).applied(data)


def load_source(config: DataConfig, **options: bool) -> Data:
    """As the settings say. The `options` are further fields of `Reading`."""
    stated = {
        "image_column": config.image_column,
        "label_column": config.label_column,
        "subject_column": config.subject_column,
        "config": config.data_config,
        "top_folders": config.top_folders,
        "labels_from": config.labels_from,
        "encoding": config.encoding,
        "skip_missing": config.skip_unreadable,
    }
    return load_data(config.data, **stated, **options)


def read_data(config: DataConfig, accelerator: Accelerator | None = None, nested: bool = False) -> Data:
    with _first_process_first(accelerator):
        data = load_source(config, nested=nested)
    return _usable(data, config, accelerator)


def read_unlabelled(config: DataConfig, accelerator: Accelerator | None = None) -> Data:
    """Every image, whatever label it has or lacks, as if all were of one class with no name."""
    with _first_process_first(accelerator):
        data = load_source(config, ignore_labels=True)
    splits = {name: split.with_labels(np.zeros(len(split), np.int64)) for name, split in data.splits.items()}
    return _usable(replace(data, splits=splits, class_names=[]), config, accelerator)


def _first_process_first(accelerator: Accelerator | None) -> AbstractContextManager[object]:
    """One process downloads, and the others find it cached."""
    return accelerator.local_main_process_first() if accelerator else nullcontext()


def _usable(data: Data, config: DataConfig, accelerator: Accelerator | None) -> Data:
    for note in data.notes:
        warn(note)
    return _without_unreadable(data, accelerator) if config.skip_unreadable else data


def _without_unreadable(data: Data, accelerator: Accelerator | None) -> Data:
    failures = sorted(find_unreadable(data, progress=True, accelerator=accelerator).failures)
    if not failures:
        return data
    warn(f"Skipped {len(failures):,} unreadable image(s), such as {failures[0][2]}.")
    readable = {name: np.ones(len(split), dtype=bool) for name, split in data.splits.items()}
    for name, row, _ in failures:
        readable[name][row] = False
    kept = {name: data.splits[name].select(mask) for name, mask in readable.items() if mask.any()}
    if not kept:
        raise InputError(f"No image of {data.name} can be read.")
    return replace(data, splits=kept)
