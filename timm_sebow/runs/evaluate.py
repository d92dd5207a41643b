"""`evaluate`: a trained model's figures on labelled images."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from tabulate import tabulate
from torch import Tensor, nn

from ..config.models import EvaluateConfig, MeasureConfig
from ..config.shared import DataConfig
from ..data.batches import open_sets
from ..data.chunks import Columns
from ..data.pictures import data_config
from ..data.splits import Data, Split, fold
from ..errors import InputError
from ..files import check_new, write_json
from ..hub.loading import NOT_FINITE, dialled
from ..hub.onnx_files import OnnxModel, is_onnx, load_onnx
from ..models import Tree
from ..models.labels import stated_names
from ..models.tree import follow_second_branch
from ..progress import warn
from ..reports.report import Surveyed
from ..reports.results import cautions, final_figures
from ..training.evaluation import Pass, Survey, evaluate_hedged, outcome_columns, survey
from ..training.runtime import Normalizer, runtime
from ..training.tasks import Outcome
from .folder import RUN_FORMAT_VERSION
from .inputs import read_data, with_validation


def run_evaluation(config: EvaluateConfig, accelerator: Accelerator | None = None) -> dict[str, Any]:
    check_new(config.output)
    with runtime(config, accelerator) as accelerator:
        if is_onnx(config.model):
            config.check_for_onnx()
            model = load_onnx(config.model)
            final = _measure_graph(model, config, accelerator)
        else:
            model = dialled(config, accelerator.device)
            if config.second_branch is not None:
                follow_second_branch(model, "single_path", config.second_branch)
            _, _, final = measure_model(model, config, accelerator, hedged=config.second_branch is not None)
        for caution in _cautions(model, final):
            warn(caution)
        if config.output and accelerator.is_main_process:
            figures = {"format_version": RUN_FORMAT_VERSION, "class_names": stated_names(model), "final": final}
            write_json(config.output, figures, new=True)
    return final


def measure_model(
    model: Any, config: MeasureConfig, accelerator: Accelerator, hedged: bool = False
) -> tuple[Data, Surveyed, dict[str, Any]]:
    """The data, what became of the split that was measured, and its figures."""
    data, name, split, over = _open_split(model, config, accelerator)
    with accelerator.autocast():
        surveyed = Surveyed("given" if name == "all" else name, split, survey(model, over, config.keep_known))
        more = {"second_branch": evaluate_hedged(model, over)} if hedged else {}
    final = final_figures(model, data_config(model)["input_size"], name, surveyed.survey.figures())
    if math.isnan(final["loss"]):
        raise InputError(NOT_FINITE)
    return data, surveyed, final | more


def _measure_graph(graph: OnnxModel, config: MeasureConfig, accelerator: Accelerator) -> dict[str, Any]:
    """A model's figures, but for its parameters and MACs. A file has one kind of inference, which stands for both."""
    _, name, _, over = _open_split(graph, config, accelerator)
    solvers = len(graph.route_names)

    def read(images: Tensor, labels: Tensor) -> Columns:
        output, route, unknown = graph.run(images)
        outcome = Outcome(output, output, route if solvers else None, solvers, unknown)
        return outcome_columns(outcome, labels.cpu(), graph.hierarchy)

    evaluation = Survey(over.collect(read), graph.num_classes, solvers).figures()
    if math.isnan(evaluation.loss):
        raise InputError(NOT_FINITE)
    figures = {key: value for key, value in asdict(evaluation).items() if key != "node_reach" and value is not None}
    return {"split": name, **figures}


def graph_results(final: dict[str, Any]) -> str:
    """An ONNX file's figures, as people read them."""
    rows = [
        ("accuracy", f"{final['accuracy_single_path']:.2%}"),
        ("balanced accuracy", f"{final['balanced_accuracy']:.2%}"),
        ("calibration error", f"{final['calibration_error']:.3f}"),
    ]
    if "group_accuracy" in final:
        rows.append(("the group is right", f"{final['group_accuracy']:.1%}"))
    if "unknown" in final:
        rows.append(("called unknown", f"{final['unknown']:.1%}"))
    if final["leaf_traffic"]:
        rows.append(("images on each route", ", ".join(f"{share:.1%}" for share in final["leaf_traffic"])))
    table = tabulate(rows, ["", "the file"], "pipe", disable_numparse=True, colalign=["left", "right"])
    return f"Results on {final['images']:,} images ({final['split']}):\n\n{table}"


def _cautions(model: nn.Module, final: dict[str, Any]) -> Iterator[str]:
    """Those of a run. Only a tree has leaves, and one may be idle merely because its classes are not in the data."""
    if not isinstance(model, Tree) or 0 in final["per_class_images"]:
        final = final | {"leaf_traffic": []}
    return cautions({"final": final})


def _open_split(model: nn.Module, config: MeasureConfig, accelerator: Accelerator) -> tuple[Data, str, Split, Pass]:
    """The data, the name of the split to measure, that split with the model's class numbers, and a pass over it."""
    data = read_data(config, accelerator, nested=is_nested(model, config))
    inputs = data_config(model)
    name, split = _choose_split(data, config)
    split = renumbered(split, data.class_names, model)
    images = open_sets(replace(data, splits={name: split}), inputs, config.workers, progress=True)[name]
    over = Pass(images, Normalizer(inputs, accelerator.device), accelerator, config.batch_size, "Measuring")
    return data, name, split, over


def is_nested(model: nn.Module, config: DataConfig) -> bool:
    """Whether the data's top folders are the model's groups, and not its classes."""
    hierarchy = getattr(model, "hierarchy", None)
    if hierarchy is None or not isinstance(config.data, str):
        return False
    groups = {fold(name) for name in hierarchy.names if name} - set(map(fold, stated_names(model) or ()))
    root = Path(config.data).expanduser()
    if not groups or not root.is_dir():
        return False
    folders = {fold(path.name) for pattern in ("*", "*/*") for path in root.glob(pattern) if path.is_dir()}
    return bool(folders & groups)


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
    unknown = [names[label] for label in np.unique(split.labels) if mapping[label] < 0]
    if unknown:
        raise InputError(f"The data has classes that the model does not know: {reprlib.repr(unknown)}.")
    return replace(split, labels=mapping[split.labels])
