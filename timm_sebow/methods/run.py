"""`fit`, `search` and `train`: start a run, resume it, or find it finished."""

import platform
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from accelerate import Accelerator
from accelerate.utils import DynamoBackend, broadcast_object_list

from .. import __version__
from ..config.base import command_line
from ..config.fit import FitConfig
from ..config.runs import RunConfig
from ..config.training import SearchConfig, TrainConfig, TrainingConfig
from ..data.audit import doubts, overview
from ..data.copies import describe_copies
from ..data.sources.archives import unpacking
from ..data.splits import Data
from ..data.subjects import describe_subjects
from ..errors import InputError
from ..files import read_json, write_json
from ..hub.loading import load_model
from ..hub.publishing import check_destination, publish
from ..looks.tuning import BATCH_SIZE as TUNING_BATCH_SIZE
from ..progress import say, warn
from ..runs.folder import RunFolder
from ..runs.holding_out import HeldOutRows, decoded_once
from ..runs.inputs import FIRST_WITH_SUBJECTS, read_data, with_validation
from ..runs.job import Job
from ..runs.metrics import RunMetrics
from ..runs.record import RUN_FORMAT_VERSION, RunRecord
from ..runs.result import Result
from ..training.runtime import describe_hardware, runtime
from ..training.step import check_divisible
from .checkpoints import with_checkpoints
from .fit import fit, plan_fit
from .imitate import imitate, imitation_data, plan_imitation
from .search import plan_search, search
from .train import plan_train, train

_LIBRARIES = ("torch", "timm", "accelerate", "datasets")
_METHODS: dict[type, Any] = {
    FitConfig: ("fit", plan_fit, fit),
    SearchConfig: ("search", plan_search, search),
    TrainConfig: ("train", plan_train, train),
}


@unpacking()
def run(config: RunConfig, accelerator: Accelerator | None = None, default_parent: Path | None = None) -> Result:
    """With no `output`, the run's folder is in `default_parent`, or else temporary."""
    if config.push_to_hub is not None:
        check_destination(config.push_to_hub, config.license)
    trackers = config.log_with if isinstance(config, TrainingConfig) else ()
    with runtime(config, accelerator, trackers, config.accumulation_steps) as processes, ExitStack() as stack:
        if isinstance(config, FitConfig) and config.tune is not False:
            check_divisible(TUNING_BATCH_SIZE, processes.gradient_accumulation_steps)
        with processes.local_main_process_first():
            config = with_checkpoints(config)
        data = _training_data(config, processes)
        kept = config.output or (default_parent and default_parent / Path(data.name).name)
        path = kept or Path(broadcast_object_list([stack.enter_context(TemporaryDirectory())])[0])
        folder = RunFolder(path)
        metrics = _finished(config, processes, data, folder)
        model = load_model(folder.tree).eval()
        if config.push_to_hub is not None and processes.is_main_process:
            address = publish(
                folder.tree,
                config.push_to_hub,
                public=config.public,
                license=config.license,
                data_credit=config.data_credit,
            )
            say(f"Published to {address}.")
        processes.wait_for_everyone()
    return Result(model, metrics, kept)


def _training_data(config: RunConfig, accelerator: Accelerator) -> Data:
    if isinstance(config, FitConfig) and config.teacher is not None:
        return imitation_data(config, accelerator)
    data = read_data(config, accelerator, nested=isinstance(config, FitConfig) and config.hierarchy == "folders")
    data.check_trainable()
    say(overview(data))
    if accelerator.is_main_process:
        for doubt in doubts(data):
            warn(doubt)
    return data


