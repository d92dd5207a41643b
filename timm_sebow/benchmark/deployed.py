"""The lean tree in its deployment form, against itself as loaded and its mother. And what routing costs there."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import timm
import torch
from accelerate import Accelerator
from torch import nn

from ..serving.deploy import deploy
from .inference import milliseconds, sample_images, spread_traffic
from .timing import Ratio, seconds, take_turns

BATCH_SIZES = (1, 256)
SMALL = {"width": [16, 24, 48, 112], "topology": [[0], [0], [0, 0, 0]], "exits": [[1, 0], [2, 0]]}


@torch.no_grad()
def deployed_against_mother(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """The tree has its own width. Of the mother only the convolutions run, as its classifier is built for ImageNet."""
    device = accelerator.device
    precision = "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
    tree = timm.create_model("sebow_lean_vgg13", inference="single_path", device=device).eval()
    spread_traffic(tree, sample_images(device))
    mother = _vgg_convolutions(device)
    mother.pretrained_cfg = tree.pretrained_cfg
    models = deploy(tree, precision=precision), tree, deploy(mother, precision=precision)
    for size in BATCH_SIZES:
        ours, loaded, original = take_turns([partial(milliseconds, model, size, device) for model in models], rounds)
        yield Ratio(f"lean tree as loaded over deployed in {precision}, batch {size}", "ms a batch", loaded, ours)
        name = f"vgg13_bn's convolutions over the lean tree, both deployed in {precision}, batch {size}"
        yield Ratio(name, "ms a batch", original, ours)
    small = timm.create_model("sebow_lean_vgg13", **SMALL, exit_margins=[1, 1], device=device).eval()
    spread_traffic(small, sample_images(device), [0.3, 0.35])
    for title, model in (("lean tree", tree), ("small tree with exits", small)):
        yield _routing(title, deploy(model, precision="fp32"), device, rounds)


def _vgg_convolutions(device: torch.device) -> nn.Module:
    """With random weights. The classifier's 120 million are never made."""
    vgg = timm.create_model("vgg13_bn", device="meta")
    features = vgg.features.to_empty(device=device)
    for layer in features:
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            layer.reset_parameters()
    return features


def _routing(title: str, deployed: Any, device: torch.device, rounds: int) -> Ratio:
    """Against the very layers that each image meets, chained with no routing between them."""
    tree = deployed.folded
    images = sample_images(device)[:64].split(1)
    chains = [
        nn.Sequential(
            *(tree.learners[s][j] for s, j in tree.topology.path(end)), tree.global_pool, solver, nn.LogSoftmax(1)
        )
        for end, solver in zip(tree.topology.solvers, tree.solvers.values(), strict=True)
    ]
    own = [chains[int(tree.route(image)[1])] for image in images]

    def timed(models: Sequence[nn.Module]) -> float:
        return 1000 * seconds(lambda: [model(x) for model, x in zip(models, images, strict=True)], device) / len(images)

    ours, theirs = take_turns([partial(timed, [deployed] * len(images)), partial(timed, own)], rounds)
    return Ratio(f"deployed {title} over chains of its paths, batch 1", "ms a batch", ours, theirs)
