"""What the held-out answers say: of the tree's accuracy on new images, and of the labels."""

from torch import Tensor

from ..data.splits import Data
from ..runs.findings import Findings, examine
from ..training.evaluation import Predictions, outcome_columns
from ..training.tasks import Outcome
from .cascades import Cascades
from .choice import Choice
from .extraction import Extractor
from .policy import POLICY
from .probing import CrossValidation, Probe
from .tuning import Tuner


def held_out_answers(cascades: Cascades, choice: Choice) -> Predictions:
    """Each fold's images as its own tree and class tree answer them. Their routes are those of the chosen tree."""
    output, _ = cascades.answers(choice.tree, choice.bias, choice.by_fold)
    _, taken = cascades.answers(choice.tree, choice.bias)
    labels = cascades.held_out.labels
    columns = {"subjects": cascades.held_out.subjects}
    for fold, places in cascades.places.items():
        outcome = Outcome(output[places], output[places], taken[places])
        for name, values in outcome_columns(
            outcome, labels[places], cascades.hierarchies[fold], choice.targets
        ).items():
            columns.setdefault(name, values.new_empty(len(labels), *values.shape[1:]))[places] = values
    return Predictions(columns, cascades.classes, len(choice.tree.wiring), choice.targets)


def learning_gain(
    choice: Choice, cv: CrossValidation, cascades: Cascades, extractor: Extractor, tuner: Tuner | None
) -> float:
    """About the most accuracy that the final tree gains on the folds' trees, which had fewer images and epochs.

    The tree is cross-validated again, as far below the folds on its learning curve as they are below the final tree.
    Such a curve flattens, so the step up from the folds gains no more than the step up to them did.
    """

    def thinned(probe: Probe) -> Probe:
        if tuner and probe.candidate.look.tuned:
            return tuner.probe(cv, thinned=True)
        return cv.thinned().probe_frozen([probe.candidate], extractor)[0]

    tree = choice.tree
    (weaker,) = cascades.options(tuple(map(thinned, tree.wiring)), [tree.threshold], choice.bias)
    return max(0.0, tree.score.accuracy - weaker.score.accuracy)


def accuracy_range(accuracy: float, standard_error: float, gain: float = 0.0) -> list[float]:
    """The least and the most to expect on new images. Both allow for chance, and the top for the `learning_gain`."""
    chance = POLICY.range_errors * standard_error
    return [max(0.0, accuracy - chance), min(1.0, accuracy + gain + chance)]


def findings_of(data: Data, cv: CrossValidation, logits: Tensor) -> Findings:
    """The labels that these held-out logits [n, K] dispute, and the images that are nearly the same."""
    rows = cv.rows[cv.held_out.rows]
    trained = rows < len(data.splits["train"])
    # Every split has its scan, so no image is read.
    return examine(data, rows[trained], logits[trained], cv.held_out.labels[trained], pixel_range=None)
