"""ONNX graphs of a model's pieces, and the one graph that joins them."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import ModelProto, helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .pieces import Piece

OPSET = 20


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser give advice that is meant for us, and not for our users."""
    disabled, handler = logging.root.manager.disable, logging.NullHandler()
    logging.root.addHandler(handler)  # Or their first message would install one that prints.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
        logging.root.removeHandler(handler)


class _CubicAsProducts(TorchFunctionMode):
    """onnxruntime's plain bicubic Resize outlasts a ResNet-18. A product with a matrix on each side gives the same."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        plain = func is F.interpolate and kwargs["mode"] == "bicubic" and not kwargs["antialias"]
        if not (plain and isinstance(kwargs["size"], list | tuple)):
            return func(*args, **kwargs)
        rows, columns = (
            func(torch.eye(old)[None, None], **kwargs | {"size": [new, old]})[0, 0]
            for old, new in zip(args[0].shape[2:], kwargs["size"], strict=True)
        )
        return rows @ (args[0] @ columns.T)


def to_onnx(module: nn.Module, example: Sequence[Tensor]) -> ModelProto:
    """With the inputs `in0`, `in1` and so on, of any batch size. The example needs two images or more."""
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")
    example = tuple(each[:2].clone() for each in example)
    for each in example:
        shapes[each] = {0: batch}
    with quietly(), torch.no_grad():
        with _CubicAsProducts():
            program = torch.export.export(module.eval(), example, dynamic_shapes=shapes)
        names = [f"in{index}" for index in range(len(example))]
        exported: Any = torch.onnx.export(program, input_names=names, opset_version=OPSET, verbose=False)
    graph = exported.model.graph
    for each in (graph, *graph.all_nodes(), *graph.inputs, *graph.outputs, *graph.initializers.values()):
        each.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    model = exported.model_proto
    del model.graph.value_info[:]
    return model


def session(model: ModelProto | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Idle threads that spin would slow whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    content = model if isinstance(model, bytes) else model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def feeds(state: Sequence[Tensor]) -> dict[str, np.ndarray]:
    return {f"in{index}": each.contiguous().numpy() for index, each in enumerate(state)}


class _Graph:
    """A graph under construction. Names are unique across all the graphs that share `names`."""

    def __init__(self, names: Iterator[str]) -> None:
        self.names, self.nodes, self.weights = names, list[Any](), list[Any]()

    def add(self, kind: str, *inputs: str, outputs: int = 1, **attributes: Any) -> Any:
        made = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, made, next(self.names), **attributes))
        return made if kind == "If" else made[0]

    def number(self, value: int) -> str:
        return self.add("Constant", value=helper.make_tensor("value", onnx.TensorProto.INT64, [], [value]))

    def inline(self, model: ModelProto, inputs: Sequence[str]) -> list[str]:
        """Add a piece's nodes and weights, and return the names of its outputs."""
        graph = onnx.compose.add_prefix_graph(model.graph, f"{next(self.names)}/")
        given = {each.name: name for each, name in zip(graph.input, inputs, strict=True)}
        for node in graph.node:
            node.input[:] = [given.get(name, name) for name in node.input]
        self.nodes += graph.node
        self.weights += graph.initializer
        return [given.get(each.name, each.name) for each in graph.output]

    def finish(self, inputs: Sequence[Any], values: Sequence[str], outputs: Sequence[Any]) -> Any:
        for value, output in zip(values, outputs, strict=True):
            self.nodes.append(helper.make_node("Identity", [value], [output.name], next(self.names)))
        return helper.make_graph(self.nodes, next(self.names), inputs, outputs, self.weights)


def join(root: Piece, graphs: Mapping[Piece, ModelProto], grouper: ModelProto | None = None) -> ModelProto:
    """A child is the body of an `If`, which runs when some image goes there.

    onnxruntime's quantisers need two things of that. A body holds its own weights. And it reads only tensors that they
    leave alone, as they do not see what a body reads of the graph around it.
    """
    names, results = map("v{}".format, range(2**31)), root.part.results

    def like(info: Any, name: str, rows: str | None = None) -> Any:
        kind = info.type.tensor_type
        return helper.make_tensor_value_info(
            name, kind.elem_type, [rows, *(dim.dim_value or None for dim in kind.shape.dim[1:])]
        )

    def emit(graph: _Graph, piece: Piece, state: Sequence[str]) -> list[str]:
        made = graph.inline(graphs[piece], state)
        values, infos = made[: len(results)], graphs[piece].graph.output[: len(results)]
        for option, child in enumerate(piece.children):
            picked, *onward = made[len(results) :]
            wanted = graph.add("Equal", picked, graph.number(option))
            places = graph.add("NonZero", wanted)
            shares = [graph.add("Compress", each, wanted, axis=0) for each in onward]
            body, skip = _Graph(names), _Graph(names)
            rows = body.add("Transpose", places)
            answers = emit(body, child, shares)
            merged = [body.add("ScatterND", old, rows, new) for old, new in zip(values, answers, strict=True)]
            branches = {
                key: each.finish([], own, [like(info, next(names)) for info in infos])
                for key, each, own in (("then_branch", body, merged), ("else_branch", skip, values))
            }
            any_image = graph.add("Greater", graph.add("Size", places), graph.number(0))
            values = graph.add("If", any_image, outputs=len(results), **branches)
        return values

    main, first = _Graph(names), graphs[root]
    values = emit(main, root, ["images"])
    outputs = [like(info, name, "batch") for info, name in zip(first.graph.output, results, strict=False)]
    if grouper:
        values, outputs = (
            [*values, *main.inline(grouper, values[:1])],
            [*outputs, like(grouper.graph.output[0], "group", "batch")],
        )
    opsets = {each.domain: each for model in graphs.values() for each in model.opset_import}
    graph = main.finish([like(first.graph.input[0], "images", "batch")], values, outputs)
    return helper.make_model(graph, opset_imports=list(opsets.values()), ir_version=first.ir_version)
