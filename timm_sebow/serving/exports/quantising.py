"""int8, piece by piece: each is calibrated on the images that reach it, and stays in fp32 unless int8 is worth it."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnx import ModelProto, TensorProto, helper
from onnxruntime import quantization
from tabulate import tabulate
from torch import Tensor

from ...progress import say
from ..onnx_files import session
from .graphs import feeds, quietly
from .joining import join
from .pieces import Piece
from .samples import Sample

Feed = dict[str, np.ndarray]
TIMED = 48
# The share of the images for which int8 must give fp32's class.
MIN_AGREEMENT = 0.98
# The most that it may cost: of held-out accuracy, and of the right class's mean probability. That is less noisy, and
# shows damage even on images that the model is too sure of to change its class for.
MAX_LOSS = 0.005
# A piece is worth it if it makes the model this much faster, or the file this much smaller and the model hardly slower.
FASTER = 0.97
SMALLER = 0.95
SLOWER = 1.1
CONVOLUTIONAL = ("Conv", "Relu", "Clip", "MaxPool", "Add")


def quantise(
    root: Piece, graphs: Mapping[Piece, ModelProto], calibration: Sample, judged: Sample
) -> dict[Piece, ModelProto]:
    """Each piece's graph, in int8 or as it was. The largest are tried first, with the earlier ones as decided."""
    timed = judged.first(TIMED)
    inputs: dict[Piece, list[Feed]] = {piece: [] for piece in root}
    for images, _ in calibration:
        for piece, state in root.feed(images):
            inputs[piece].append(feeds(state))
    for piece, state in root.feed(timed, least=len(timed)):  # For a piece that no image reached.
        inputs[piece] = inputs[piece] or [feeds(state)]

    chosen = dict(graphs)
    current = join(root, graphs)
    reference = _probabilities(current, judged)
    labels = _labels(judged) if judged.held_out else None
    say(f"Judging int8 against fp32 on {len(judged):,} {judged.title}.")
    for piece in sorted(graphs, key=lambda piece: graphs[piece].ByteSize(), reverse=True):
        smaller = quantised(graphs[piece], inputs.pop(piece))
        trial = join(root, chosen | {piece: smaller})
        fault = harm(reference, _probabilities(trial, judged), labels)
        if fault or not _gains(current, trial, timed):
            say(f"{piece.name}: stays in fp32, as int8 {fault or 'gains nothing'}.")
        else:
            say(f"{piece.name}: int8.")
            chosen[piece] = smaller
            current = trial
    return chosen


def harm(fp32: Tensor, int8: Tensor, labels: Tensor | None) -> str | None:
    """What is wrong with int8's probabilities [N, K], if anything. `labels` are given only for held-out images."""
    agreement = _share(int8.argmax(1) == fp32.argmax(1))
    if agreement < MIN_AGREEMENT:
        return f"changes {1 - agreement:.1%} of the answers"
    right = fp32.argmax(1) if labels is None else labels
    lost_probability = float((fp32 - int8).gather(1, right[:, None]).mean())
    if lost_probability > MAX_LOSS:
        return f"lowers the answers' probability by {100 * lost_probability:.1f} points"
    if labels is None:
        return None
    lost_accuracy = _share(fp32.argmax(1) == labels) - _share(int8.argmax(1) == labels)
    return "costs accuracy" if lost_accuracy > MAX_LOSS else None


def _gains(current: ModelProto, trial: ModelProto, images: Tensor) -> bool:
    old, new = milliseconds([current, trial], images)
    smaller = trial.ByteSize() <= SMALLER * current.ByteSize()
    return new <= FASTER * old or (smaller and new <= SLOWER * old)


def comparison(fp32: ModelProto, int8: ModelProto, sample: Sample) -> str:
    """Their size, latency and answers as a table. It has accuracy only for held-out images."""
    models = {"fp32": fp32, "int8": int8}
    answers = {name: _probabilities(model, sample).argmax(1) for name, model in models.items()}
    columns = {
        "": list(models),
        "MB": [f"{model.ByteSize() / 1e6:.2f}" for model in models.values()],
        "ms an image": [f"{latency:.2f}" for latency in milliseconds([fp32, int8], sample.first(TIMED))],
        "agrees with fp32": [f"{_share(answer == answers['fp32']):.2%}" for answer in answers.values()],
    }
    if sample.held_out:
        labels = _labels(sample)
        columns["accuracy"] = [f"{_share(answer == labels):.2%}" for answer in answers.values()]
    alignment = ["left"] + ["right"] * (len(columns) - 1)
    table = tabulate(columns, "keys", "pipe", disable_numparse=True, colalign=alignment)
    text = f"On {len(sample):,} {sample.title}:\n\n{table}\n"
    if _share(answers["int8"] == answers["fp32"]) < MIN_AGREEMENT:
        text += (
            "\nint8 changes more answers here than where it was judged. For a stricter check, add validation images.\n"
        )
    return text


