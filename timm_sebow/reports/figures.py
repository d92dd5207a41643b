"""Plots of a run, as data URIs. They show no class names, so no user's text meets matplotlib's markup."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from .pages import data_uri

Curve = Sequence[dict[str, Any]]


def training_curves(curve: Curve) -> str:
    """The search, if there was one, has the first epochs."""
    figure, (loss, accuracy) = _figure("Loss", "Validation accuracy")
    searched = sum(record["phase"] == "search" for record in curve)
    lines = [
        (loss, "train_loss", "training, with its extra terms"),
        (loss, "validation_loss", "validation"),
        (accuracy, "accuracy_multi_path", "multi-path"),
        (accuracy, "accuracy_single_path", "single-path"),
    ]
    epochs = np.insert(np.arange(1.0, len(curve) + 1), searched, np.nan)
    for axes, key, label in lines:
        axes.plot(epochs, np.insert([record[key] for record in curve], searched, np.nan), ".-", label=label)
    for axes in (loss, accuracy):
        if searched:
            axes.axvspan(0.5, searched + 0.5, color="0.93", label="search")
        axes.legend(frameon=False)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    return _uri(figure)


def wiring_curves(search: Curve, kept: Sequence[bool]) -> str:
    """For each learner after the root, its reach and the weight of its strongest input, from their uniform start."""
    figure, (reach, strongest) = _figure("Reach of each learner", "Weight of its strongest input")
    nodes = [(section, index) for section, rows in enumerate(search[0]["wiring"]) for index in range(len(rows))]
    for number, ((section, index), is_kept) in enumerate(zip(nodes, kept, strict=True), start=1):
        style = {"color": f"C{section}", "linestyle": "-" if is_kept else ":", "linewidth": 2 if is_kept else 1}
        siblings = search[0]["wiring"][section]
        reach.plot([1 / len(siblings), *(record["node_reach"][number] for record in search)], **style)
        if len(siblings[index]) > 1:
            weights = [max(record["wiring"][section][index]) for record in search]
            strongest.plot([1 / len(siblings[index]), *weights], **style)
        if index == 0:
            strongest.plot([], color=f"C{section}", label=f"section {section + 1}")
    for axes in (reach, strongest):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    strongest.legend(frameon=False)
    return _uri(figure)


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
    return list(map(_uri, figures.values()))


def reliability_plot(bins: Sequence[Sequence[float]]) -> str:
    """A dot for each tenth of confidence, as large as its share of the images."""
    figure = Figure(figsize=(4.8, 3.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "confidence", "ylabel": "share that is right"})
    sizes, stated, earned = np.array(bins).T
    axes.plot([0, 1], [0, 1], ":", color="0.5")
    axes.scatter(stated, earned, 12 + 300 * sizes / sizes.sum(), clip_on=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return _uri(figure)


def _figure(*titles: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(10, 3.3))
    panels = figure.subplots(1, len(titles), gridspec_kw={"left": 0.06, "right": 0.99, "bottom": 0.15, "top": 0.9})
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _uri(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return data_uri(file.getvalue(), "svg+xml")
