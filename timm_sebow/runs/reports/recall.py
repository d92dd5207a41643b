"""What is said of recall targets: how each fares, what is promised, and what other targets would cost."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from ...core.recall import CONFIDENCE, MOST_FALSE_ALARMS, Met, is_promised, shortfall
from ...training.evaluation import Measured
from .figures import figure_uri
from .pages import render

CURVE_POINTS = 300


class Choice(NamedTuple):
    """A row of the report's table: a target as it fares on held-out images, and the flag that asks for it."""

    flag: str
    met: Met
    is_promised: bool
    is_chosen: bool


def recall_rows(final: Mapping[str, Any]) -> list[tuple[str, str]]:
    """For a table of the figures."""
    rows = []
    for met in _judged(final):
        rows.append((f"recall for {met['name']}, of {_percent(met['target'])} asked", _share(met["recall"])))
        rows.append((f"false alarms for {met['name']}", _share(met["false_alarms"])))
    return rows


def missed_targets(final: Mapping[str, Any]) -> list[str]:
    """A sentence for each target that the measured images miss."""
    return [_measured(met, final) for met in _judged(final) if shortfall(met)]


def recall_sentences(metrics: Mapping[str, Any]) -> Iterator[str]:
    """The targets that the measured images meet, and what the held-out images, on which they were set, promise."""
    final = metrics.get("final", {})
    held_out = {met["name"]: met for met in metrics.get("recall", ())}
    if final.get("no_estimate"):
        yield from (f"{_title(met)} cannot be promised, as no subject could be held out." for met in held_out.values())
        return
    for met in _judged(final):
        is_held_out = met["name"] in held_out and _counts(met) == _counts(held_out[met["name"]])
        if is_held_out:
            yield _promise(held_out.pop(met["name"]), is_all_the_evidence=True)
        elif not shortfall(met):
            yield _measured(met, final)
    for met in held_out.values():
        yield _promise(met, is_all_the_evidence=False)


def _judged(final: Mapping[str, Any]) -> Sequence[Met]:
    """A recall on the very subjects that the model learned from says nothing."""
    return () if final.get("no_estimate") else final.get("recall", ())


def _counts(met: Met) -> tuple[int | None, float | None]:
    return met.get("images"), met["recall"]


def _measured(met: Met, final: Mapping[str, Any]) -> str:
    images = f"these {final['images']:,} images ({final['split']})"
    if met["recall"] is None:
        return f"{_title(met)} cannot be judged on {images}, as none is of that class."
    verdict = "missed" if shortfall(met) else "met"
    caught = f"{_title(met)} is {verdict} on {images}: it catches {met['recall']:.1%} of {met['images']:,}"
    if met["false_alarms"] is None:
        return f"{caught}."
    return f"{caught}, with false alarms on {met['false_alarms']:.1%} of the others."


def _promise(met: Met, is_all_the_evidence: bool) -> str:
    """A target is only called met if no other images speak on it."""
    if met["recall"] is None:
        return f"{_title(met)} cannot be promised, and was not set, as no held-out image is of that class."
    evidence = (
        f"it catches {met['recall']:.1%} of the held-out images, which count as {met['subjects']:,} independent cases "
        f"and show at least {met['lower_bound']:.1%} with {CONFIDENCE:.0%} confidence"
    )
    cost = f"False alarms there go from {_share(met['false_alarms_before'])} to {_share(met['false_alarms'])}."
    if is_promised(met):
        verdict = "is met" if is_all_the_evidence else "was promised for images like the held-out ones"
        return f"{_title(met)} {verdict}: {evidence}. {cost}"
    if shortfall(met):
        return (
            f"{_title(met)} cannot be had beside the other targets, or with false alarms under "
            f"{MOST_FALSE_ALARMS:.0%}: {evidence}. {cost}"
        )
    needs = "take too many false alarms"
    if met["subjects"] < met["subjects_needed"]:
        needs = f"take {met['subjects_needed']:,} cases or more"
    return f"{_title(met)} is aimed at, but cannot be promised: {evidence}. A promise would {needs}. {cost}"


