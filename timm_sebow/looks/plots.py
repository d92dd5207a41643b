"""A fit's accuracy against its cost, as plots."""

from collections.abc import Sequence
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from ..runs.reports.figures import figure_uri
from ..runs.reports.results import Final
from .records import LooksRecord, Point
from .results import is_tuned

Cost = Literal["macs", "milliseconds"]
_MARKERS = "sD^v<>pP"


def plot_tradeoff(axes: Axes, looks: LooksRecord, cost: Cost, final: Final | None = None) -> None:
    """Each look alone, the tree at each threshold, and the chosen tree, against their cost.

    Args:
        final: The run's final figures. If they are a test split's, its balanced accuracy is marked too.
    """
    unit = 1e6 if cost == "macs" else 1

    def coordinates(points: Sequence[Point]) -> tuple[list[float], list[float]]:
        return [point[cost] / unit for point in points], [point["accuracy"] for point in points]

    by_mother: dict[str, list[Point]] = {}
    for probe in looks["probes"]:
        if is_tuned(probe["looks"][0]):
            axes.plot(*coordinates([probe]), "o", color="C2", label="the tuned look alone", zorder=3)
        else:
            by_mother.setdefault(probe["looks"][0].partition("@")[0], []).append(probe)
    for marker, (mother, probes) in zip(_MARKERS, by_mother.items(), strict=False):
        axes.plot(*coordinates(probes), marker, color="0.4", label=f"{mother.partition('.')[0]} alone")
        for probe, x, y in zip(probes, *coordinates(probes), strict=True):
            label = probe["looks"][0].partition("@")[2]
            axes.annotate(label, (x, y), (0, -12), textcoords="offset points", ha="center", size=8)
    if looks["dial"]:
        axes.plot(*coordinates(looks["dial"]), ".-", color="C0", label="the tree, at each threshold")
    axes.errorbar(
        *coordinates([looks["chosen"]]), looks["standard_error"], fmt="*", color="C1", ms=14, label="the chosen tree"
    )
    if final and final["split"] == "test" and "balanced_accuracy" in final:
        x = final["macs_single_path"] if cost == "macs" else looks["chosen"][cost]
        label = "the chosen tree, on the test split"
        axes.plot(x / unit, final["balanced_accuracy"], "x", color="C3", ms=8, mew=2, label=label, zorder=4)

    axes.set(xscale="log", xlabel="million MACs per image" if cost == "macs" else "milliseconds per image")
    axes.set(ylabel="balanced accuracy, held out")
    axes.margins(0.1)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)


def tradeoff_plots(looks: LooksRecord, final: Final | None = None) -> list[str]:
    """Against MACs and against time, as data URIs."""
    plots = []
    costs: Sequence[Cost] = ("macs", "milliseconds")
    for cost in costs:
        figure = Figure(figsize=(4.8, 4.2), layout="constrained")
        plot_tradeoff(figure.subplots(), looks, cost, final)
        plots.append(figure_uri(figure))
    return plots
