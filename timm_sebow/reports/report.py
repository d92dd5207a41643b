"""`report.html`: a model, its results and its run, in one file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import nn

from ..data.findings import Findings
from ..data.pictures import data_config
from ..files import atomic
from ..forest import DeepForest
from ..input_config import PixelRange
from ..models import Tree
from ..models.labels import class_names
from ..models.routed import hierarchy_of
from ..topology import node_name
from .answers import Surveyed
from .checks import data_checks
from .diagram import draw_supernet
from .figures import reliability_plot, training_curves, wiring_curves
from .leaves import leaf_examples, leaf_figures
from .mistakes import class_scores, confusion, saved_class_scores, surest_mistakes, weakest_curves
from .overview import draw, overview_of
from .pages import render
from .results import (
    Metrics,
    cautions,
    copies_left_out,
    figures_table,
    final_of,
    remarks,
    shortfall,
    verdict,
    was_searched,
)
from .tradeoff import tradeoff_plots
from .traffic import Traffic

# Past this many classes, a browser is slow to lay the tables out.
MOST_ROWS = 2_000
# Near the start of every report, so that a run can tell its own from a file of the user's.
REPORT_MARK = '<meta name="generator" content="timm-sebow">'


def summary_html(model: nn.Module, metrics: Metrics) -> str:
    """The top of the report, for a notebook."""
    plots = tradeoff_plots(metrics["looks"], metrics.get("final")) if "looks" in metrics else []
    told = [*shortfall(metrics), *verdict(metrics), *copies_left_out(metrics.get("final", {})), *cautions(metrics)]
    return render(
        "summary.html",
        title=overview_of(model).summary,
        verdict=told,
        plots=plots,
        diagram=draw(model, class_names(model)),
    )


def write_report(
    path: Path,
    model: nn.Module,
    input_size: Sequence[int],
    names: Sequence[str],
    metrics: Metrics,
    surveyed: Surveyed | None = None,
    findings: Findings | None = None,
    new: bool = False,
) -> None:
    """Write a page that shows what there is.

    Args:
        path: The HTML file.
        model: Any model.
        input_size: Channels, height and width.
        names: The model's classes.
        metrics: Any of the keys of `metrics.json`.
        surveyed: Answers that the model was not fitted to, for each class's figures and for its mistakes.
        findings: What a run found in its data.
        new: Refuse to replace a file.
    """
    pixel_range = data_config(model, pictures=False)["pixel_range"]
    branches = isinstance(model, Tree) and not model.topology.is_chain
    page = render(
        "report.html",
        title=overview_of(model).summary,
        names=names,
        metrics=metrics,
        surveyed=surveyed.name if surveyed else None,
        shortfall=shortfall(metrics),
        verdict=verdict(metrics),
        cautions=list(cautions(metrics)),
        tradeoff=tradeoff_plots(metrics["looks"], metrics.get("final")) if "looks" in metrics else [],
        diagram=draw(model, names),
        groups=hierarchy_of(model) if len(names) <= MOST_ROWS else None,
        forest=isinstance(model, DeepForest),
        figures=figures_table(final_of(metrics)) if "final" in metrics else None,
        remarks=list(remarks(final_of(metrics))) if "final" in metrics else [],
        checks=data_checks(findings, pixel_range) if findings else None,
        curves=training_curves(metrics["curves"], branches) if metrics.get("curves") else None,
        search=_search(metrics, names) if was_searched(metrics) else None,
        **_mistakes(metrics, names, surveyed, pixel_range),
        **_leaves(model, input_size, names, surveyed),
    )
    with atomic(path, new) as partial:
        partial.write_text(page, encoding="utf-8")


def _mistakes(
    metrics: Metrics, names: Sequence[str], surveyed: Surveyed | None, pixel_range: PixelRange | None
) -> dict[str, object]:
    final = metrics.get("final", {})
    scores = class_scores(surveyed.survey, len(names)) if surveyed else saved_class_scores(final)
    return {
        "scores": scores[:MOST_ROWS],
        "class_curves": weakest_curves(surveyed.survey, scores) if surveyed else {},
        "mistakes": surest_mistakes(surveyed, names, pixel_range) if surveyed else None,
        "confusion": confusion(final, names),
        "reliability": reliability_plot(final["reliability"]) if "reliability" in final else None,
    }


def _leaves(
    tree: nn.Module, input_size: Sequence[int], names: Sequence[str], surveyed: Surveyed | None
) -> dict[str, object]:
    if not isinstance(tree, Tree) or tree.topology.is_chain:
        return {"leaves": [], "mix": None}
    traffic = Traffic.of(tree)
    leaves = leaf_figures(tree, input_size, traffic, names)
    if surveyed:
        examples = leaf_examples(surveyed.survey, surveyed.split, tree, names)
        leaves = [figures | more for figures, more in zip(leaves, examples, strict=True)]
    mix = None
    if traffic:
        nodes = {node_name(node): counts for node, counts in traffic.nodes.items()}
        for section, index in tree.topology.exits:
            nodes[f"exit {node_name((section, index))}"] = traffic.solvers[section, index]
        mix = _mix({name: traffic.class_shares(counts) for name, counts in nodes.items()}, names)
    return {"leaves": leaves, "mix": mix, "sure_exits": bool(tree.exit_margins())}


def _search(metrics: Metrics, names: Sequence[str]) -> dict[str, object]:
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


def _mix(shares: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, object]:
    """A table of classes by nodes, in which classes that go the same way are neighbours."""
    table = np.stack(list(shares.values()), 1)
    seen = np.flatnonzero(table[:, 0]).tolist()
    order = sorted(seen, key=lambda label: tuple(table[label] < 0.5))
    return {
        "nodes": list(shares),
        "rows": [(names[label], table[label].tolist()) for label in order[:MOST_ROWS]],
        "left_out": max(0, len(seen) - MOST_ROWS),
    }
