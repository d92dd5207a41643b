"""`evaluate`: a trained model's figures on labelled images."""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np
from accelerate import Accelerator
from timm.data import resolve_input_data_config
from torch import nn

from ..data.batches import open_sets
from ..data.folders import fold
from ..data.splits import Data, Split
from ..errors import InputError
from ..files import check_new, write_json
from ..hub.loading import load_model
from ..models.labels import stated_names
from ..models.tree import follow_second_branch
from ..reports.results import final_figures, results_table
from ..training.evaluation import evaluate, evaluate_hedged
from ..training.runtime import Normalizer, create_accelerator, say
from ..training.survey import Surveyor
from .folder import RUN_FORMAT_VERSION
from .inputs import read_data
from .model_settings import EvaluateSettings, MeasureSettings


def run_evaluation(settings: EvaluateSettings) -> dict[str, Any]:
    check_new(settings.output)
    accelerator = create_accelerator(settings.precision, settings.threads)
    model = load_model(settings.model)
    if settings.second_branch is not None:
        follow_second_branch(model, "single_path", settings.second_branch)
    _, final = measure_model(model, settings, accelerator, hedged=settings.second_branch is not None)
    say(results_table(final))
    if settings.output and accelerator.is_main_process:
        figures = {"format_version": RUN_FORMAT_VERSION, "class_names": stated_names(model), "final": final}
        write_json(settings.output, figures)
    accelerator.end_training()
    return final


def measure_model(
    model: nn.Module,
    settings: MeasureSettings,
    accelerator: Accelerator,
    surveyor: Surveyor | None = None,
    hedged: bool = False,
) -> tuple[Data, dict[str, Any]]:
    """The data, cut down to the split that was measured and numbered as the model's classes, and the figures."""
    data = read_data(settings, accelerator)
    config = resolve_input_data_config(model)
    if config["input_size"][0] != 3:
        raise InputError(f"Images are read as RGB, and {settings.model} takes {config['input_size'][0]} channel(s).")

    name, split = _choose_split(data, settings)
    data = replace(data, splits={name: _renumber(split, data.class_names, model)})
    images = open_sets(data, config, settings.workers, accelerator.is_main_process)[name]
    model.to(accelerator.device)
    normalize = Normalizer(config, accelerator.device)
    with accelerator.autocast():
        result = evaluate(model, images, normalize, accelerator, settings.batch_size, surveyor)
        more = (
            {"second_branch": evaluate_hedged(model, images, normalize, accelerator, settings.batch_size)}
            if hedged
            else {}
        )
    return data, final_figures(model, config["input_size"], name, result) | more


def _choose_split(data: Data, settings: MeasureSettings) -> tuple[str, Split]:
    if settings.split is None:
        name = next(name for name in ("test", "validation", "train") if name in data.splits)
        return "all" if name == "train" else name, data.splits[name]
    if settings.split != "test" and "train" in data.splits:
        data = data.for_training(settings.seed, settings.validation_share)
    if settings.split not in data.splits:
        raise InputError(f"{data.name} has no {settings.split} split.")
    return settings.split, data.splits[settings.split]


def _renumber(split: Split, names: list[str], model: Any) -> Split:
    """Classes are matched by name, so the data may hold only some of the model's."""
    known = stated_names(model)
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
