"""The data that a job's settings name."""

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


def read_data(config: DataConfig, accelerator: Accelerator, nested: bool = False) -> Data:
    with accelerator.local_main_process_first():  # One process downloads, and the others find it cached.
        data = load_data(
            config.data,
            config.image_column,
            config.label_column,
            config.data_config,
            config.top_folders,
            nested,
            subject_column=config.subject_column,
            labels_from=config.labels_from,
            encoding=config.encoding,
            skip_missing=config.skip_unreadable,
        )
    for note in data.notes:
        warn(note)
    if not config.skip_unreadable or not (failures := sorted(find_unreadable(data, progress=True).failures)):
        return data
    warn(f"Skipped {len(failures):,} unreadable image(s), such as {failures[0][2]}.")
    kept = {
        name: split.select(~np.isin(np.arange(len(split)), [row for each, row, _ in failures if each == name]))
        for name, split in data.splits.items()
    }
    if not (kept := {name: split for name, split in kept.items() if len(split)}):
        raise InputError(f"No image of {data.name} can be read.")
    return replace(data, splits=kept)
