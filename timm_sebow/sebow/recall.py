"""`--recall` for `search` and `train`: a bias on the model's logits, set on the validation split."""

import torch
from torch import Tensor, nn

from ..core.costs import measure
from ..core.recall import Met, RecallTuner
from ..core.solver import lead
from ..core.targets import Target, add_targets, bias_of, biased_classifiers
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
    if not isinstance(model, Tree) and not biased_classifiers(model):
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
        tuner = RecallTuner(replay.answer, labels, subjects, model.num_classes)
        targets = tuner.tune(targets)
        share = replay.margin_share(bias_of(targets, model.num_classes))
        for solver in model.solvers.values():
            if solver.margin > 0:
                solver.margin *= share
        model.set_inference("single_path")
    else:
        logits = trainer.over("validation", recipe).collect(lambda images, _: {"logits": model(images)}, rows)["logits"]
        tuner = RecallTuner(lambda bias: logits + bias, labels, subjects, logits.shape[1])
        targets = tuner.tune(targets)
    add_targets(model, targets)
    return tuner.record(targets)


class _Replay:
    """What a tree would answer under any bias, from one pass over these rows of the validation split."""

    def __init__(self, trainer: Trainer, tree: Tree, rows: Tensor, recipe: Recipe) -> None:
        def read(images: Tensor, _: Tensor) -> Columns:
            trace = tree.trace(images)
            raw = [solver.raw_logits(pooled) for solver, pooled in zip(tree.solver_list(), trace.pooled, strict=True)]
            return {"leaves": trace.taken, "outputs": trace.solver_output, "raw": torch.stack(raw, 1).float()}

        with exits_closed(tree):
            columns = trainer.over("validation", recipe).collect(read, rows)
        self.leaves = columns["leaves"]  # [n]: the solver that each image meets if it takes no exit
        self.outputs = columns["outputs"]  # [n, solvers, K]
        self.raw_logits = columns["raw"]  # The same before the leads' limit, by which an exit decides
        self.margins = tree.solver_margins()
        self.macs = torch.tensor([path.macs for path in measure(tree, trainer.config["input_size"])[1]])
        solvers = tree.topology.solvers
        on_path = torch.tensor([[node in tree.topology.path(leaf) for node in solvers] for leaf in solvers])
        self.passed = on_path[self.leaves]  # [n, solvers]
        self.budget = self.macs[self._taken(self._leads(torch.zeros(tree.num_classes)), 1.0)].sum()

    def answer(self, bias: Tensor) -> Tensor:
        """The output [n, K], but for a constant in each row."""
        taken = self._taken(self._leads(bias), self.margin_share(bias))
        return self.outputs[torch.arange(len(taken)), taken] + bias

    def margin_share(self, bias: Tensor) -> float:
        leads = self._leads(bias)
        affordable = (share for share in MARGIN_SHARES if self.macs[self._taken(leads, share)].sum() <= self.budget)
        return next(affordable, 0.0)

    def _leads(self, bias: Tensor) -> Tensor:
        return lead(self.raw_logits + bias, len(bias))

    def _taken(self, leads: Tensor, margin_share: float) -> Tensor:
        taken = self.leaves
        # Solvers are in the order of their sections, so an earlier exit has the last word here.
        for solver, margin in reversed(list(enumerate(self.margins))):
            if margin >= 0:
                leaves_here = self.passed[:, solver] & (leads[:, solver] > margin_share * margin)
                taken = taken.masked_fill(leaves_here, solver)
        return taken
