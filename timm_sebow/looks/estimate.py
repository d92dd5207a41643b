"""What the held-out answers say: of the tree's accuracy on new images, and of the labels."""

from collections.abc import Mapping

from torch import Tensor

from ..data.findings import Findings, doubt, examine
from ..data.splits import Data
from ..training.evaluation import Predictions, outcome_columns
from ..training.tasks import Outcome
from .cascades import Cascades, Option


def held_out_answers(cascades: Cascades, by_fold: Mapping[int, Option], chosen: Option, bias: Tensor) -> Predictions:
    """Each fold's images as its own tree and class tree answer them. Their routes are those of the `chosen` tree."""
    output, _ = cascades.answers(by_fold, bias)
    _, taken = cascades.answers(dict.fromkeys(by_fold, chosen), bias)
    labels = cascades.held_out.labels
    columns: dict[str, Tensor] = {}
    for fold, places in cascades.places.items():
        outcome = Outcome(output[places], output[places], taken[places])
        for name, values in outcome_columns(outcome, labels[places], cascades.hierarchies[fold]).items():
            columns.setdefault(name, values.new_empty(len(labels)))[places] = values
    return Predictions(columns, cascades.trial.classes, len(chosen.wiring))


def findings_of(data: Data, cascades: Cascades, best: Option) -> Findings:
    """The labels that the `best` tree disputes, whatever it costs, and the images that are nearly the same."""
    held_out = cascades.held_out
    rows = cascades.trial.rows[held_out.rows]
    trained = rows < len(data.splits["train"])
    logits = cascades.solvers(best.wiring).logits[-1]
    doubts = doubt(rows[trained], logits[trained], held_out.labels[trained])
    return examine(data, doubts, pixel_range=None)  # Every split has its scan, so no image is read.
