"""The order in which an epoch draws the training images."""

import math

import torch
from torch import Tensor

# Classes count as equal while the largest has no more than this many times the images of the smallest.
NEARLY_EQUAL = 1.25


def epoch_order(labels: Tensor, balance: bool, generator: torch.Generator) -> Tensor:
    """As many rows as labels. With `balance`, classes get equal shares, and an image recurs only after its class."""
    order = torch.randperm(len(labels), generator=generator)
    counts = labels.unique(return_counts=True)[1]
    if not balance or counts.max() <= NEARLY_EQUAL * counts.min():
        return order
    share = math.ceil(len(labels) / len(counts))
    classes = order[labels[order].argsort(stable=True)].split(counts.tolist())
    drawn = torch.cat([rows[torch.arange(share) % len(rows)] for rows in classes])
    return drawn[torch.randperm(len(drawn), generator=generator)[: len(labels)]]
