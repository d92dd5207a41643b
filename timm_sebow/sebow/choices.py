"""What a node's choices count for: senders' first and second choices, and exits that decide for themselves."""

import math

import torch
from torch import Tensor

MAX_MARGIN = 1000.0


def followed(choice: Tensor, second_branch: float) -> Tensor:
    """Log-probabilities [B, N] -> the same over the choices that are followed, and -inf for the others."""
    first = torch.zeros_like(choice).scatter(1, choice.argmax(1, keepdim=True), 1.0)
    if second_branch >= 0.5:
        return first.log()
    rest = choice + (1 - first).log()
    likely = (rest.amax(1, keepdim=True).exp() > second_branch).to(first.dtype)
    return (choice + first.scatter_add(1, rest.argmax(1, keepdim=True), likely).log()).log_softmax(1)


def with_sure_exit(children: Tensor, surplus: Tensor) -> Tensor:
    """Log-probabilities [B, N] -> [B, N + 1], where the exit comes first just if its `surplus` [B] is over 0."""
    return torch.cat([children - children.amax(1, keepdim=True), surplus.unsqueeze(1)], 1).log_softmax(1)


def with_even_exit(children: Tensor, share: float = 0.2) -> Tensor:
    """The same for training: the exit gets a fixed share of every image, so that all solvers learn from all images."""
    return torch.cat([children + math.log(1 - share), torch.full_like(children[:, :1], math.log(share))], 1)


def with_whole_exit(children: Tensor, leaves: Tensor) -> Tensor:
    """The same for an answer: the exit has all of an image where `leaves` [B, 1] is 1, and none where it is 0."""
    return torch.cat([children + (1 - leaves).log(), leaves.log()], 1)


def leaving(choice: Tensor, second_branch: float) -> Tensor:
    """[B, N + 1] -> [B, 1]: 1 where, between the exit and the best child, the child has under this probability."""
    onward = (choice[:, :-1].amax(1, keepdim=True) - choice[:, -1:]).sigmoid()
    return (onward < second_branch).to(choice.dtype)
