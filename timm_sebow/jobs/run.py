"""`search` and `train`: start a run, resume it, or find it finished."""

import platform
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from .. import __version__
from ..data.batches import open_sets
from ..data.splits import Data
from ..errors import InputError
from ..files import read_json, write_json
from ..hub.publishing import check_destination
from ..reports.results import comparison, results_table
from ..training.loop import Trainer
from ..training.runtime import create_accelerator, describe_hardware, say
from .deploy import push
from .folder import RUN_FORMAT_VERSION, RunFolder
from .inputs import read_data
from .phases import complete
from .plan import Plan, plan_search, plan_training
from .settings import SearchSettings, TrainSettings, command_line, show

_LIBRARIES = ("torch", "timm", "accelerate", "datasets")


def run(settings: SearchSettings | TrainSettings) -> dict[str, Any]:
    """Returns what `metrics.json` holds."""
    if settings.push_to_hub is not None:
        check_destination(settings.push_to_hub)
    accelerator = create_accelerator(settings.precision, settings.threads, settings.log_with)
    main_process = accelerator.is_main_process
    data = read_data(settings, accelerator).for_training(settings.seed, settings.validation_share)
    if settings.train_share is not None and settings.train_share < 1:
        data = data.with_fewer(settings.train_share, settings.seed)
    folder = RunFolder((settings.output or Path("runs", Path(data.name).name)).expanduser())
    plan = plan_search(settings, data) if isinstance(settings, SearchSettings) else plan_training(settings, data)
    if plan.recipe.batch_size < 2 * accelerator.num_processes:
        raise InputError(f"{accelerator.num_processes} processes need a --batch-size of two images or more for each.")
    record = {
        "format_version": RUN_FORMAT_VERSION,
        "job": "search" if plan.supernet else "train",
        "requested": settings.requested(),
        "plan": plan.to_json(),
        "data": settings.data or data.name,
        "fingerprint": data.fingerprint(),
    }
    if earlier := folder.earlier_run():
        folder.check_same(earlier, record)

    if earlier and folder.tree.exists():
        say(f"{folder.path} is finished already, and stays as it is.")
        metrics = read_json(folder.metrics)
    else:
        metrics = _train(settings, accelerator, data, folder, earlier or record, resuming=earlier is not None)
    say(results_table(metrics["final"]))
    if compared := comparison(metrics):
        say(compared)
    say(f'Load it with timm.create_model("local-dir:{folder.tree}", pretrained=True), after `import timm_sebow`.')
    if folder.report.exists():
        say(f"Look inside it with {folder.report}.")
    accelerator.end_training()
    if settings.push_to_hub is not None and main_process:
        push(folder.tree, settings.push_to_hub, settings)
    return metrics


def _train(
    settings: SearchSettings | TrainSettings,
    accelerator: Accelerator,
    data: Data,
    folder: RunFolder,
    record: dict[str, Any],
    resuming: bool,
) -> dict[str, Any]:
    # The recorded plan, and not today's defaults, so that a run goes on as it began after an upgrade too.
    plan = Plan.from_json(record["plan"])
    header = {
        "format_version": RUN_FORMAT_VERSION,
        "job": record["job"],
        "data": {"name": data.name, "credit": settings.data_credit or data.credit},
        "settings": {"data": record["data"], **plan.settings},
        "versions": {"timm-sebow": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "hardware": describe_hardware(accelerator),
        "images": {name: len(split) for name, split in data.splits.items()},
        "class_names": data.class_names,
    }
    say(_overview(data, plan, header["hardware"]))
    sets = open_sets(data, plan.config, settings.workers, accelerator.is_main_process, checked=resuming)

    with folder.locked() if accelerator.is_main_process else nullcontext():
        if folder.tree.exists() or (not resuming and folder.record.exists()):
            raise InputError(f"Another run has just used {folder.path}: choose another --output.")
        accelerator.wait_for_everyone()
        if accelerator.is_main_process and not resuming:
            write_json(folder.record, record)
        accelerator.project_configuration.logging_dir = str(folder.path / "logs")
        accelerator.init_trackers("timm-sebow", {name: show(value) for name, value in plan.settings.items()})
        flip = plan.settings["flip"] == "yes"
        trainer = Trainer(
            accelerator, sets, plan.config, flip, settings.seed, folder.checkpoints, settings.checkpoint_seconds, say
        )
        return complete(trainer, plan, data, folder, header)


def _overview(data: Data, plan: Plan, hardware: dict[str, Any]) -> str:
    counts = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    learners = f"Learners: {plan.learners}\n" if plan.learners else ""
    return (
        f"Data: {data.name}, {len(data.class_names):,} classes; images: {counts}.\n"
        f"Settings: {command_line(plan.settings)}\n{learners}"
        f"Hardware: {hardware['name']} ({hardware['device']}), {hardware['precision']}, "
        f"{hardware['processes']} process(es) of {hardware['threads']} thread(s)."
    )
