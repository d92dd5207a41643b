"""`search` and `train`: from settings to a finished run folder."""

import platform
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import timm
import torch
from accelerate import Accelerator
from tqdm import tqdm

from .. import __version__
from ..data.batches import fingerprint, open_sets
from ..data.sources import load_data
from ..data.splits import Data
from ..errors import InputError
from ..files import write_json
from ..hub.card import write_card
from ..hub.saving import save_model
from ..reports.results import final_figures, results_table
from ..search.selection import select
from ..training.growth import train_model
from ..training.loop import Trainer, derive_seed
from ..training.runtime import create_accelerator, default_workers, describe_hardware
from .folder import RUN_FORMAT_VERSION, RunFolder, read_json, show
from .plan import Plan, create_model, plan_search, plan_training
from .settings import SearchSettings, TrainSettings, flag

_LIBRARIES = ("torch", "timm", "accelerate", "datasets")


def speaker(accelerator: Accelerator) -> Callable[[str], None]:
    """Prints above the progress bar, from the first process only."""

    def say(text: str) -> None:
        if accelerator.is_main_process:
            with tqdm.external_write_mode():
                print(text, flush=True)

    return say


def run(settings: SearchSettings | TrainSettings) -> dict[str, Any]:
    """Start the run, resume it, or find it finished. Returns what `metrics.json` holds."""
    accelerator = create_accelerator(settings.precision, settings.threads, settings.log_with)
    say = speaker(accelerator)
    with accelerator.local_main_process_first():
        data = load_data(settings.data, settings.image_column, settings.label_column)
    for note in data.notes:
        say(note)
    data = data.for_training(settings.seed)
    folder = RunFolder((settings.output or Path("runs", Path(data.name).name)).expanduser())

    searching = isinstance(settings, SearchSettings)
    plan = plan_search(settings, data) if isinstance(settings, SearchSettings) else plan_training(settings, data)
    if plan.recipe.batch_size < 2 * accelerator.num_processes:
        raise InputError(f"{accelerator.num_processes} processes need a --batch-size of two images or more for each.")
    record: dict[str, Any] = {
        "format_version": RUN_FORMAT_VERSION,
        "job": "search" if searching else "train",
        "requested": settings.requested(),
        "plan": plan.to_json(),
    }
    if earlier := folder.earlier_run():
        folder.check_same(earlier, record["job"], record["requested"], record["plan"]["settings"])
    plan = Plan.from_json((earlier or record)["plan"])
    hardware = describe_hardware(accelerator)
    say(_overview(data, plan, hardware))

    workers = default_workers() if settings.workers is None else settings.workers
    sets = open_sets(data, plan.config, workers, accelerator.is_main_process, checked=earlier is not None)
    record |= {"data": settings.data or data.name, "fingerprint": fingerprint(sets, data.class_names)}
    if earlier and earlier["fingerprint"] != record["fingerprint"]:
        raise folder.refusal(f"--data: its images, classes or splits, from {earlier['data']}, are not these")

    with folder.locked() if accelerator.is_main_process else nullcontext():
        if folder.earlier_run() != earlier:
            raise InputError(f"Another run has just used {folder.path}: choose another --output.")
        finished = folder.tree.exists()
        accelerator.wait_for_everyone()
        if finished:
            say(f"{folder.path} is finished already, and stays as it is.")
            metrics = read_json(folder.metrics)
        else:
            if accelerator.is_main_process and not earlier:
                write_json(folder.record, record)
            accelerator.project_configuration.logging_dir = str(folder.path / "logs")
            accelerator.init_trackers("timm-sebow", {name: show(value) for name, value in plan.settings.items()})
            flip = plan.settings["flip"] == "yes"
            trainer = Trainer(
                accelerator,
                sets,
                plan.config,
                flip,
                settings.seed,
                folder.checkpoints,
                settings.checkpoint_seconds,
                say,
            )
            header = {
                "format_version": RUN_FORMAT_VERSION,
                "job": record["job"],
                "settings": {"data": record["data"], **plan.settings},
                "versions": {"timm-sebow": __version__, "python": platform.python_version()}
                | {name: version(name) for name in _LIBRARIES},
                "hardware": hardware,
                "images": {name: len(images) for name, images in sets.items()},
                "class_names": data.class_names,
            }
            metrics = _complete(trainer, plan, data, folder, header)
    say(results_table(metrics["final"]))
    say(f'Load it with: timm.create_model("local-dir:{folder.tree}", pretrained=True), after `import timm_sebow`.')
    accelerator.end_training()
    return metrics


