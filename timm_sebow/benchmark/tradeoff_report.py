"""The trade-off's table and plot."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from tabulate import tabulate

from .contestants import CHAIN, MOTHER

BATCH_SIZES = (1, 256)


class Row(NamedTuple):
    kind: str
    budget: int | None
    width: list[int]
    macs: float
    accuracies: list[float]  # Single-path, by seed. Empty for a model that was only timed.
    milliseconds: list[float]  # For a batch of each size.

    @property
    def accuracy(self) -> float:
        return statistics.mean(self.accuracies)


def chain_cost_ratio(row: Row, rows: Sequence[Row]) -> float | None:
    """The MACs of the cheapest chain as accurate as `row`, over its own. None if no two chains lie around it.

    Between two chains, accuracy is taken to grow with the logarithm of the cost.
    """
    if row.kind in (CHAIN, MOTHER):
        return None
    chains = sorted((other for other in rows if other.kind == CHAIN), key=lambda chain: chain.macs)
    for low, high in pairwise(chains):
        if low.accuracy >= row.accuracy:
            break
        if high.accuracy >= row.accuracy:
            way = (row.accuracy - low.accuracy) / (high.accuracy - low.accuracy)
            return low.macs * math.pow(high.macs / low.macs, way) / row.macs
    return None


def table(rows: Sequence[Row]) -> str:
    heads = ["model", "width", "mean MACs", "accuracy", "by seed", "a chain needs"]
    heads += [f"ms, batch {size}" for size in BATCH_SIZES]
    lines = []
    for row in sorted(rows, key=lambda row: row.budget or math.inf):
        ratio = chain_cost_ratio(row, rows)
        lines.append(
            [
                row.kind,
                " ".join(map(str, row.width)),
                f"{row.macs / 1e6:.1f}M",
                f"{row.accuracy:.2%}" if row.accuracies else "not trained",
                ", ".join(f"{100 * accuracy:.2f}" for accuracy in row.accuracies) or "–",
                f"{ratio:.2f}×" if ratio else "–",
                *(f"{time:.2f}" if time < 10 else f"{time:.0f}" for time in row.milliseconds),
            ]
        )
    return tabulate(lines, heads, "pipe", disable_numparse=True)


def plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    labels = ["mean MACs (millions)", *(f"ms for a batch of {size}" for size in BATCH_SIZES)]
    for column, axes in enumerate(figure.subplots(1, len(labels), sharey=True)):
        for kind in dict.fromkeys(row.kind for row in rows):
            line = sorted((row for row in rows if row.kind == kind), key=lambda row: row.macs)
            costs = [[row.macs / 1e6, *row.milliseconds][column] for row in line]
            if not line[0].accuracies:
                axes.axvline(costs[0], color="0.5", linestyle=":", label=f"{kind}, not trained")
                continue
            spans = [[100 * abs(end(row.accuracies) - row.accuracy) for row in line] for end in (min, max)]
            axes.errorbar(costs, [100 * row.accuracy for row in line], spans, fmt="o-", markersize=4, label=kind)
        axes.set(xlabel=labels[column], xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("single-path accuracy (%)")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)
