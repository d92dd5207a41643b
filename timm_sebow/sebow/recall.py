"""`--recall` for `search` and `train`: a bias in the model's own classifiers, set on the validation split."""

import torch
from torch import Tensor, nn

from ..core.costs import measure
from ..core.recall import Met, Target, set_recall
from ..core.solver import lead
from ..data.chunks import Columns
from ..data.folds import even_sample
from ..errors import InputError
from ..training.loop import Trainer
from ..training.recipe import Recipe
from .calibration import MOST_HELD_OUT, exits_closed
from .tree import Tree

# A bias changes which images are sure enough to leave. Margins shrink to the first of these shares that costs no more.
MARGIN_SHARES = torch.linspace(1, 0, 21).tolist()


def check_takes_bias(model: nn.Module) -> None:
    """Refuse `--recall` for a model that has nowhere to keep it."""
    if not isinstance(model, Tree) and not _classifier_biases(model):
        raise InputError(f"--recall needs a tree, or a classifier with a bias, and a {type(model).__name__} has none.")


@torch.no_grad()
def meet_recall(trainer: Trainer, model: nn.Module, targets: list[Target], recipe: Recipe) -> list[Met]:
    """Bias the model in place, as little as meets the targets on held-out subjects.

    A tree is set for its single path, with its exits, and answers by that path from then on.

    Returns:
        How each target fares.
    """
    validation = trainer.sets["validation"]
    rows = even_sample(validation.labels, MOST_HELD_OUT, validation.subjects)
    labels = validation.labels[rows]
    subjects = validation.subjects[rows]
    model.to(trainer.accelerator.device).eval()

    if isinstance(model, Tree):
        replay = _Replay(trainer, model, rows, recipe)
        bias, met = set_recall(replay.answer, targets, labels, subjects, model.num_classes)
        share = replay.margin_share(bias)
        for solver in model.solvers.values():
            solver.bias += bias.to(solver.bias)
            if solver.margin > 0:
                solver.margin *= share
        model.set_inference("single_path")
        return met

    logits = trainer.over("validation", recipe).collect(lambda images, _: {"logits": model(images)}, rows)["logits"]
    bias, met = set_recall(lambda bias: (logits + bias).argmax(1), targets, labels, subjects, logits.shape[1])
    for own in _classifier_biases(model):
        own += bias.to(own)
    return met


class _Replay:
    """What a tree would answer under any bias, from one pass over these rows of the validation split."""

    def __init__(self, trainer: Trainer, tree: Tree, rows: Tensor, recipe: Recipe) -> None:
        def read(images: Tensor, _: Tensor) -> Columns:
            trace = tree.trace(images)
            return {"leaves": trace.taken, "outputs": trace.solver_output}

        with exits_closed(tree):
            columns = trainer.over("validation", recipe).collect(read, rows)
        self.leaves = columns["leaves"]  # [n]: the solver that each image meets if it takes no exit
        self.outputs = columns["outputs"]  # [n, solvers, K]
        self.margins = tree.solver_margins()
        self.macs = torch.tensor([path.macs for path in measure(tree, trainer.config["input_size"])[1]])
        solvers = tree.topology.solvers
        on_path = torch.tensor([[node in tree.topology.path(leaf) for node in solvers] for leaf in solvers])
        self.passed = on_path[self.leaves]  # [n, solvers]
        self.budget = self.macs[self._taken(self._leads(torch.zeros(tree.num_classes)), 1.0)].sum()

    def answer(self, bias: Tensor) -> Tensor:
        """The class [n] of each image."""
        taken = self._taken(self._leads(bias), self.margin_share(bias))
        return (self.outputs[torch.arange(len(taken)), taken] + bias).argmax(1)

    def margin_share(self, bias: Tensor) -> float:
        leads = self._leads(bias)
        affordable = (share for share in MARGIN_SHARES if self.macs[self._taken(leads, share)].sum() <= self.budget)
        return next(affordable, 0.0)

    def _leads(self, bias: Tensor) -> Tensor:
        return lead(self.outputs + bias, len(bias))

    def _taken(self, leads: Tensor, margin_share: float) -> Tensor:
        taken = self.leaves
        # Solvers are in the order of their sections, so an earlier exit has the last word here.
        for solver, margin in reversed(list(enumerate(self.margins))):
            if margin >= 0:
                leaves_here = self.passed[:, solver] & (leads[:, solver] > margin_share * margin)
                taken = taken.masked_fill(leaves_here, solver)
        return taken


def _classifier_biases(model: nn.Module) -> list[Tensor]:
    """One for each of a timm model's classifiers, or none if any lacks it. A distilled model averages two."""
    if not hasattr(model, "get_classifier"):
        return []
    found = model.get_classifier()  # type: ignore[operator]
    biases = []
    for classifier in found if isinstance(found, tuple) else [found]:
        last = list(classifier.modules())[-1]
        if not isinstance(last, nn.Linear | nn.Conv2d) or last.bias is None:
            return []
        biases.append(last.bias)
    return biases
