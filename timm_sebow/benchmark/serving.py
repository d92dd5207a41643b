"""What a trained tree costs to serve: in torch, and as an exported file in onnxruntime."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import nn

from ..api import export, predict
from ..data.pictures import data_config, decode
from ..data.splits import Data
from ..looks.model import LookTree
from ..runs.saved.loading import load_model
from ..serving.classifier import set_inference
from ..serving.deploy import deploy
from ..training.runtime import chosen_device
from .rivals import untrained_probe
from .settings import BenchmarkConfig
from .timing import Ratio, images_to_time, inputs_for, milliseconds, seconds, take_turns

TIMED_IMAGES = 160


@torch.no_grad()
def serving_costs(config: BenchmarkConfig, data: Data, scratch: Path) -> Iterator[Ratio]:
    """For one image at a time, in fp32: what `predict` adds to a model, and what a deployed look tree saves."""
    device = chosen_device(config)
    images = images_to_time(data, TIMED_IMAGES)
    tree = load_model(config.model).to(device).eval()
    set_inference(tree, "single_path")
    yield _predict_against_timm(tree, [decode(file) for file in images.images["image"]], device, config.rounds)

    if isinstance(tree, LookTree):
        probe = untrained_probe(tree.looks[-1], tree.num_classes).to(device)
        models = [deploy(probe), deploy(tree)]
        sides = [partial(milliseconds, model, inputs_for(model, images).to(device), 1) for model in models]
        probe_ms, tree_ms = take_turns(sides, config.rounds)
        yield Ratio("time when deployed, a probe on the last look over the tree", "ms an image", probe_ms, tree_ms)


def _predict_against_timm(model: nn.Module, pictures: list[Image.Image], device: torch.device, rounds: int) -> Ratio:
    """The sides take turns for each picture, as a busy machine's speed changes by more than they differ."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    is_grey = data_config(model)["input_size"][0] == 1

    def classify_with_timm(picture: Image.Image) -> int:
        return int(model(transform(picture.convert("L") if is_grey else picture)[None].to(device)).argmax())

    def timed(classify: Callable[[Image.Image], object], picture: Image.Image) -> float:
        return 1000 * seconds(partial(classify, picture), device)

    sides: list[Callable[[Image.Image], object]] = [partial(predict, model), classify_with_timm]
    times = [take_turns([partial(timed, side, picture) for side in sides], rounds) for picture in pictures]
    ours, theirs = torch.tensor(times).mean(0).tolist()
    return Ratio("predict over timm's transform and the model", "ms an image", ours, theirs)


def export_costs(config: BenchmarkConfig, data: Data, scratch: Path) -> list[Ratio]:
    """An export in int8 prints the size, speed and accuracy of both files, so no ratio is needed."""
    export(config.model, scratch / "int8.onnx", int8=True, data=config.data)
    return []
