"""A trained tree in onnxruntime, on real images: in fp32 and int8, against the plain graph of its accuracy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from ..api import export
from ..config.benchmark import BenchmarkConfig
from ..data.sources import load_data
from ..errors import InputError
from ..hub.loading import load_model
from ..looks.mothers import look_tree
from ..models import LookTree
from ..runs.evaluate import renumbered
from .fitting import CPU, sample
from .timing import Ratio, milliseconds, seconds, take_turns

TIMED = 256


def exports_on_data(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """A look tree's rival is a probe on its last look, and a SeBoW tree's is its own multi-path graph."""
    from ..deployment.graphs import session

    data, tree = load_data(config.data), load_model(config.model).eval()
    if "test" not in data.splits:
        raise InputError("The export benchmark needs data with a test split.")
    looks = isinstance(tree, LookTree)
    rival, title = (
        (look_tree(tree.looks[-1:], tree.num_classes), "a plain probe") if looks else (tree, "the multi-path graph")
    )
    with TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.onnx") for name in ("fp32", "int8", "rival")]
        exporting = seconds(partial(export, tree, paths[0]), CPU)
        export(tree, paths[1], int8=True, data=config.data)
        export(rival, paths[2], "multi_path")
        sizes, runners = [path.stat().st_size / 1e6 for path in paths], [session(path.read_bytes()) for path in paths]

    test = renumbered(data.splits["test"], data.class_names, tree)
    images = sample(tree, test, len(test)).contiguous()
    labels = torch.tensor(test.labels)[torch.randperm(len(test), generator=torch.Generator().manual_seed(0))]
    outputs = (torch.cat([answers(each, x) for x in images.split(32)]) for each in runners[:2])
    fp32, int8 = (100 * float((each.argmax(1) == labels).float().mean()) for each in outputs)
    yield Ratio("export time over 30 s", "s", [exporting], [30.0], "1x or less")
    yield Ratio("file size, int8 over fp32", "MB", [sizes[1]], [sizes[0]], "a third or less, or 45 MB for a look tree")
    yield Ratio("test accuracy, int8 over fp32", "%", [int8], [fp32], "within 0.5 points")
    inputs = [images[:TIMED], images[:TIMED], sample(rival, test, TIMED).contiguous()]
    for size in (1,) if looks else (1, 32):
        sides = [
            partial(milliseconds, partial(answers, runner), x, size) for runner, x in zip(runners, inputs, strict=True)
        ]
        fp32_ms, int8_ms, rival_ms = take_turns(sides, config.rounds)
        yield Ratio(
            f"time at batch {size}, {title} over fp32",
            "ms an image",
            rival_ms,
            fp32_ms,
            f"{2.5 if looks else 1.5}x or more",
        )
        yield Ratio(
            f"time at batch {size}, {title} over int8", "ms an image", rival_ms, int8_ms, "3.5x or more" * looks
        )
        yield Ratio(f"time at batch {size}, fp32 over int8", "ms an image", fp32_ms, int8_ms, "more than 1x")


def answers(runner: Any, images: Tensor) -> Tensor:
    return torch.from_numpy(runner.run(None, {"images": images.numpy()})[0])
