"""The data that a job's settings name."""

from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from ..config.shared import DataConfig
from ..data.appearance import with_scans
from ..data.audit import doubts, overview
from ..data.batches import MEMORY_LIMIT, find_unreadable
from ..data.copies import describe_copies
from ..data.sources import load_data
from ..data.splits import MOST_COMPARED, Data
from ..errors import InputError
from ..progress import say, warn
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
    stated = {field.name: getattr(config, field.name) for field in fields(DataConfig)}
    return load_data(stated.pop("data"), **stated, **options)


def read_data(config: DataConfig, accelerator: Accelerator | None = None, **options: bool) -> Data:
    """`load_source`, with its notes as warnings. One process downloads, and the others find the data cached."""
    with accelerator.local_main_process_first() if accelerator else nullcontext():
        data = load_source(config, **options)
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


def read_labelled(config: DataConfig, accelerator: Accelerator, nested: bool = False) -> Data:
    """The data of a run that learns from labels, after a line on what it holds."""
    data = read_data(config, accelerator, nested=nested)
    data.check_trainable()
    say(overview(data))
    if accelerator.is_main_process:
        for doubt in doubts(data):
            warn(doubt)
    return data


class EarlierSplit(NamedTuple):
    """The format of the run's folder, and where it keeps its held-out rows if it began on these very images."""

    run_format: int
    rows: Path | None


def hold_out(
    config: DataConfig, accelerator: Accelerator, data: Data, earlier: EarlierSplit, keep_pixels: bool = False
) -> tuple[Data, HeldOutRows | None]:
    """The data with a validation split and without copies of training images, and the rows that make it so.

    Args:
        keep_pixels: Whether the images that are decoded for this stay in memory, for training.
    """
    if earlier.run_format < FIRST_WITH_SUBJECTS:
        return with_validation(data, config, earlier.run_format), None
    rows = None
    if accelerator.is_main_process and earlier.rows and earlier.rows.exists():
        rows = HeldOutRows.load(earlier.rows)
    elif accelerator.is_main_process:
        if keep_pixels and len(data.splits["train"]) <= MOST_COMPARED:
            data = with_scans(data, MEMORY_LIMIT)
        rows = HeldOutRows.find(data, config)
    (rows,) = broadcast_object_list([rows])
    for line in describe_copies(rows.left_out()):
        warn(line)
    return rows.applied(data), rows