def _title(met: Met) -> str:
    return f"A recall of {_percent(met['target'])} for {met['name']}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _share(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def recall_html(metrics: Mapping[str, Any], measured: Measured | None) -> str:
    """The report's section on each target, from which a user chooses among targets."""
    held_out = {met["name"]: met for met in metrics.get("recall", ())}
    sections = []
    for index, met in enumerate(_judged(metrics.get("final", {}))):
        choices = _choices(held_out[met["name"]]) if met["name"] in held_out else []
        figure = Figure(figsize=(9, 5), layout="constrained")
        axes = figure.subplots(subplot_kw={"xlabel": "false alarms, of the other images", "ylabel": "recall"})
        if measured and measured.predictions.targets:
            _plot_measured(axes, measured, index)
        _plot_choices(axes, choices)
        if axes.lines:
            _finish_plot(axes, met["target"])
            sections.append(render("recall.html", name=met["name"], plot=figure_uri(figure), choices=choices))
    return "".join(sections)


def _choices(chosen: Met) -> list[Choice]:
    if chosen["recall"] is None or chosen["false_alarms"] is None:
        return []
    choices = []
    for met in sorted([chosen, *chosen.get("alternatives", ())], key=lambda met: met["target"]):
        setting = shlex.quote(f"{met['name']}={met['target']:g}")
        choices.append(Choice(f"--recall {setting}", met, is_promised(met), met is chosen))
    return choices


def recall_curve(leads: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The false alarms and the recall, from no alarm to all, as ever smaller `leads` [n] of the classes raise one."""
    leads, order = leads.sort(descending=True)
    # No bias can part images of equal leads.
    ends = leads.unique_consecutive(return_counts=True)[1].cumsum(0) - 1
    ends = ends[torch.linspace(0, len(ends) - 1, min(len(ends), CURVE_POINTS)).round().long()]
    false_alarms, recall = (flags[order].cumsum(0)[ends] / flags.sum() for flags in (~wanted, wanted))
    return torch.cat([torch.zeros(1), false_alarms]), torch.cat([torch.zeros(1), recall])


def _plot_measured(axes: Axes, measured: Measured, index: int) -> None:
    answers = measured.predictions
    target = answers.targets[index]
    wanted = target.includes(answers["labels"])
    if wanted.all() or not wanted.any():
        return
    curve = recall_curve(answers["target_leads"][:, index], wanted)
    axes.plot(*(values.tolist() for values in curve), color="C0", label=f"any bias, on the {measured.name} images")
    called = target.includes(answers["predicted"]).float()
    point = float(called[~wanted].mean()), float(called[wanted].mean())
    axes.plot(
        *point, "*", color="C1", ms=18, zorder=4, clip_on=False, label=f"this model, on the {measured.name} images"
    )


def _plot_choices(axes: Axes, choices: Sequence[Choice]) -> None:
    if not choices:
        return
    points = [(choice.met["false_alarms"] or 0.0, choice.met["recall"] or 0.0) for choice in choices]
    label = "the table's targets, on the held-out images"
    axes.plot(*zip(*points, strict=True), "o", color="0.3", zorder=5, clip_on=False, label=label)
    # Several targets may give one point.
    titles: dict[tuple[float, float], list[str]] = {}
    for point, choice in zip(points, choices, strict=True):
        titles.setdefault(point, []).append(f"{choice.met['target']:g}")
        if choice.is_chosen:
            axes.plot(*point, "o", mfc="none", mec="C1", mew=2, ms=13, clip_on=False, label="the chosen target")
    for place, (point, shares) in enumerate(titles.items()):
        offset = (9, -13) if place % 2 else (-9, 6)  # Neighbours may lie close together.
        axes.annotate(", ".join(shares), point, offset, textcoords="offset points", ha="left" if place % 2 else "right")


def _finish_plot(axes: Axes, target: float) -> None:
    axes.axhline(target, color="0.6", linestyle=":", label="the recall that was asked for")
    # The choice is among high recalls, but every marked point must show.
    marked = [float(np.min(line.get_ydata())) for line in axes.lines if line.get_marker() != "None"]
    axes.set(xlim=(0, 1), ylim=(max(0, min(0.6, target, *marked) - 0.1), 1.005))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