def _held_out(
    config: RunConfig, accelerator: Accelerator, data: Data, run_format: int, stored: Path | None
) -> tuple[Data, HeldOutRows | None]:
    """The data as the method gets it. `fit` cross-validates, and finds subjects and copies with its looks' help.

    Args:
        stored: Where an earlier run on these very images keeps the rows that it held out.
    """
    fitting = isinstance(config, FitConfig)
    if fitting and (config.validation_share is None or "validation" in data.splits):
        return data, None
    rows = None
    if run_format < FIRST_WITH_SUBJECTS:
        data = with_validation(data, config, run_format)
    else:
        if accelerator.is_main_process and stored and stored.exists():
            rows = HeldOutRows.load(stored)
        elif accelerator.is_main_process:
            data = data if fitting else decoded_once(data)
            rows = HeldOutRows.find(data, config)
        (rows,) = broadcast_object_list([rows])
        if rows.subjects is not None and not fitting:
            for line in describe_subjects(rows.subjects, data.splits["train"].labels, data.class_names):
                say(line)
        for line in describe_copies(rows.left_out()):
            warn(line)
        data = rows.applied(data)
    if isinstance(config, TrainingConfig) and config.train_share and config.train_share < 1:
        data = data.with_fewer(config.train_share, config.seed)
    return data, rows


def _finished(config: RunConfig, accelerator: Accelerator, data: Data, folder: RunFolder) -> RunMetrics:
    """Do what is left to do, and return what `metrics.json` holds."""
    fitting = isinstance(config, FitConfig)
    name, plan, make = _METHODS[type(config)]
    if isinstance(config, FitConfig) and config.teacher is not None:
        plan = plan_imitation
        make = imitate
    earlier = folder.earlier_run()
    # All that an unfinished fit has are features, which hold whatever the settings.
    afresh = not earlier or (fitting and earlier.job == "fit" and not folder.tree.exists())
    run_format = earlier.format_version if earlier and not afresh else RUN_FORMAT_VERSION
    fingerprint = data.fingerprint()
    is_same_data = earlier and not afresh and earlier.fingerprint == fingerprint
    data, held_out = _held_out(config, accelerator, data, run_format, folder.held_out if is_same_data else None)
    record = RunRecord(
        format_version=RUN_FORMAT_VERSION,
        job=name,
        requested=config.requested(),
        plan=plan(config, data, accelerator.num_processes * accelerator.gradient_accumulation_steps),
        data=config.data if isinstance(config.data, str) else data.name,
        fingerprint=fingerprint if run_format >= FIRST_WITH_SUBJECTS else data.fingerprint(),
    )
    if earlier and not afresh:
        folder.check_same(earlier, record)
        if folder.tree.exists():
            say(f"{folder.path} is finished already, and stays as it is.")
            return read_json(folder.metrics)
        record = earlier  # And not today's defaults, so that a run goes on as it began after an upgrade too.

    hardware = describe_hardware(accelerator)
    say(f"Settings: {command_line(record.settings)}")
    say("Hardware: {name} ({device}), {precision}, {processes} process(es) of {threads} thread(s).".format(**hardware))
    if accelerator.gradient_accumulation_steps > 1:
        say(f"Each step accumulates its gradient over {accelerator.gradient_accumulation_steps} passes.")
    if accelerator.state.dynamo_plugin.backend != DynamoBackend.NO:
        say(f"The model is compiled with {accelerator.state.dynamo_plugin.backend.value.lower()}.")
    header: RunMetrics = {
        "format_version": run_format,
        "job": record.job,
        "requested": record.requested,
        "fingerprint": record.fingerprint,
        "data": {"name": data.name, "credit": config.data_credit or data.credit},
        "settings": {"data": record.data, **record.settings},
        "versions": {"timm-sebow": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "hardware": hardware,
        "images": {name: len(split) for name, split in data.splits.items()},
        "class_names": data.class_names,
    }
    with ExitStack() as stack:

        def claim() -> None:
            if accelerator.is_main_process:
                stack.enter_context(folder.locked())
            if folder.tree.exists() or (not earlier and folder.record.exists()):
                raise InputError(f"Another run has just used {folder.path}: choose another --output.")
            accelerator.wait_for_everyone()
            if accelerator.is_main_process and afresh:
                if held_out and held_out.seen:
                    held_out.seen.save(folder.path)
                if held_out:
                    held_out.save(folder.held_out)
                write_json(folder.record, asdict(record))

        job = Job(config, accelerator, data, folder, record.plan, header, not afresh, claim)
        if held_out:
            job = replace(job, copies=held_out.left_out())
        job.save(make(job))
        accelerator.wait_for_everyone()
    return read_json(folder.metrics)
