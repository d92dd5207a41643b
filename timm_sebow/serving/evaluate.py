"""`evaluate`: a trained model's figures on labelled images."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch import nn

from ..core.labels import stated_names
from ..data.appearance import scan_of
from ..data.batches import open_sets
from ..data.copies import look_alike_figures
from ..data.pictures import data_config
from ..data.sources.archives import unpacking
from ..data.splits import Data, Split
from ..errors import InputError
from ..files import check_new, write_json
from ..progress import warn
from ..runs.inputs import read_data
from ..runs.matching import as_the_run_split_it, is_nested, renumbered, training_copies
from ..runs.record import RUN_FORMAT_VERSION
from ..runs.reports.recall import missed_targets
from ..runs.reports.results import Final, final_figures, seen_subjects
from ..runs.reports.summary import summary_of
from ..runs.saved.loading import NOT_FINITE, is_onnx, run_folder_of
from ..training.evaluation import Measured, Pass, evaluate_hedged, predict_split
from ..training.runtime import Machine, Normalizer, measuring
from .classifier import dialled, set_inference
from .onnx_files import OnnxModel, load_onnx
from .settings import EvaluateConfig, MeasureConfig


@unpacking()
def run_evaluation(config: EvaluateConfig) -> Final:
    check_new(config.output)
    with measuring(config) as machine:
        model: nn.Module
        if is_onnx(config.model):
            config.check_for_onnx()
            model = load_onnx(config.model)
        else:
            model = dialled(config, machine.device)
            if config.second_branch is not None:
                set_inference(model, "single_path", config.second_branch)
        _, _, final = measure_model(model, config, machine, hedged=config.second_branch is not None)
        for caution in _cautions(final):
            warn(caution)
        if config.output and machine.is_main_process:
            figures = {"format_version": RUN_FORMAT_VERSION, "class_names": stated_names(model), "final": final}
            write_json(config.output, figures, new=True)
    return final


def measure_model(
    model: nn.Module, config: MeasureConfig, machine: Machine, hedged: bool = False
) -> tuple[Data, Measured, Final]:
    """The data, what became of the split that was measured, and its figures. An ONNX file has none of its costs."""
    data = read_data(config, machine.accelerator, nested=is_nested(model, config))
    name, split, left_out = _split_to_measure(model, data, config)
    inputs = data_config(model)
    chosen = replace(data, splits={name: split})
    images = open_sets(chosen, inputs, config.workers, progress=True, accelerator=machine.accelerator)[name]
    over = Pass(images, Normalizer(inputs, machine.device), machine.accelerator, config.batch_size, "Measuring")
    with machine.autocast():
        answers = predict_split(model, over, config.keep_known)
        more = {"second_branch": evaluate_hedged(model, over)} if hedged else {}

    final = {"split": name, **answers.figures()}
    if math.isnan(final["loss"]):
        raise InputError(NOT_FINITE)
    if not isinstance(model, OnnxModel):
        final = final_figures(model, inputs["input_size"], name, final) | more
    if name != "train":
        right = answers["rank_single_path"] == 0
        final |= look_alike_figures(run_folder_of(model), split, right, inputs["pixel_range"])
    if left_out:
        final["copies_left_out"] = left_out
    return data, Measured("given" if name == "all" else name, split, answers), final


def _cautions(final: Final) -> Iterator[str]:
    """Those of a run. A leaf may be idle merely because its classes are not in the data."""
    if 0 in final["per_class_images"]:
        final = final | {"leaf_traffic": []}
    yield from seen_subjects(final)
    yield from missed_targets(final)
    yield from summary_of({"final": final}).cautions()


def _split_to_measure(model: nn.Module, data: Data, config: MeasureConfig) -> tuple[str, Split, int]:
    """Its name, its images with the model's class numbers, and how many were left out as copies of training images."""
    name, split = _choose_split(model, data, config)
    split = renumbered(split, data.class_names, model)
    if name == "train" or not run_folder_of(model):
        return name, split, 0
    split = replace(split, scan=scan_of(split, data_config(model)["pixel_range"]))
    copies = training_copies(model, split)
    if copies is None or not copies.any():
        return name, split, 0
    if copies.all():
        warn("The model was trained on all of these images, so the figures say nothing of new ones.")
        return "train", split, 0
    return name, split.select(~copies), int(copies.sum())


def _choose_split(model: nn.Module, data: Data, config: MeasureConfig) -> tuple[str, Split]:
    if config.split is None:
        name = next(name for name in ("test", "validation", "train") if name in data.splits)
        return "all" if name == "train" else name, data.splits[name]
    if config.split != "test" and "train" in data.splits and "validation" not in data.splits:
        data = as_the_run_split_it(model, data, config)
    if config.split not in data.splits:
        raise InputError(f"{data.name} has no {config.split} split.")
    return config.split, data.splits[config.split]
