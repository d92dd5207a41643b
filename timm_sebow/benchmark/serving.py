"""One picture at a time: what `predict` adds to a model, and what a deployed look tree saves."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import timm
import torch
from accelerate import Accelerator
from PIL import Image
from torch import Tensor, nn

from ..api import predict
from ..core.costs import measure
from ..data.pictures import Preprocessing, data_config
from ..data.sources import load_data
from ..looks.backbones import Look
from ..looks.model import LookTree
from ..runs.saved.loading import load_model
from ..serving.deploy import deploy
from ..serving.dials import set_inference
from .images import made_up_pictures, sample_pictures
from .settings import BenchmarkConfig
from .timing import Ratio, milliseconds, seconds, take_turns

PICTURES = 40
LOOKS = ("mobilenetv3_large_100.ra_in1k@160", "vit_small_patch14_dinov2.lvd142m@168")
# The share of the pictures that the untrained look tree sends past its first look: about that of one for Caltech-101.
ONWARD = 0.2


@torch.no_grad()
def serving_costs(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """In fp32, for `--model`. Without `--data`, on made-up pictures, and for an untrained look tree too."""
    device = accelerator.device
    models = {}
    if config.data is None:
        pictures = made_up_pictures(PICTURES)
        models["an untrained look tree"] = _untrained_look_tree(config.looks or LOOKS, pictures)
    else:
        splits = load_data(config.data).splits
        pictures = sample_pictures(splits.get("test") or next(iter(splits.values())), 4 * PICTURES)
    models[str(config.model)] = load_model(config.model).eval()

    for title, model in models.items():
        model.to(device)
        set_inference(model, "single_path")
        yield _predict_against_bare(title, model, pictures, device, config.rounds)
        if isinstance(model, LookTree):
            yield from _probe_against_tree(title, model, pictures, device, config.rounds)


def _untrained_look_tree(looks: Sequence[str], pictures: Sequence[Image.Image]) -> LookTree:
    deepened = [Look.resolve(look).deepened().to_json() for look in looks]
    tree = timm.create_model("sebow_look_tree", looks=deepened, num_classes=100, threshold=0.0).eval()
    confidences = tree.answer(_inputs(tree, pictures)).output.amax(1).exp()
    tree.set_threshold(float(confidences.quantile(ONWARD)))
    return tree


def _inputs(model: nn.Module, pictures: Sequence[Image.Image]) -> Tensor:
    return torch.stack(list(map(Preprocessing(data_config(model)), pictures)))


def _predict_against_bare(
    title: str, model: nn.Module, pictures: Sequence[Image.Image], device: torch.device, rounds: int
) -> Ratio:
    """The sides take turns for each picture, as a busy machine's speed changes by more than they differ."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    grey = data_config(model)["input_size"][0] == 1

    def bare(picture: Image.Image) -> int:
        return int(model(transform(picture.convert("L") if grey else picture)[None].to(device)).argmax())

    def timed(classify: Callable[[Image.Image], object], picture: Image.Image) -> float:
        return 1000 * seconds(partial(classify, picture), device)

    sides: list[Callable[[Image.Image], object]] = [partial(predict, model), bare]
    times = [take_turns([partial(timed, side, picture) for side in sides], rounds) for picture in pictures]
    ours, theirs = torch.tensor(times).mean(0).tolist()
    return Ratio(f"predict over timm's transform and the model, {title}", "ms a picture", ours, theirs)


def _probe_against_tree(
    title: str, tree: LookTree, pictures: Sequence[Image.Image], device: torch.device, rounds: int
) -> Iterator[Ratio]:
    """The probe is the tree's last look alone. Its weights make no difference to its time, so they are random."""
    probe = timm.create_model("sebow_look_tree", looks=[tree.looks[-1].to_json()], num_classes=tree.num_classes)
    probe.to(device).eval()
    probe_images = _inputs(probe, pictures).to(device)
    tree_images = _inputs(tree, pictures).to(device)

    probe_macs = measure(probe, probe_images.shape[1:])[0].macs
    paths = measure(tree, tree_images.shape[1:])[1]
    tree_macs = sum(paths[look].macs for look in tree.answer(tree_images).taken.tolist()) / len(pictures)
    yield Ratio(f"MACs, the last look's probe over {title}", "million", [probe_macs / 1e6], [tree_macs / 1e6])

    sides = [
        partial(milliseconds, deploy(probe, precision="fp32"), probe_images, 1),
        partial(milliseconds, deploy(tree, precision="fp32"), tree_images, 1),
    ]
    probe_ms, tree_ms = take_turns(sides, rounds)
    yield Ratio(f"time at batch 1, both deployed, the last look's probe over {title}", "ms an image", probe_ms, tree_ms)
