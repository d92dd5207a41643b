"""What splitting the batch costs: single-path inference against a chain of the same MACs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import timm
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..reports.costs import measure
from ..topology import Topology
from .timing import Ratio, seconds, take_turns

BATCH_SIZES = (1, 32, 256)
IMAGES_PER_ROUND = 256
# SeBoW-A's shape, and the paper's B, which splits twice.
TOPOLOGIES = ([[0], [0], [0, 0, 0]], [[0], [0, 0], [0, 0, 1]])


@torch.no_grad()
def single_path_against_chain(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    device = accelerator.device
    for parents in TOPOLOGIES:
        tree, chain = (
            timm.create_model("sebow_a_vgg13", width=width, topology=shape, inference="single_path", device=device)
            .eval()
            .to(memory_format=torch.channels_last)
            for shape in (parents, Topology.chain(4))
        )
        _spread_traffic(tree, _images(device))
        paths = torch.tensor([float(cost.macs) for cost in measure(tree, (3, 32, 32))[1]], device=device)
        # A chain's widths come in steps, so take the one of equal width and scale its time to the tree's MACs.
        scale = paths[tree.trace(_images(device)).taken].mean().item() / measure(chain, (3, 32, 32))[0].macs
        for batch_size in BATCH_SIZES:
            sides = [partial(_milliseconds, model, batch_size, accelerator) for model in (tree, chain)]
            ours, theirs = take_turns(sides, rounds)
            name = f"single path over chain, {parents}, batch {batch_size}"
            yield Ratio(name, "ms a batch", ours, [scale * time for time in theirs], "1.15x or less")


def _images(device: torch.device) -> Tensor:
    """New ones every time, so that the branches meet new batch sizes as they would in use."""
    colours = torch.randn(IMAGES_PER_ROUND, 3, 1, 1)
    return (colours + torch.randn(IMAGES_PER_ROUND, 3, 32, 32)).to(device, memory_format=torch.channels_last)


def _spread_traffic(tree: Any, images: Tensor) -> None:
    """An untrained sender gives every image to one child, which is the easy case. Standardise its logits."""

    def standardise(fc: Any, inputs: tuple[Tensor]) -> None:
        fc.weight /= (inputs[0] @ fc.weight.T).std(0)[:, None].clamp(min=1e-12)
        fc.bias.copy_(-(inputs[0] @ fc.weight.T).mean(0))

    hooks = [sender.fc.register_forward_pre_hook(standardise) for sender in tree.senders.values()]
    tree.trace(images)
    for hook in hooks:
        hook.remove()


def _milliseconds(model: nn.Module, batch_size: int, accelerator: Accelerator) -> float:
    batches = _images(accelerator.device).split(batch_size)

    def run() -> None:
        with accelerator.autocast():
            for batch in batches:
                model(batch)

    return 1000 * seconds(run, accelerator.device) / len(batches)
