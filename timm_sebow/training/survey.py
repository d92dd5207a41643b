"""Where each image of a split went, collected during an evaluation."""

from dataclasses import dataclass

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor

from ..models import Trace
from ..models.exits import lead


@dataclass(frozen=True)
class Survey:
    """Single-path outcomes of n images, in the split's order."""

    labels: Tensor  # [n]
    taken: Tensor  # [n]: the solver
    predicted: Tensor  # [n]
    sureness: Tensor  # [n]: the reach of that solver, times its probability for the true class
    node_reach: Tensor  # [n, nodes]
    leads: Tensor  # [n, solvers]: of each one's best class over its next
    losses: Tensor  # [n, solvers]

    def class_traffic(self, solvers: int, classes: int) -> list[list[int]]:
        """For each solver, the number of images of each class that it got."""
        return (self.taken * classes + self.labels).bincount(minlength=solvers * classes).view(solvers, -1).tolist()

    def class_reach(self, classes: int) -> list[list[float]]:
        """For each node, the mean reach of each class's images."""
        sums = torch.zeros(classes, self.node_reach.shape[1]).index_add(0, self.labels, self.node_reach)
        return (sums.T / self.labels.bincount(minlength=classes).clamp(min=1)).double().round(decimals=3).tolist()


class Surveyor:
    """Give it to `evaluate` as `watch`."""

    def __init__(self) -> None:
        self.batches: list[list[Tensor]] = []

    def __call__(self, trace: Trace, labels: Tensor) -> None:
        rows = torch.arange(len(labels), device=labels.device)
        output = trace.solver_output[rows, trace.taken]
        reach = trace.solver_reach[rows, trace.taken].nan_to_num(neginf=0)  # An exit with a margin has none.
        sureness = (reach + output[rows, labels]).exp()
        each = lead(trace.solver_output, output.shape[1]), -trace.solver_output[rows, :, labels]
        columns = (labels, trace.taken, output.argmax(1), sureness, trace.node_reach.exp(), *each)
        self.batches.append([column.cpu() for column in columns])

    def finish(self, images: int, accelerator: Accelerator) -> Survey:
        """Every process saw every n-th image, and gets them all."""
        rows = torch.arange(images)[accelerator.process_index :: accelerator.num_processes]
        own = [rows, *map(torch.cat, zip(*self.batches, strict=True))]
        rows, *columns = (torch.cat(parts) for parts in zip(*gather_object([own] if len(rows) else []), strict=True))
        return Survey(*(column[rows.argsort()] for column in columns))