def _complete(trainer: Trainer, plan: Plan, data: Data, folder: RunFolder, header: dict[str, Any]) -> dict[str, Any]:
    """Do the phases that are left, measure the model, and save it."""
    searched = _search(trainer, plan, folder) if plan.search_recipe else None
    torch.manual_seed(derive_seed(trainer.seed, "weights"))
    model = create_model(plan, data.class_names, **{"topology": searched["topology"]} if searched else {})
    curve = train_model(trainer, model, plan.recipe)

    split = "test" if "test" in trainer.sets else "validation"
    final = final_figures(model, plan.config["input_size"], split, trainer.evaluate(model, split, plan.recipe))
    metrics = header | {"recipe": asdict(plan.recipe), "curves": curve, "final": final}
    if searched and plan.search_recipe:
        metrics |= {
            "search_recipe": asdict(plan.search_recipe),
            "curves": searched["curve"] + curve,
            "selection": {"topology": searched["topology"], "decisions": searched["decisions"]},
        }
    if trainer.accelerator.is_main_process:
        write_json(folder.metrics, metrics)
        card = write_card(model, plan.settings["recipe"], data.name, data.class_names, results_table(final))
        save_model(model, folder.tree, data.class_names, plan.config, card)
    trainer.accelerator.wait_for_everyone()
    return metrics


def _search(trainer: Trainer, plan: Plan, folder: RunFolder) -> dict[str, Any]:
    """Train the supernet and select. The outcome is stored, so that a resumed run cannot select another tree."""
    assert plan.supernet and plan.search_recipe
    if folder.selection.exists():
        searched = read_json(folder.selection)
        trainer.say(f"search: done already, with the topology {searched['topology']}.")
        trainer.epochs_before = plan.search_recipe.epochs
        return searched

    torch.manual_seed(derive_seed(trainer.seed, "supernet weights"))
    supernet = timm.create_model(**plan.supernet)
    curve = trainer.fit("search", supernet, plan.search_recipe)
    # Both statistics are the same in every process: reach is summed over all of them, and weights are kept in step.
    reach, starts = curve[-1]["node_reach"], supernet.starts
    budget = plan.settings["max_params"]
    selection = select(
        [reach[start:stop] for start, stop in pairwise(starts[1:])],
        curve[-1]["wiring"],
        fits=lambda topology: budget is None or plan.tree_params(topology) <= budget,
    )
    trainer.say(selection.describe())
    searched = {
        "topology": selection.topology.parents,
        "decisions": list(map(asdict, selection.decisions)),
        "curve": curve,
    }
    if trainer.accelerator.is_main_process:
        write_json(folder.selection, searched)
    return searched


def _overview(data: Data, plan: Plan, hardware: dict[str, Any]) -> str:
    counts = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    flags = " ".join(f"{flag(name)} {show(value)}" for name, value in plan.settings.items() if value not in (None, []))
    return (
        f"Data: {data.name}, {len(data.class_names):,} classes; images: {counts}.\n"
        f"Settings: {flags}\n"
        f"Hardware: {hardware['name']} ({hardware['device']}), {hardware['precision']}, "
        f"{hardware['processes']} process(es) of {hardware['threads']} thread(s)."
    )
