"""`report.html`: a model, its results and its run, in one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import nn

from ..data.pictures import data_config
from ..files import atomic
from ..forest import DeepForest
from ..models import Tree
from ..models.labels import class_names
from .checks import confusion, data_checks
from .diagram import draw_supernet
from .figures import reliability_plot, training_curves, wiring_curves
from .leaves import leaf_examples, leaf_figures
from .overview import describe, draw
from .pages import render
from .results import cautions, has_top5, verdict, was_searched
from .tradeoff import tradeoff_plots
from .traffic import Traffic, node_name

if TYPE_CHECKING:
    from ..data.findings import Findings
    from ..data.splits import Split
    from ..training.evaluation import Survey

# Past this many classes, a browser is slow to lay the tables out.
MOST_ROWS = 2_000
# Near the start of every report, so that a run can tell its own from a file of the user's.
REPORT_MARK = '<meta name="generator" content="timm-sebow">'


class Surveyed(NamedTuple):
    """The split on which a tree's routes were counted."""

    name: str
    split: "Split"
    survey: "Survey"


def summary_html(model: nn.Module, metrics: dict[str, Any]) -> str:
    """The top of the report, for a notebook."""
    plots = tradeoff_plots(metrics["looks"]) if "looks" in metrics else []
    told = [*verdict(metrics), *cautions(metrics)]
    return render(
        "summary.html", title=describe(model), verdict=told, plots=plots, diagram=draw(model, class_names(model))
    )


def write_report(
    path: Path,
    model: nn.Module,
    input_size: Sequence[int],
    names: Sequence[str],
    metrics: dict[str, Any],
    surveyed: Surveyed | None = None,
    findings: "Findings | None" = None,
    new: bool = False,
) -> None:
    """The page shows what there is. `metrics` has any of the keys of `metrics.json`."""
    final, groups = metrics.get("final", {}), getattr(model, "hierarchy", None)
    page: dict[str, Any] = {
        "title": describe(model),
        "verdict": verdict(metrics),
        "cautions": list(cautions(metrics)),
        "tradeoff": tradeoff_plots(metrics["looks"]) if "looks" in metrics else [],
        "diagram": draw(model, names),
        "groups": groups if len(names) <= MOST_ROWS else None,
        "names": names,
        "forest": isinstance(model, DeepForest),
        "metrics": metrics,
        "top5": bool(final) and has_top5(final),
        "confusion": confusion(final, names),
        "reliability": reliability_plot(final["reliability"]) if "reliability" in final else None,
        "surveyed": surveyed and surveyed[0],
        "curves": training_curves(metrics["curves"]) if metrics.get("curves") else None,
        "search": _search(metrics, names) if was_searched(metrics) else None,
        "leaves": [],
        "mix": None,
        "sure_exits": isinstance(model, Tree) and bool(model.exit_margins()),
        "weakest": _weakest(final, names) if final else [],
    } | data_checks(findings, data_config(model, pictures=False)["pixel_range"])
    if isinstance(model, Tree):
        topology = model.topology
        traffic = Traffic.of(model)
        page["leaves"] = leaf_figures(model, input_size, traffic, names)
        if traffic:
            nodes = {node_name(node): counts for node, counts in traffic.nodes.items()}
            nodes |= {
                f"exit {node_name((section, index))}": traffic.solvers[section, index]
                for section, index in topology.exits
            }
            page["mix"] = _mix({name: traffic.class_shares(counts) for name, counts in nodes.items()}, names)
        if surveyed:
            examples = leaf_examples(surveyed[2], surveyed[1], model, names)
            page["leaves"] = [figures | more for figures, more in zip(page["leaves"], examples, strict=True)]
    with atomic(path, new) as partial:
        partial.write_text(render("report.html", **page), encoding="utf-8")


def _search(metrics: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    curve = [record for record in metrics["curves"] if record["phase"] == "search"]
    decisions = metrics["selection"]["decisions"]
    kept = {(0, 0), *((decision["section"], decision["learner"]) for decision in decisions if decision["kept"])}
    nodes = ["0.0", *(node_name((decision["section"], decision["learner"])) for decision in decisions)]
    reach = metrics["selection"].get("class_reach")
    return {
        "diagram": draw_supernet(curve[-1]["wiring"], curve[-1]["node_reach"], kept),
        "curves": wiring_curves(curve, [decision["kept"] for decision in decisions]) if decisions else None,
        "decisions": decisions,
        "mix": reach and _mix(dict(zip(nodes, np.array(reach), strict=True)), names),
    }


def _mix(shares: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, Any]:
    """A table of classes by nodes, in which classes that go the same way are neighbours."""
    table = np.stack(list(shares.values()), 1)
    seen = np.flatnonzero(table[:, 0]).tolist()
    order = sorted(seen, key=lambda label: tuple(table[label] < 0.5))
    return {
        "nodes": list(shares),
        "rows": [(names[label], table[label].tolist()) for label in order[:MOST_ROWS]],
        "left_out": max(0, len(seen) - MOST_ROWS),
    }


def _weakest(final: dict[str, Any], names: Sequence[str]) -> list[tuple[float, str]]:
    scored = zip(final["per_class_accuracy"], names, strict=True)
    return sorted((accuracy, name) for accuracy, name in scored if accuracy is not None and accuracy < 1)[:10]
