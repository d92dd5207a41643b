"""Plots of a run, as data URIs. They show no class names, so no user's text meets matplotlib's markup."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .pages import data_uri

Curve = Sequence[dict[str, Any]]


def training_curves(curve: Curve, branches: bool = True) -> str:
    """Loss and accuracy by epoch.

    Args:
        curve: A record for each epoch. The search, if there was one, has the first.
        branches: Whether the model has two kinds of inference.
    """
    figure, (loss, accuracy) = epoch_panels("Loss", "Validation accuracy")
    searched = sum(record["phase"] == "search" for record in curve)
    lines = [
        (loss, "train_loss", "training, with its extra terms"),
        (loss, "validation_loss", "validation"),
    ]
    if branches:
        lines += [(accuracy, "accuracy_multi_path", "multi-path"), (accuracy, "accuracy_single_path", "single-path")]
    else:
        lines.append((accuracy, "accuracy_single_path", "validation"))
    epochs = np.insert(np.arange(1.0, len(curve) + 1), searched, np.nan)
    for axes, key, label in lines:
        axes.plot(epochs, np.insert([record[key] for record in curve], searched, np.nan), ".-", label=label)
    for axes in (loss, accuracy):
        if searched:
            axes.axvspan(0.5, searched + 0.5, color="0.93", label="search")
        axes.legend(frameon=False)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    return figure_uri(figure)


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
    return figure_uri(figure)


def epoch_panels(*titles: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(10, 3.3))
    panels = figure.subplots(1, len(titles), gridspec_kw={"left": 0.06, "right": 0.99, "bottom": 0.15, "top": 0.9})
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def figure_uri(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return data_uri(file.getvalue(), "svg+xml")