def _share(flags: Tensor) -> float:
    return int(flags.sum()) / len(flags)


def _labels(sample: Sample) -> Tensor:
    return torch.cat([labels for _, labels in sample])


def _probabilities(model: ModelProto, sample: Sample) -> Tensor:
    runner = session(model)
    outputs = [runner.run(["output"], {"images": images.numpy()})[0] for images, _ in sample]
    return torch.from_numpy(np.concatenate(outputs)).softmax(1)


def milliseconds(models: Sequence[ModelProto], images: Tensor, rounds: int = 3) -> list[float]:
    """Each model's mean time for one of these images. They take turns, and each image counts its fastest round."""
    runners = [session(model) for model in models]
    times = torch.zeros(len(models), rounds, len(images))
    for turn in range(rounds):
        for row, image in enumerate(images.contiguous().split(1)):
            for index, runner in enumerate(runners):
                start = time.perf_counter()
                runner.run(["output"], {"images": image.numpy()})
                times[index, turn, row] = 1000 * (time.perf_counter() - start)
    return times.amin(1).mean(1).tolist()


class Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Sequence[Feed]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> Feed | None:
        return next(self.inputs, None)


def quantised(model: ModelProto, inputs: Sequence[Feed]) -> ModelProto:
    """Convolutions get fixed ranges. A transformer's activations have outliers, so its ranges follow each input.

    Weights get seven bits (`reduce_range`). An x86 CPU without VNNI adds products in pairs in 16 bits, which eight
    would overflow: the file would be right on the machine that checked it, and wrong on such a one.
    """
    sizes = {weight.name: math.prod(weight.dims) for weight in model.graph.initializer}
    weights = Counter[str]()
    for node in model.graph.node:
        weights[node.op_type] += sum(sizes.get(name, 0) for name in node.input)
    with TemporaryDirectory() as scratch, quietly():
        source = Path(scratch, "fp32.onnx")
        target = Path(scratch, "int8.onnx")
        onnx.save(model, source)
        if weights["MatMul"] > weights["Conv"]:
            resizing = [node.name for node in model.graph.node if "in0" in node.input]
            quantization.quantize_dynamic(
                source, target, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=resizing
            )
            return onnx.load(target)
        quantization.quantize_static(
            source,
            target,
            Reader(inputs),
            op_types_to_quantize=list(CONVOLUTIONAL),
            nodes_to_exclude=_other_sums(model),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return _with_shape_read_first(onnx.load(target))


def _with_shape_read_first(model: ModelProto) -> ModelProto:
    """In place: the input is multiplied by a 1 that is made from its size, so its shape is read before any other.

    OpenVINO 2026 takes the batch size from the first shape that is read. That would be the first convolution's, between
    its product and its bias, and it then computes that convolution wrongly in int8, with no error.
    """
    for node in model.graph.node:
        node.input[:] = ["same_input" if name == "in0" else name for name in node.input]
    first = [
        helper.make_node("Size", ["in0"], ["numbers"]),
        helper.make_node("Cast", ["numbers"], ["count"], to=TensorProto.FLOAT),
        helper.make_node("Sign", ["count"], ["one"]),
        helper.make_node("Mul", ["in0", "one"], ["same_input"]),
    ]
    for place, node in enumerate(first):
        model.graph.node.insert(place, node)
    return model


def _other_sums(model: ModelProto) -> list[str]:
    """The sums that are no residual connection. They hold variances and log-probabilities, which 8 bits cannot."""
    maps: set[str] = set()
    others = []
    for node in model.graph.node:
        if node.op_type == "Conv" or (node.op_type in CONVOLUTIONAL and not maps.isdisjoint(node.input)):
            maps.update(node.output)
        elif node.op_type == "Add":
            others.append(node.name)
    return others
