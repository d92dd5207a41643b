"""The ONNX graph of one piece of a model."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from onnx import ModelProto
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

OPSET = 20


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser give advice that is meant for us, and not for our users."""
    disabled = logging.root.manager.disable
    handler = logging.NullHandler()
    logging.root.addHandler(handler)  # Or their first message would install one that prints.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
        logging.root.removeHandler(handler)


class _ResizeAsProducts(TorchFunctionMode):
    """Resizes by a product with a matrix on each side, which gives the same.

    TensorRT and others have no Resize with antialiasing, and onnxruntime's plain bicubic one outlasts a ResNet-18. The
    matrices are made in a first, real pass, so that a trace finds them as constants.
    """

    def __init__(self) -> None:
        super().__init__()
        self.matrices: dict[str, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func is not F.interpolate or not (kwargs["mode"] == "bicubic" or kwargs["antialias"]):
            return func(*args, **kwargs)
        images = args[0]
        height, width = images.shape[2:]
        key = repr((height, width, kwargs))
        if key not in self.matrices:
            self.matrices[key] = _resizing_matrices(height, width, kwargs)
        rows, columns = self.matrices[key]
        return rows @ (images @ columns)


def _resizing_matrices(height: int, width: int, settings: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """[new height, height] and [width, new width]. Each is an identity matrix, resized along one side."""
    new_height, new_width = F.interpolate(torch.zeros(1, 1, height, width), **settings).shape[2:]

    def along(axis: int, old: int, new: int) -> Tensor:
        factor = settings["scale_factor"]
        one_side = settings.copy()
        if factor is None:
            one_side["size"] = [new, old]
        else:
            one_side["scale_factor"] = [factor[axis] if isinstance(factor, Sequence) else factor, 1.0]
        return F.interpolate(torch.eye(old)[None, None], **one_side)[0, 0]

    return along(0, height, new_height), along(1, width, new_width).T.contiguous()


def to_onnx(module: nn.Module, example: Sequence[Tensor]) -> ModelProto:
    """With the inputs `in0`, `in1` and so on, of any batch size. The example needs two images or more."""
    example = tuple(tensor[:2].clone() for tensor in example)
    batch = torch.export.Dim("batch")
    shapes = torch.export.ShapesCollection()
    for tensor in example:
        shapes[tensor] = {0: batch}
    with quietly(), torch.no_grad():
        with _ResizeAsProducts():
            module.eval()(*example)
            program = torch.export.export(module, example, dynamic_shapes=shapes)
        names = [f"in{index}" for index in range(len(example))]
        exported: Any = torch.onnx.export(program, input_names=names, opset_version=OPSET, verbose=False)
    graph = exported.model.graph
    for part in (graph, *graph.all_nodes(), *graph.inputs, *graph.outputs, *graph.initializers.values()):
        part.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    model = exported.model_proto
    del model.graph.value_info[:]
    return model


def feeds(state: Sequence[Tensor]) -> dict[str, np.ndarray]:
    return {f"in{index}": tensor.contiguous().numpy() for index, tensor in enumerate(state)}
