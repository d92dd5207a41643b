"""int8, piece by piece: each is calibrated on the images that reach it, and stays in fp32 unless int8 is worth it."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
from onnx import ModelProto
from onnxruntime import quantization
from torch import Tensor

from ..progress import progress_bar, say
from .graphs import feeds, join, quietly, session
from .pieces import Piece

Batches = Callable[[], Iterator[tuple[Tensor, Tensor]]]
"""Yields a split's inputs and labels."""
Graphs = dict[Piece, ModelProto]
# The most that int8 may cost: of accuracy, and of the true class's mean probability, which is less noisy.
MAX_LOSS = 0.005
# A piece is worth it if it makes the model this much faster, or the file this much smaller and the model hardly slower.
FASTER, SMALLER, SLOWER = 0.97, 0.95, 1.1


@dataclass(frozen=True)
class Score:
    accuracy: float
    probability: float


def score(model: ModelProto, batches: Batches) -> Score:
    runner, right, sure = session(model), list[float](), list[float]()
    for images, labels in batches():
        output = torch.from_numpy(runner.run(["output"], {"images": images.contiguous().numpy()})[0]).softmax(1)
        right += (output.argmax(1) == labels).tolist()
        sure += output.gather(1, labels[:, None])[:, 0].tolist()
    return Score(statistics.mean(right), statistics.mean(sure))


def milliseconds(models: Sequence[ModelProto], images: Tensor, rounds: int = 3) -> list[float]:
    """Each model's mean time for one of these images. They take turns, and each image counts its fastest round."""
    runners, times = list(map(session, models)), torch.zeros(len(models), rounds, len(images))
    for turn in range(rounds):
        for row, image in enumerate(images.contiguous().split(1)):
            for index, runner in enumerate(runners):
                start = time.perf_counter()
                runner.run(["output"], {"images": image.numpy()})
                times[index, turn, row] = 1000 * (time.perf_counter() - start)
    return times.amin(1).mean(1).tolist()


def quantise(
    root: Piece, graphs: Mapping[Piece, ModelProto], calibration: Batches, held_out: Batches, timed: Tensor
) -> Graphs:
    """The largest pieces are tried first, each with the earlier ones as they were decided."""
    seen: dict[Piece, list[Any]] = {piece: [] for piece in root}
    for images, _ in calibration():
        for piece, state in root.feed(images):
            seen[piece].append(feeds(state))
    for piece, state in root.feed(timed, least=len(timed)):  # For a piece that no image reached.
        seen[piece] = seen[piece] or [feeds(state)]

    chosen, current = dict(graphs), join(root, graphs)
    before = score(current, held_out)
    with progress_bar("Quantising", len(graphs)) as bar:
        for piece in sorted(graphs, key=lambda each: -graphs[each].ByteSize()):
            smaller = _quantised(graphs[piece], seen.pop(piece))
            trial = join(root, chosen | {piece: smaller})
            after, (old, new) = score(trial, held_out), milliseconds([current, trial], timed)
            if max(before.accuracy - after.accuracy, before.probability - after.probability) > MAX_LOSS:
                say(f"{piece.name}: stays in fp32, as int8 costs accuracy.")
            elif new > FASTER * old and (new > SLOWER * old or trial.ByteSize() > SMALLER * current.ByteSize()):
                say(f"{piece.name}: stays in fp32, as int8 gains nothing.")
            else:
                say(f"{piece.name}: int8.")
                chosen[piece], current = smaller, trial
            bar.update()
    return chosen


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Sequence[Any]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> Any:
        return next(self.inputs, None)


def _quantised(model: ModelProto, inputs: Sequence[Any]) -> ModelProto:
    """Convolutions get fixed ranges. A transformer's activations have outliers, so its ranges follow each input."""
    sizes, weights = {each.name: math.prod(each.dims) for each in model.graph.initializer}, Counter[str]()
    for node in model.graph.node:
        weights[node.op_type] += sum(sizes.get(name, 0) for name in node.input)
    with TemporaryDirectory() as scratch, quietly():
        source, target = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        onnx.save(model, source)
        if weights["MatMul"] > weights["Conv"]:
            quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True)
        else:
            kinds = ["Conv", "Relu", "Clip", "MaxPool", "Add"]
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                source, target, _Reader(inputs), op_types_to_quantize=kinds, per_channel=True, activation_type=unsigned
            )
        return onnx.load(target)
