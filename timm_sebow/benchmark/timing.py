"""Measuring on real images, since a route depends on them. On a noisy machine, the sides of a ratio take turns."""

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
from ..data.pictures import data_config
from ..data.splits import Data, Split
from ..errors import InputError
from ..input_config import InputConfig
from ..serving.onnx_files import session
from ..training.evaluation import Pass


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


def split_to_test_on(data: Data) -> Split:
    if "test" not in data.splits:
        raise InputError(f"This part of the benchmark needs a test split, and {data.name} has none.")
    return data.splits["test"]


def images_to_time(data: Data, count: int) -> Split:
    """A fixed random sample, of the test split if there is one."""
    split = data.splits.get("test") or next(iter(data.splits.values()))
    return split.select((torch.randperm(len(split), generator=torch.Generator().manual_seed(0)) < count).numpy())


def outputs(model: Callable[[Tensor], Tensor], config: InputConfig, split: Split) -> Tensor:
    """For the images in their order, on the CPU."""
    return Pass.alone(split, config).collect(lambda images, _: {"output": model(images)})["output"]


def inputs_for(model: nn.Module, split: Split) -> Tensor:
    return outputs(nn.Identity(), data_config(model), split)
