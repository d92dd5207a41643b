"""`fit`, `search` and `train`: start a run, resume it, or find it finished."""

import platform
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

from accelerate import Accelerator
from accelerate.utils import DynamoBackend, broadcast_object_list
from torch import nn

from .. import __version__
from ..config.base import command_line
from ..data.sources.archives import unpacking
from ..data.splits import Data
from ..errors import InputError
from ..files import read_json, write_json
from ..progress import say
from ..training.runtime import describe_hardware, runtime, start_trackers
from .folder import RunFolder
from .holding_out import HeldOutRows
from .inputs import FIRST_WITH_SUBJECTS, EarlierSplit
from .job import Job, Made
from .migration import StoredPlan, fingerprint_in
from .record import RUN_FORMAT_VERSION, Plan, RunRecord
from .reports.report import summary_html
from .reports.summary import summary_of
from .saved.loading import load_model
from .settings import RunConfig

Settings = TypeVar("Settings", bound=RunConfig)
Planned = TypeVar("Planned", bound=Plan)
_LIBRARIES = ("torch", "timm", "accelerate", "datasets")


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


@dataclass(frozen=True)
class Method(Generic[Settings, Planned]):
    """The steps in which `fit`, `search` and `train` differ, in the order in which a run takes them.

    Args:
        name: The job's, as its record states it.
        load: Gives the settings with the user's own models, which they name, loaded in their place.
        read: Gives the data.
        hold_out: Gives the data as the method takes it, and the rows that it held out, if any.
        plan: Chooses every default, and refuses what can be refused before any long work. Its last argument is the
            number of parts into which processes and accumulation divide a batch.
        resume: Gives the job as an unfinished run planned it. With None, such a run starts again.
        make: Does the work.
    """

    name: str
    load: Callable[[Settings], Settings]
    read: Callable[[Settings, Accelerator], Data]
    hold_out: Callable[[Settings, Accelerator, Data, EarlierSplit], tuple[Data, HeldOutRows | None]]
    plan: Callable[[Settings, Data, int], Planned]
    resume: Callable[[Job[Settings, Planned], StoredPlan], Job[Settings, Planned]] | None
    make: Callable[[Job[Settings, Planned]], Made]


@unpacking()
def run(
    method: Method, config: RunConfig, publish: Callable[[Path], None], default_parent: Path | None = None
) -> Result:
    """With no `output`, the run's folder is in `default_parent`, or else temporary.

    Args:
        publish: Is called with the saved model's folder, in the main process.
    """
    trackers = getattr(config, "log_with", ())
    with runtime(config, trackers, config.accumulation_steps) as accelerator, ExitStack() as stack:
        with accelerator.local_main_process_first():
            config = method.load(config)
        data = method.read(config, accelerator)
        kept = config.output or (default_parent and default_parent / Path(data.name).name)
        path = kept or Path(broadcast_object_list([stack.enter_context(TemporaryDirectory())])[0])
        folder = RunFolder(path)
        made = _finish(method, config, accelerator, data, folder)
        # A model that timm could not load again is not saved.
        model = made.model.cpu() if made and not folder.tree.exists() else load_model(folder.tree)
        if accelerator.is_main_process:
            publish(folder.tree)
        metrics = read_json(folder.metrics)
        accelerator.wait_for_everyone()
    return Result(model.eval(), metrics, kept)


def _finish(method: Method, config: RunConfig, accelerator: Accelerator, data: Data, folder: RunFolder) -> Made | None:
    """Do what is left to do. Returns None if that is nothing."""
    found = folder.earlier_run()
    starts_again = found and found.job == method.name and not method.resume and not folder.tree.exists()
    earlier = None if starts_again else found
    run_format = earlier.format_version if earlier else RUN_FORMAT_VERSION
    data = data.with_digests()
    fingerprint = fingerprint_in(run_format, data)
    stored_rows = folder.held_out if earlier and earlier.fingerprint == fingerprint else None
    data, held_out = method.hold_out(config, accelerator, data, EarlierSplit(run_format, stored_rows))
    plan = method.plan(config, data, accelerator.num_processes * accelerator.gradient_accumulation_steps)
    record = RunRecord(
        format_version=RUN_FORMAT_VERSION,
        job=method.name,
        requested=config.requested(),
        plan=plan.to_json(),
        data=config.data if isinstance(config.data, str) else data.name,
        fingerprint=fingerprint if run_format >= FIRST_WITH_SUBJECTS else fingerprint_in(run_format, data),
    )
    if earlier:
        folder.check_same(earlier, record)
        if folder.tree.exists():
            say(f"{folder.path} is finished already, and stays as it is.")
            return None
        record = earlier  # And not today's defaults, so that a run goes on as it began after an upgrade too.

    hardware = describe_hardware(accelerator)
    say(f"Settings: {command_line(record.settings)}")
    say("Hardware: {name} ({device}), {precision}, {processes} process(es) of {threads} thread(s).".format(**hardware))
    if accelerator.gradient_accumulation_steps > 1:
        say(f"Each step accumulates its gradient over {accelerator.gradient_accumulation_steps} passes.")
    if accelerator.state.dynamo_plugin.backend != DynamoBackend.NO:
        say(f"The model is compiled with {accelerator.state.dynamo_plugin.backend.value.lower()}.")
    header: dict[str, Any] = {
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
            if folder.tree.exists() or (not found and folder.record.exists()):
                raise InputError(f"Another run has just used {folder.path}: choose another --output.")
            accelerator.wait_for_everyone()
            if accelerator.is_main_process and not earlier:
                if held_out and held_out.seen:
                    held_out.seen.save(folder.path)
                if held_out:
                    held_out.save(folder.held_out)
                write_json(folder.record, asdict(record))
            start_trackers(accelerator, folder.path / "logs", record.settings)

        job = Job(config, accelerator, data, folder, plan, header, earlier is not None, claim)
        if earlier and method.resume:
            job = method.resume(job, earlier.plan)
        if held_out:
            job = replace(job, copies=held_out.left_out())
        made = method.make(job)
        job.save(made)
        accelerator.wait_for_everyone()
    return made
