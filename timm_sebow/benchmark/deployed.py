"""The lean tree in its deployment form, against itself as loaded and against its mother."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import timm
import torch
from accelerate import Accelerator

from ..deployment.folding import deploy
from .inference import milliseconds, sample_images, spread_traffic
from .timing import Ratio, take_turns

BATCH_SIZES = (1, 256)


@torch.no_grad()
def deployed_against_mother(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """The tree has its own width. Of the mother only the convolutions run, as its classifier is built for ImageNet."""
    device = accelerator.device
    precision = "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
    tree = timm.create_model("sebow_lean_vgg13", inference="single_path", device=device).eval()
    spread_traffic(tree, sample_images(device))
    mother = cast(Any, timm.create_model("vgg13_bn", device=device)).features
    mother.pretrained_cfg = tree.pretrained_cfg
    models = deploy(tree, precision=precision), tree, deploy(mother, precision=precision)
    for size in BATCH_SIZES:
        ours, loaded, original = take_turns([partial(milliseconds, model, size, device) for model in models], rounds)
        yield Ratio(f"lean tree as loaded over deployed in {precision}, batch {size}", "ms a batch", loaded, ours)
        name = f"vgg13_bn's convolutions over the lean tree, both deployed in {precision}, batch {size}"
        yield Ratio(name, "ms a batch", original, ours, "4x or more" if size == 256 else "")
