"""Each leaf on its own: its accuracy, its cost, and examples of what it gets."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.costs import measure
from ..data.pictures import data_config
from ..data.splits import Split
from ..runs.reports.gallery import Example, example
from ..runs.reports.traffic import Traffic, solver_name
from ..training.evaluation import Predictions
from .tree import Tree

EXAMPLES = 10


def leaf_figures(tree: Tree, input_size: Sequence[int], traffic: Traffic | None, names: Sequence[str]) -> list[dict]:
    """What needs no images."""
    return [
        {
            "name": solver_name(tree.topology, solver),
            "route": tree.topology.route_name(solver),
            "cost": cost,
            "share": traffic.share(traffic.solvers[solver]) if traffic else None,
            "classes": [names[k] for k, _ in traffic.usual(traffic.solvers[solver], solver[0])] if traffic else [],
        }
        for solver, cost in zip(tree.topology.solvers, measure(tree, input_size)[1], strict=True)
    ]


def leaf_examples(predictions: Predictions, split: Split, tree: Tree, names: Sequence[str]) -> list[dict]:
    """An image is misrouted if it goes to a leaf that gets less than a third of its class, and not the most of it.

    Exits with margins have no part in that.
    """
    solvers = len(tree.topology.solvers)
    sure = torch.tensor([tree.sure_exits[node] for node in tree.solver_nodes])[:, None]
    counts = torch.tensor(predictions.class_traffic()) * ~sure
    usual = sure | (3 * counts >= counts.sum(0)) | (counts == counts.max(0).values)
    misrouted = ~usual[predictions["taken"], predictions["labels"]]
    right = predictions["predicted"] == predictions["labels"]

    def shown(row: int) -> Example:
        mistake = None if right[row] else names[int(predictions["predicted"][row])]
        return example(split, row, names[int(predictions["labels"][row])], mistake, data_config(tree)["pixel_range"])

    leaves = []
    for solver in range(solvers):
        here = predictions["taken"] == solver
        leaves.append(
            {
                "images": int(here.sum()),
                "accuracy": float(right[here].float().mean()) if here.any() else None,
                "misrouted": int((here & misrouted).sum()),
                "recovered": int((here & misrouted & right).sum()),
                "typical_examples": list(map(shown, _varied(predictions, here & ~misrouted & right))),
                "misrouted_examples": list(map(shown, _varied(predictions, here & misrouted))),
            }
        )
    return leaves


def _varied(predictions: Predictions, wanted: Tensor) -> list[int]:
    """The surest of the wanted images, with the classes taking turns."""
    rows = wanted.nonzero()[:, 0]
    rows = rows[predictions["sureness"][rows].argsort(descending=True, stable=True)]
    seen: dict[int, int] = {}
    turns = {}
    for row, label in zip(rows.tolist(), predictions["labels"][rows].tolist(), strict=True):
        seen[label] = seen.get(label, 0) + 1
        turns[row] = seen[label]
    return sorted(turns, key=turns.__getitem__)[:EXAMPLES]
