"""Timing that survives a noisy machine: the sides take turns, and each round gives one ratio."""

import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from ..api import export
from ..data.splits import Split
from ..serving.onnx_files import session
from .images import inputs_for


@dataclass(frozen=True)
class Ratio:
    """`ours` over `theirs`, both measured once a round in `unit`."""

    name: str
    unit: str
    ours: Sequence[float]
    theirs: Sequence[float]

    def to_json(self) -> dict[str, object]:
        ratios = [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return {
            "name": self.name,
            "ratio": statistics.median(ratios),
            "range": [min(ratios), max(ratios)],
            "ours": statistics.median(self.ours),
            "theirs": statistics.median(self.theirs),
            "unit": self.unit,
        }

    def __str__(self) -> str:
        text = "{name}: {ratio:.2f}x ({range[0]:.2f} to {range[1]:.2f}); {ours:,.1f} against {theirs:,.1f} {unit}"
        return text.format(**self.to_json())


def seconds(work: Callable[[], object], device: torch.device) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    return timeit.timeit(work, setup="gc.enable()", timer=now, number=1)


@torch.no_grad()
def milliseconds(model: Callable[[Tensor], object], images: Tensor, batch_size: int) -> float:
    """The model's mean time for one of the images."""
    return 1000 * seconds(lambda: [model(batch) for batch in images.split(batch_size)], images.device) / len(images)


def onnx_timer(model: nn.Module, images: Split) -> Callable[[], float]:
    """A side for `take_turns`: the model's milliseconds in onnxruntime, for one image at a time."""
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        export(model, path)
        runner = session(path)
    inputs = inputs_for(model, images).contiguous()
    return partial(milliseconds, lambda image: runner.run(None, {"images": image.numpy()}), inputs, 1)


def take_turns(sides: Sequence[Callable[[], float]], rounds: int) -> list[list[float]]:
    """Each side's measurements, after one round of warming up. The order reverses every round, to cancel drift."""
    results: list[list[float]] = [[] for _ in sides]
    for turn in range(rounds + 1):
        order = list(zip(sides, results, strict=True))
        for side, values in reversed(order) if turn % 2 else order:
            values.append(side())
    return [values[1:] for values in results]
