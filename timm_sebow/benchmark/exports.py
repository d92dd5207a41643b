"""A trained tree in onnxruntime, on real images: in fp32 and int8, against the plain graph of its accuracy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import timm
import torch
from accelerate import Accelerator
from torch import Tensor

from ..api import export
from ..data.sources import load_data
from ..errors import InputError
from ..looks.model import LookTree
from ..progress import say
from ..runs.matching import renumbered
from ..runs.saved.loading import load_model
from ..serving.onnx_files import session
from .images import CPU, sample, shuffled_rows
from .settings import BenchmarkConfig
from .timing import Ratio, milliseconds, seconds, take_turns

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

TIMED = 256


def exports_on_data(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """A look tree's rival is a probe on its last look, and a SeBoW tree's is its own multi-path graph."""
    data = load_data(config.data)
    if "test" not in data.splits:
        raise InputError("The export benchmark needs data with a test split.")
    tree = load_model(config.model).eval()
    if isinstance(tree, LookTree):
        # Its weights make no difference to its time, so they are random.
        rival = timm.create_model("sebow_look_tree", looks=[tree.looks[-1].to_json()], num_classes=tree.num_classes)
        title = "a plain probe"
        batch_sizes = [1]
    else:
        rival = tree
        title = "the multi-path graph"
        batch_sizes = [1, 32]

    with TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.onnx") for name in ("fp32", "int8", "rival")]
        say(f"Exporting in fp32 took {seconds(partial(export, tree, paths[0]), CPU):.0f} s.")
        export(tree, paths[1], int8=True, data=config.data)
        export(rival, paths[2], "multi_path")
        yield Ratio("file size, int8 over fp32", "MB", [paths[1].stat().st_size / 1e6], [paths[0].stat().st_size / 1e6])
        runners = [session(path) for path in paths]

    test = renumbered(data.splits["test"], data.class_names, tree)
    images = sample(tree, test, len(test)).contiguous()
    labels = torch.tensor(test.labels[shuffled_rows(test, len(test))])

    def accuracy(runner: "InferenceSession") -> float:
        predicted = torch.cat([answers(runner, batch).argmax(1) for batch in images.split(32)])
        return 100 * float((predicted == labels).float().mean())

    yield Ratio("test accuracy, int8 over fp32", "%", [accuracy(runners[1])], [accuracy(runners[0])])
    inputs = [images[:TIMED], images[:TIMED], sample(rival, test, TIMED).contiguous()]
    for size in batch_sizes:
        sides = [
            partial(milliseconds, partial(answers, runner), x, size) for runner, x in zip(runners, inputs, strict=True)
        ]
        fp32_ms, int8_ms, rival_ms = take_turns(sides, config.rounds)
        yield Ratio(f"time at batch {size}, {title} over fp32", "ms an image", rival_ms, fp32_ms)
        yield Ratio(f"time at batch {size}, {title} over int8", "ms an image", rival_ms, int8_ms)
        yield Ratio(f"time at batch {size}, fp32 over int8", "ms an image", fp32_ms, int8_ms)


def answers(runner: "InferenceSession", images: Tensor) -> Tensor:
    return torch.from_numpy(runner.run(None, {"images": images.numpy()})[0])
