"""The one ONNX graph that joins those of a model's pieces."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from .pieces import Piece

# A weight of fewer bytes is not worth sharing. That leaves int8's scales beside their nodes, where runtimes fuse them.
MIN_SHARED = 16_384


def join(root: Piece, graphs: Mapping[Piece, ModelProto], grouper: ModelProto | None = None) -> ModelProto:
    """A child is the body of an `If`, which runs when some image goes there. A `grouper` adds the output `group`.

    onnxruntime's quantisers need two things of a body. It holds its own weights, but for those that another piece
    has too. And it reads only tensors that they leave alone, as they do not see what a body reads of the graph around
    it.
    """
    shared = _SharedWeights(graphs.values())
    main = _Graph(map("v{}".format, count()), shared)
    first = graphs[root]
    values = _emit(main, root, graphs, ["images"])
    outputs = [_like(info, name, "batch") for info, name in zip(first.graph.output, root.part.results, strict=False)]
    if grouper:
        values += main.inline(grouper, values[:1])
        outputs.append(_like(grouper.graph.output[0], "group", "batch"))
    main.weights += shared.weights.values()
    graph = main.finish([_like(first.graph.input[0], "images", "batch")], values, outputs)
    opsets = {opset.domain: opset for model in graphs.values() for opset in model.opset_import}
    return helper.make_model(graph, opset_imports=list(opsets.values()), ir_version=first.ir_version)


class _SharedWeights:
    """The weights that several pieces have, as two looks with one mother do. The outermost graph holds them once."""

    def __init__(self, models: Iterable[ModelProto]) -> None:
        self.owners = Counter(key for model in models for key in set(map(_content_key, model.graph.initializer)))
        self.weights: dict[bytes, TensorProto] = {}

    def name_for(self, weight: TensorProto) -> str | None:
        """The name under which the weight is shared, or None if it is in one piece alone."""
        key = _content_key(weight)
        if key is None or self.owners[key] < 2:
            return None
        return self.weights.setdefault(key, weight).name


def _content_key(weight: TensorProto) -> bytes | None:
    content = weight.raw_data
    if len(content) < MIN_SHARED:
        return None
    return f"{weight.data_type} {list(weight.dims)}".encode() + hashlib.sha256(content).digest()


class _Graph:
    """A graph under construction. Names are unique across all the graphs that share `names`."""

    def __init__(self, names: Iterator[str], shared: _SharedWeights) -> None:
        self.names = names
        self.shared = shared
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def body(self) -> "_Graph":
        """A new graph, to stand inside this one."""
        return _Graph(self.names, self.shared)

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        output = next(self.names)
        self.nodes.append(helper.make_node(kind, inputs, [output], next(self.names), **attributes))
        return output

    def branch(self, condition: str, then: GraphProto, otherwise: GraphProto) -> list[str]:
        outputs = [next(self.names) for _ in then.output]
        self.nodes.append(
            helper.make_node("If", [condition], outputs, next(self.names), then_branch=then, else_branch=otherwise)
        )
        return outputs

    def number(self, value: int) -> str:
        return self.add("Constant", value=helper.make_tensor("value", TensorProto.INT64, [], [value]))

    def inline(self, model: ModelProto, inputs: Sequence[str]) -> list[str]:
        """Add a piece's nodes and weights, and return the names of its outputs."""
        graph = onnx.compose.add_prefix_graph(model.graph, f"{next(self.names)}/")
        renamed = {info.name: name for info, name in zip(graph.input, inputs, strict=True)}
        for weight in graph.initializer:
            shared_name = self.shared.name_for(weight)
            if shared_name is None:
                self.weights.append(weight)
            else:
                renamed[weight.name] = shared_name
        for node in graph.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        self.nodes += graph.node
        return [renamed.get(info.name, info.name) for info in graph.output]

    def finish(
        self, inputs: Sequence[ValueInfoProto], values: Sequence[str], outputs: Sequence[ValueInfoProto]
    ) -> GraphProto:
        for value, output in zip(values, outputs, strict=True):
            self.nodes.append(helper.make_node("Identity", [value], [output.name], next(self.names)))
        return helper.make_graph(self.nodes, next(self.names), inputs, outputs, self.weights)


def _emit(graph: _Graph, piece: Piece, graphs: Mapping[Piece, ModelProto], state: Sequence[str]) -> list[str]:
    """Add a piece and all below it, and return the names of their results."""
    results = len(piece.part.results)
    piece_outputs = graph.inline(graphs[piece], state)
    values = piece_outputs[:results]

    def outputs() -> list[ValueInfoProto]:
        return [_like(info, next(graph.names)) for info in graphs[piece].graph.output[:results]]

    for option, child in enumerate(piece.children):
        picked, *onward = piece_outputs[results:]
        wanted = graph.add("Equal", picked, graph.number(option))
        places = graph.add("NonZero", wanted)
        shares = [graph.add("Compress", tensor, wanted, axis=0) for tensor in onward]

        body = graph.body()
        answered = body.finish([], _emit(body, child, graphs, shares), outputs())
        rows = graph.add("Transpose", places)
        idle = graph.body()
        nothing = idle.finish([], [idle.add("GatherND", old, rows) for old in values], outputs())

        any_image = graph.add("Greater", graph.add("Size", places), graph.number(0))
        answers = graph.branch(any_image, answered, nothing)
        # Not within the `If`: OpenVINO 2026 returns garbage for an output that comes from one and is read again.
        values = [graph.add("ScatterND", old, rows, new) for old, new in zip(values, answers, strict=True)]
    return values


def _like(info: ValueInfoProto, name: str, rows: str | None = None) -> ValueInfoProto:
    """A tensor of the same type and shape, with any number of rows."""
    kind = info.type.tensor_type
    shape = [rows, *(dim.dim_value or None for dim in kind.shape.dim[1:])]
    return helper.make_tensor_value_info(name, kind.elem_type, shape)
