"""Fit a forest to a table, and apply it, a batch at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from ..layer import Forest
from .growth import grow
from .scaling import Scaling
from .sweep import Sweep

# Values per working array. Trees are independent, so they train in groups small enough for the processor's cache.
GROUP_VALUES = 2**20
# The rows that place new splits.
GROWTH_ROWS = 1024


@dataclass(frozen=True)
class Schedule:
    """The trees grow in the first half of the steps, and the learning rate falls to zero in the second.

    Args:
        rounds, max_features: See `Forest`.
        window: The leaves' running counts remember about this many rows.
        noise: The standard deviation of the noise on the scaled inputs, which keeps splits from fitting single rows.
        views: [V, columns]: orders of the columns, of which each row is shown in a random one.
    """

    rounds: list[int]
    max_features: int
    steps: int
    batch_size: int
    learning_rate: float
    window: float
    noise: float
    views: Tensor | None = None


def fit_forest(
    table: np.ndarray,
    labels: np.ndarray,
    scaling: Scaling,
    features: Tensor,
    schedule: Schedule,
    generator: Generator,
    done: Callable[[int], object],
) -> Forest:
    """Labels run from 0, and `features` [T, F] are each tree's columns. `done` hears of each number of trees fitted."""
    classes = int(labels.max()) + 1
    values = len(features) * max(sum(schedule.rounds), features.shape[1]) * max(schedule.batch_size, classes)
    groups = []
    for group in features.tensor_split(min(len(features), math.ceil(values / GROUP_VALUES))):
        forest = Forest(group, classes, schedule.rounds[:1], schedule.max_features, generator)
        _train(forest, table, labels, scaling, schedule, generator)
        groups.append(forest.state_dict())
        done(len(group))
    state = {name: torch.cat([group[name] for group in groups]) for name in groups[0]}
    return Forest.from_state(state, classes, schedule.rounds)


def _train(
    forest: Forest, table: np.ndarray, labels: np.ndarray, scaling: Scaling, schedule: Schedule, generator: Generator
) -> None:
    """Splits and leaves take turns: each batch's one pass gives both the gradient and the leaf counts."""
    batches = _batches(len(table), schedule.batch_size, generator)
    keep = math.exp(-schedule.batch_size / schedule.window)
    stages = len(schedule.rounds)
    starts = [stage * schedule.steps // (2 * stages) for stage in range(stages)] + [schedule.steps]
    for stage, count in enumerate(schedule.rounds):
        if stage:
            rows = torch.randint(len(table), (min(len(table), GROWTH_ROWS),), generator=generator).numpy()
            grow(forest, count, scaling(table[rows]), generator)
        sweep = Sweep(forest)
        # A large eps holds still the splits that no row reaches.
        optimizer = torch.optim.Adam(forest.parameters(), betas=(0.9, 0.99), eps=1e-4, fused=True)
        for step, rows in zip(range(starts[stage], starts[stage + 1]), batches, strict=False):
            x = _augment(table[rows], scaling, schedule, generator)
            forest.update_leaves(sweep.backward(forest.inputs(x), torch.from_numpy(labels[rows])), keep)
            optimizer.param_groups[0]["lr"] = schedule.learning_rate * min(1, 2 - 2 * step / schedule.steps)
            optimizer.step()


def _augment(rows: np.ndarray, scaling: Scaling, schedule: Schedule, generator: Generator) -> Tensor:
    if schedule.views is not None:
        chosen = torch.randint(len(schedule.views), (len(rows),), generator=generator)
        rows = np.take_along_axis(rows, schedule.views[chosen].numpy(), 1)
    return scaling(rows).add_(torch.randn(rows.shape, generator=generator), alpha=schedule.noise)


def _batches(count: int, size: int, generator: Generator) -> Iterator[np.ndarray]:
    """Row numbers without end, shuffled anew for each epoch. A batch may span two epochs."""
    order = np.empty(0, np.int64)
    while True:
        if len(order) < size:
            order = np.concatenate([order, torch.randperm(count, generator=generator).numpy()])
        yield order[:size]
        order = order[size:]


def predict_forest(forest: Forest, table: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Class probabilities [rows, K], under soft routing."""
    trees, classes, leaves = forest.counts.shape
    sweep = Sweep(forest)
    distributions = forest.distributions()
    per_row = table.shape[1] + trees * max(leaves, classes, forest.features.shape[1])
    size = max(64, 2 * GROUP_VALUES // per_row)
    output = np.empty((len(table), classes), np.float32)
    for start in range(0, len(table), size):
        _, reach = sweep.down(forest.inputs(scaling(table[start : start + size])))
        sums = torch.bmm(distributions, reach).sum(0)
        output[start : start + size] = (sums / sums.sum(0)).t().numpy()
    return output
