"""What splitting the batch costs: single-path inference against a chain of the same MACs."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import product
from typing import Any

import timm
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..core.costs import measure
from ..core.solver import lead
from .timing import Ratio, seconds, take_turns

BATCH_SIZES = (1, 32, 256)
IMAGES_PER_ROUND = 256
# Small batches take turns this often within a round, since a busy machine's speed changes within a second.
IMAGES_PER_TURN = 32
# SeBoW-A's shape, and the paper's B, which splits twice.
TOPOLOGIES = ([[0], [0], [0, 0, 0]], [[0], [0, 0], [0, 0, 1]])


@torch.no_grad()
def single_path_against_chain(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """In fp32, as a tree is loaded, and under the accelerator's mixed precision."""
    device = accelerator.device
    contexts: dict[str, Callable[[], AbstractContextManager]] = {"fp32": nullcontext}
    if accelerator.mixed_precision != "no":
        contexts[accelerator.mixed_precision] = accelerator.autocast
    for (precision, context), parents in product(contexts.items(), TOPOLOGIES):
        tree = timm.create_model("sebow_a_vgg13", width=width, topology=parents, inference="single_path", device=device)
        spread_traffic(tree.eval().to(memory_format=torch.channels_last), sample_images(device))
        # The chain is one path's layers with no routing code. Widths come in steps, so scale its time by MACs.
        path = [*(section[0] for section in tree.learners), tree.global_pool, tree.solvers["3_0"], nn.LogSoftmax(1)]
        chain = copy.deepcopy(nn.Sequential(*path))
        macs = torch.tensor([float(cost.macs) for cost in measure(tree, (3, 32, 32))[1]], device=device)
        scale = macs[tree.trace(sample_images(device)).taken].mean().item() / measure(chain, (3, 32, 32))[0].macs

        for batch_size in BATCH_SIZES:
            turns = max(1, IMAGES_PER_ROUND // max(batch_size, IMAGES_PER_TURN))
            sides = [partial(milliseconds, model, batch_size, device) for model in (tree, chain)]
            with context():
                times = torch.tensor(take_turns(sides, rounds * turns))
            ours, theirs = times.view(2, rounds, turns).mean(2).tolist()
            name = f"single path over chain, {parents}, {precision}, batch {batch_size}"
            yield Ratio(name, "ms a batch", ours, [scale * time for time in theirs])


def sample_images(device: torch.device) -> Tensor:
    """New ones every time, so that the branches meet new batch sizes as they would in use."""
    colours = torch.randn(IMAGES_PER_ROUND, 3, 1, 1)
    return (colours + torch.randn(IMAGES_PER_ROUND, 3, 32, 32)).to(device, memory_format=torch.channels_last)


@torch.no_grad()
def spread_traffic(tree: Any, images: Tensor, exit_shares: Sequence[float] = ()) -> None:
    """An untrained sender gives every image to one child, which is the easy case. Standardise its logits.

    Exits with margins are set to take `exit_shares` of all the images, one share for each.
    """

    def standardise(fc: nn.Linear, inputs: tuple[Tensor]) -> None:
        fc.weight /= (inputs[0] @ fc.weight.T).std(0)[:, None].clamp(min=1e-12)
        fc.bias.copy_(-(inputs[0] @ fc.weight.T).mean(0))

    hooks = [sender.fc.register_forward_pre_hook(standardise) for sender in tree.senders.values()]
    tree.trace(images)
    for hook in hooks:
        hook.remove()

    exits = [(index, solver) for index, solver in enumerate(tree.solvers.values()) if solver.margin >= 0]
    for (index, solver), share in zip(exits, exit_shares, strict=True):
        solver.margin = 0.0
        trace = tree.trace(images)
        leads = lead(trace.solver_output[:, index], tree.num_classes) * (trace.taken == index)
        solver.margin = leads.quantile(1 - share).item()


def milliseconds(model: Callable[[Tensor], object], batch_size: int, device: torch.device) -> float:
    batches = sample_images(device)[: max(batch_size, IMAGES_PER_TURN)].split(batch_size)
    return 1000 * seconds(lambda: [model(batch) for batch in batches], device) / len(batches)
