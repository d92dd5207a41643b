"""The report's sections on a tree's leaves, and on its search."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from ..core.topology import node_name
from ..runs.reports.figures import Curve, epoch_panels, figure_uri, training_curves
from ..runs.reports.pages import render
from ..runs.reports.report import MOST_ROWS, sections_of
from ..runs.reports.results import Metrics, has_branches
from ..training.evaluation import Measured
from .leaves import leaf_examples, leaf_figures
from .picture import draw_supernet, traffic_of
from .tree import Tree


@sections_of.register
def _leaf_sections(tree: Tree, input_size: Sequence[int], names: Sequence[str], measured: Measured | None) -> str:
    if tree.topology.is_chain:
        return ""
    traffic = traffic_of(tree)
    leaves = leaf_figures(tree, input_size, traffic, names)
    if measured:
        examples = leaf_examples(measured.predictions, measured.split, tree, names)
        leaves = [figures | more for figures, more in zip(leaves, examples, strict=True)]
    mix = None
    if traffic:
        nodes = {node_name(node): counts for node, counts in traffic.nodes.items()}
        for section, index in tree.topology.exits:
            nodes[f"exit {node_name((section, index))}"] = traffic.solvers[section, index]
        mix = _mix({name: traffic.class_shares(counts) for name, counts in nodes.items()}, names)
    return render("sebow/templates/leaves.html", leaves=leaves, mix=mix, measured=measured is not None)


def training_sections(metrics: Metrics, names: Sequence[str], searched: bool) -> str:
    curve = metrics.get("curves")
    return render(
        "sebow/templates/training.html",
        metrics=metrics,
        search=_search(metrics, names) if searched else None,
        curves=training_curves(curve, has_branches(metrics["final"])) if curve else None,
    )


def _wiring_curves(search: Curve, kept: Sequence[bool]) -> str:
    """For each learner after the root, its reach and the weight of its strongest input, from their uniform start."""
    figure, (reach, strongest) = epoch_panels("Reach of each node", "Weight of its strongest input")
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
    return figure_uri(figure)


def _search(metrics: Metrics, names: Sequence[str]) -> dict[str, object]:
    curve = [record for record in metrics["curves"] if record["phase"] == "search"]
    decisions = metrics["selection"]["decisions"]
    kept = {(0, 0), *((decision["section"], decision["learner"]) for decision in decisions if decision["kept"])}
    counts = [1, *map(len, curve[-1]["wiring"])]
    nodes = [node_name((section, index)) for section, count in enumerate(counts) for index in range(count)]
    reach = metrics["selection"].get("class_reach")
    return {
        "diagram": draw_supernet(curve[-1]["wiring"], curve[-1]["node_reach"], kept),
        "curves": _wiring_curves(curve, [decision["kept"] for decision in decisions]) if decisions else None,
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
