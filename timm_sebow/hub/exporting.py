"""A model as a graph that runs without this package: ONNX, or a `torch.export` program."""

import copy
import json
import logging
import warnings
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from timm.data import resolve_input_data_config
from torch import nn

from ..errors import InputError, check_choice, summary
from ..files import atomic, check_new
from ..models.labels import class_names
from ..models.tree import INFERENCES


def export(model: nn.Module, path: str | PathLike[str], inference: str = "single_path") -> None:
    """Write a new `.onnx` or `.pt2` file, in fp32 and with a free batch size. The model is left as it was.

    The graph takes preprocessed `images` [batch, C, H, W], and gives `output` [batch, classes]. The file holds the
    class names and the preprocessing too. `inference` applies to trees and forests.
    """
    path = Path(path).expanduser()
    check_choice("inference", inference, INFERENCES)
    check_export_path(path)
    frozen: Any = copy.deepcopy(model).to("cpu", torch.float32).eval()
    if hasattr(frozen, "set_inference"):
        frozen.set_inference(inference)
    config = resolve_input_data_config(frozen)
    metadata = {"label_names": json.dumps(class_names(frozen)), "preprocessing": json.dumps(config)}

    # One image would fix the batch size at one.
    example = torch.zeros(2, *config["input_size"])
    try:
        program = torch.export.export(frozen, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
        with atomic(path) as partial:
            if path.suffix.lower() == ".onnx":
                _write_onnx(program, partial, metadata)
            else:
                with partial.open("wb") as file:
                    torch.export.save(program, file, extra_files=metadata)
    except RuntimeError as error:
        raise InputError(f"torch cannot export this model: {summary(error)}.") from error


def check_export_path(path: Path) -> None:
    if path.suffix.lower() not in (".onnx", ".pt2"):
        raise InputError(f"The file's name must end in .onnx, or in .pt2 for torch.export, and {path} does not.")
    if path.suffix.lower() == ".onnx" and not find_spec("onnxscript"):
        raise InputError('ONNX needs the export extra: in a clone, run pip install ".[export]".')
    check_new(path)


def _write_onnx(program: torch.export.ExportedProgram, path: Path, metadata: dict[str, str]) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        exported: Any = torch.onnx.export(program, input_names=["images"], output_names=["output"], verbose=False)
    model = exported.model
    exported.rename_axes({str(model.graph.inputs[0].shape[0]): "batch"})
    model.metadata_props.update(metadata)
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    for branch in model.graph.subgraphs():  # The optimiser leaves these behind, and onnxruntime warns of each.
        for name in [name for name, value in branch.initializers.items() if not value.uses()]:
            del branch.initializers[name]
    path.write_bytes(exported.model_proto.SerializeToString())
