"""`evaluate`: a trained model's figures on labelled images."""

import math
import reprlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator

from ..config.models import EvaluateConfig, MeasureConfig
from ..data.batches import open_sets
from ..data.pictures import data_config
from ..data.splits import Data, Split, fold
from ..errors import InputError
from ..files import check_new, write_json
from ..hub.loading import NOT_FINITE, dialled
from ..models.labels import stated_names
from ..models.tree import follow_second_branch
from ..reports.report import Surveyed
from ..reports.results import final_figures
from ..training.evaluation import Pass, evaluate_hedged, survey
from ..training.runtime import Normalizer, runtime
from .folder import RUN_FORMAT_VERSION
from .inputs import read_data, with_validation


def run_evaluation(config: EvaluateConfig, accelerator: Accelerator | None = None) -> dict[str, Any]:
    check_new(config.output)
    with runtime(config, accelerator) as accelerator:
        model = dialled(config, accelerator.device)
        if config.second_branch is not None:
            follow_second_branch(model, "single_path", config.second_branch)
        _, _, final = measure_model(model, config, accelerator, hedged=config.second_branch is not None)
        if config.output and accelerator.is_main_process:
            figures = {"format_version": RUN_FORMAT_VERSION, "class_names": stated_names(model), "final": final}
            write_json(config.output, figures, new=True)
    return final


def measure_model(
    model: Any, config: MeasureConfig, accelerator: Accelerator, hedged: bool = False
) -> tuple[Data, Surveyed, dict[str, Any]]:
    """The data, what became of the split that was measured, and its figures."""
    data, inputs = read_data(config, accelerator, nested=is_nested(model, config)), data_config(model)
    name, split = _choose_split(data, config)
    split = renumbered(split, data.class_names, model)
    images = open_sets(replace(data, splits={name: split}), inputs, config.workers, progress=True)[name]
    over = Pass(images, Normalizer(inputs, accelerator.device), accelerator, config.batch_size, "Measuring")
    with accelerator.autocast():
        surveyed = Surveyed("given" if name == "all" else name, split, survey(model, over, config.keep_known))
        more = {"second_branch": evaluate_hedged(model, over)} if hedged else {}
    final = final_figures(model, inputs["input_size"], name, surveyed.survey.figures())
    if math.isnan(final["loss"]):
        raise InputError(NOT_FINITE)
    return data, surveyed, final | more


def is_nested(model: Any, config: Any) -> bool:
    """Whether the data's top folders are the model's groups, and not its classes."""
    named = {fold(name) for name in getattr(getattr(model, "hierarchy", None), "names", ()) if name}
    if not named or not isinstance(config.data, str) or not (root := Path(config.data).expanduser()).is_dir():
        return False
    folders = {fold(path.name) for pattern in ("*", "*/*") for path in root.glob(pattern) if path.is_dir()}
    return bool(folders & named - set(map(fold, stated_names(model) or ())))


def _choose_split(data: Data, config: MeasureConfig) -> tuple[str, Split]:
    if config.split is None:
        name = next(name for name in ("test", "validation", "train") if name in data.splits)
        return "all" if name == "train" else name, data.splits[name]
    if config.split != "test" and "train" in data.splits:
        data = with_validation(data, config)
    if config.split not in data.splits:
        raise InputError(f"{data.name} has no {config.split} split.")
    return config.split, data.splits[config.split]


def renumbered(split: Split, names: list[str], model: Any) -> Split:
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
