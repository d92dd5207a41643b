"""Single-path inference in the form that `torch.export` can capture: with no Python branch on the data."""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .tree import Tree


def single_path_graph(tree: "Tree", x: Tensor) -> Tensor:
    """Images [B, C, H, W] -> log-probabilities [B, K].

    Each sender gathers a branch's images by index, and the branch is the body of a conditional that runs if there are
    any. So the graph holds every branch, whatever the example input does, and runs only those that are taken.
    """
    learners = [learner for section in tree.learners for learner in section]
    solvers = list(tree.solvers.values())

    def run(target: int, maps: Tensor) -> Tensor:
        if target >= len(learners):
            return solvers[target - len(learners)](tree.global_pool(maps)).float()
        maps = learners[target](maps)
        if len(tree.targets[target]) == 1:
            return run(tree.targets[target][0], maps)
        picked = tree.choose(target, maps).argmax(1)
        logits = maps.new_zeros(maps.shape[0], tree.num_classes, dtype=torch.float32)
        for option, child in enumerate(tree.targets[target]):
            wanted = picked == option
            logits = torch.cond(wanted.any(), partial(branch, child), skip, (maps, wanted, logits))
        return logits

    def branch(target: int, maps: Tensor, wanted: Tensor, logits: Tensor) -> Tensor:
        rows = wanted.nonzero()[:, 0]
        torch._check(rows.shape[0] > 0)
        return logits.index_copy(0, rows, run(target, maps.index_select(0, rows)))

    def skip(maps: Tensor, wanted: Tensor, logits: Tensor) -> Tensor:
        return logits.clone()

    return run(0, x).log_softmax(1).to(x.dtype)
