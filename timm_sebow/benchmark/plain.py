"""The supernet as the paper's formulas read: the benchmark's baseline, and the tests' reference."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from ..machine import keep_freed_memory
from ..sebow.network import node_key
from ..sebow.supernet import Supernet
from .timing import seconds


def plain_forward(supernet: Supernet, images: Tensor) -> Tensor:
    """Eq. 3 and 4 in Python loops over the learners: images [B, C, H, W] -> probabilities [B, K]."""
    maps = [supernet.learners[0][0](images)]
    reach: list[Any] = [images.new_ones(len(images))]
    for section in range(1, len(supernet.counts)):
        receivers = supernet.receivers[section]
        learners = supernet.learners[section]
        sent = [supernet.senders[node_key((section - 1, k))](source).exp() for k, source in enumerate(maps)]
        reach = [sum(above * sent[k][:, j] for k, above in enumerate(reach)) for j in range(len(learners))]
        if receivers.logits is None:
            inputs = maps * len(learners)
        else:
            inputs = [
                sum(h * source for h, source in zip(row, maps, strict=True))
                for row in receivers.sample(receivers.logits)
            ]
        maps = [learner(x) for learner, x in zip(learners, inputs, strict=True)]
    solved = [solver(x.mean((2, 3))).softmax(1) for solver, x in zip(supernet.solvers.values(), maps, strict=True)]
    return torch.stack([leaf[:, None] * output for leaf, output in zip(reach, solved, strict=True)]).sum(0)


@cache
def _plain_step(width: int, batch_size: int, device: torch.device, threads: int) -> Callable[[], None]:
    torch.set_num_threads(threads)
    supernet = timm.create_model("sebow_a_vgg13_supernet", width=width, device=device)
    optimizer = torch.optim.SGD(supernet.parameters(), lr=0.01, momentum=0.9, nesterov=True)
    images = torch.randn(batch_size, 3, 32, 32, device=device)
    labels = torch.randint(10, (batch_size,), device=device)

    def step() -> None:
        F.nll_loss(plain_forward(supernet, images).log(), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _time_step(width: int, batch_size: int, device: torch.device, threads: int) -> float:
    return seconds(_plain_step(width, batch_size, device, threads), device)


@contextmanager
def plain_stepper(
    width: int, batch_size: int, device: torch.device, keep_memory: bool
) -> Iterator[Callable[[], float]]:
    """Yield a function that takes one fp32, NCHW, SGD step and returns its images per second.

    It runs in a fresh process, because the allocator's setting is part of what is compared and cannot be undone.
    """
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=keep_freed_memory if keep_memory else None) as pool:
        step = partial(_time_step, width, batch_size, device, torch.get_num_threads())
        yield lambda: batch_size / pool.submit(step).result()
