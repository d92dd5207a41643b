"""A fit's accuracy against its cost, as plots."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from .figures import Curve, figure_uri


def plot_tradeoff(axes: Any, looks: dict[str, Any], cost: str) -> None:
    """Each plain probe, the tree's dial, and the chosen tree, against `macs` or `milliseconds`."""
    unit = 1e6 if cost == "macs" else 1

    def points(rows: Curve) -> tuple[list[float], list[float]]:
        return [row[cost] / unit for row in rows], [row["accuracy"] for row in rows]

    mothers = [row["looks"][0].partition("@")[0] for row in looks["probes"]]
    for number, mother in enumerate(dict.fromkeys(mothers)):
        own = [row for row, each in zip(looks["probes"], mothers, strict=True) if each == mother]
        axes.plot(*points(own), "sD^v<>pP"[number], color="0.4", label=f"probe: {mother.partition('.')[0]}")
        for row, *point in zip(own, *points(own), strict=True):
            axes.annotate(
                row["looks"][0].partition("@")[2], point, (0, -12), textcoords="offset points", ha="center", size=8
            )
    if looks["dial"]:
        axes.plot(*points(looks["dial"]), ".-", color="C0", label="the tree, by its threshold")
    axes.errorbar(*points([looks["chosen"]]), looks["standard_error"], fmt="*", color="C1", ms=14, label="chosen")
    axes.set(xscale="log", xlabel="million MACs an image" if cost == "macs" else "milliseconds an image")
    axes.set(ylabel="cross-validated accuracy")
    axes.margins(0.1)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="lower right")


def tradeoff_plots(looks: dict[str, Any]) -> list[str]:
    figures = {cost: Figure(figsize=(4.8, 3.5), layout="constrained") for cost in ("macs", "milliseconds")}
    for cost, figure in figures.items():
        plot_tradeoff(figure.subplots(), looks, cost)
    return list(map(figure_uri, figures.values()))
