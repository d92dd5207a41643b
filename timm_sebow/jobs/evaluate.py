"""`evaluate`: a trained model's figures on labelled images."""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np
from timm.data import resolve_model_data_config

from ..data.batches import open_sets
from ..data.folders import fold
from ..data.splits import Data, Split
from ..errors import InputError
from ..files import write_json
from ..hub.loading import class_names_of, load_model
from ..reports.results import final_figures, results_table
from ..training.evaluation import evaluate
from ..training.runtime import Normalizer, create_accelerator, say
from .folder import RUN_FORMAT_VERSION
from .inputs import read_data
from .settings import EvaluateSettings


def run_evaluation(settings: EvaluateSettings) -> dict[str, Any]:
    if settings.output and settings.output.exists():
        raise InputError(f"{settings.output} exists already: choose another --output.")
    accelerator = create_accelerator(settings.precision, settings.threads)
    model: Any = load_model(settings.model)
    data = read_data(settings, accelerator)
    config = resolve_model_data_config(model)
    if config["input_size"][0] != 3:
        raise InputError(f"Images are read as RGB, and {settings.model} takes {config['input_size'][0]} channel(s).")

    name, split = _choose_split(data, settings)
    split = _renumber(split, data.class_names, model)
    sets = open_sets(replace(data, splits={name: split}), config, settings.workers, accelerator.is_main_process)
    model.to(accelerator.device)
    with accelerator.autocast():
        result = evaluate(model, sets[name], Normalizer(config, accelerator.device), accelerator, settings.batch_size)

    final = final_figures(model, config["input_size"], name, result)
    say(results_table(final))
    if settings.output and accelerator.is_main_process:
        figures = {"format_version": RUN_FORMAT_VERSION, "class_names": class_names_of(model), "final": final}
        write_json(settings.output, figures)
    accelerator.end_training()
    return final


def _choose_split(data: Data, settings: EvaluateSettings) -> tuple[str, Split]:
    if settings.split is None:
        name = next(name for name in ("test", "validation", "train") if name in data.splits)
        return "all" if name == "train" else name, data.splits[name]
    if settings.split != "test" and "train" in data.splits:
        data = data.for_training(settings.seed)
    if settings.split not in data.splits:
        raise InputError(f"{data.name} has no {settings.split} split.")
    return settings.split, data.splits[settings.split]


def _renumber(split: Split, names: list[str], model: Any) -> Split:
    """Classes are matched by name, so the data may hold only some of the model's."""
    known = class_names_of(model)
    if known is None:
        if len(names) != model.num_classes:
            raise InputError(f"The model has {model.num_classes} unnamed classes, and the data has {len(names)}.")
        return split
    if known == names:
        return split
    number = {fold(name): index for index, name in enumerate(known)} | {name: index for index, name in enumerate(known)}
    mapping = np.array([number.get(name, number.get(fold(name), -1)) for name in names])
    if unknown := [names[label] for label in np.unique(split.labels) if mapping[label] < 0]:
        raise InputError(f"The data has classes that the model does not know: {reprlib.repr(unknown)}.")
    return replace(split, labels=mapping[split.labels])
