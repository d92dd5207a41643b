"""Single-path inference that also follows a sender's second choice, where the sender is unsure."""

from typing import Any

import torch
from torch import Tensor


def followed(choice: Tensor, second_branch: float) -> Tensor:
    """Log-probabilities [B, N] -> the same over the choices that are followed, and -inf for the others."""
    first = torch.zeros_like(choice).scatter(1, choice.argmax(1, keepdim=True), 1.0)
    if second_branch >= 0.5:
        return first.log()
    rest = choice + (1 - first).log()
    likely = (rest.amax(1, keepdim=True).exp() > second_branch).to(first.dtype)
    return (choice + first.scatter_add(1, rest.argmax(1, keepdim=True), likely).log()).log_softmax(1)


def hedged_paths(tree: Any, x: Tensor) -> Tensor:
    """Images [B, C, H, W] -> log-probabilities [B, K]: Eq. 3 over the solvers that each image meets."""
    learners = [learner for section in tree.learners for learner in section]
    solvers = list(tree.solvers.values())
    output = x.new_full((len(x), tree.num_classes), -torch.inf, dtype=torch.float32)

    def run(target: int, maps: Tensor, rows: Tensor, reach: Tensor) -> None:
        if target >= len(learners):
            answer = solvers[target - len(learners)](tree.global_pool(maps)).float().log_softmax(1)
            output[rows] = output[rows].logaddexp(reach[:, None] + answer)
            return
        maps = learners[target](maps)
        if len(tree.targets[target]) == 1:
            run(tree.targets[target][0], maps, rows, reach)
            return
        weights = tree.weigh(target, tree.choose(target, maps), True)
        for child, weight in zip(tree.targets[target], weights.T, strict=True):
            if len(wanted := (weight != -torch.inf).nonzero()[:, 0]):
                run(child, maps[wanted], rows[wanted], (reach + weight)[wanted])

    run(0, x, torch.arange(len(x), device=x.device), output.new_zeros(len(x)))
    return output.to(x.dtype)
