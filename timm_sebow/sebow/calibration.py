"""After a tree's training: its exits, its temperature, its groups of classes, and what it remembers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..core.calibration import best_inverse_temperature, lead_limit_for, log_loss
from ..core.novelty import remember_features
from ..core.probes import fit_probe
from ..core.recall import cases_among
from ..core.topology import Topology, node_name
from ..data.chunks import Columns
from ..data.folds import even_sample
from ..progress import say
from ..runs.findings import MOST_EXAMINED, Findings, examine
from ..runs.job import Job
from ..runs.photo_index import PhotoIndex
from ..training.evaluation import Predictions
from ..training.loop import Trainer
from ..training.recipe import Recipe
from .choices import MAX_MARGIN
from .exits import choose_margins
from .groups import branch_groups
from .spec import TreeSpec
from .transfer import transfer
from .tree import Tree

MOST_HELD_OUT = 10_000
MOST_INVERSE_TEMPERATURE = 5.0


@contextmanager
def exits_closed(tree: Tree) -> Iterator[None]:
    """Within this context no image is sure enough to leave early, so each shows which leaf it would meet."""
    margins = {solver: solver.margin for solver in tree.solvers.values() if solver.margin >= 0}
    for solver in margins:
        solver.margin = MAX_MARGIN
    try:
        yield
    finally:
        for solver, margin in margins.items():
            solver.margin = margin


def fit_exits(trainer: Trainer, tree: Tree, spec: TreeSpec, recipe: Recipe, budget: int) -> Tree:
    """The trained tree of `spec` with its exits set to the budget, and without those that are not worth keeping."""
    with exits_closed(tree):
        predictions = trainer.predict_split(tree, "validation", recipe)
    losses = predictions["losses"] * recipe.image_weights(predictions["labels"])[:, None]
    macs = [path.macs for path in spec.paths()]
    subjects = trainer.sets["validation"].subjects
    margins = choose_margins(tree.topology, predictions["taken"], predictions["leads"], losses, macs, budget, subjects)
    exits = [(section, index) for section, index in tree.topology.exits]
    fates = [f"{node_name(node)} {'kept' if node in margins else 'dropped'}" for node in exits]
    say(f"Exits, for a mean of at most {budget:,} MACs: {', '.join(fates) or 'none'}.")

    kept = spec.shaped(Topology(tree.topology.parents, list(margins)), list(margins.values())).create()
    transfer(tree, kept)
    return kept


def calibrate(job: Job, trainer: Trainer, tree: Tree, recipe: Recipe) -> tuple[Findings | None, PhotoIndex | None]:
    """Set the tree's temperature, its memory and its groups of classes, in place. Its weights must be final.

    Returns:
        In the main process, what its features say of the training images, and their index.
    """
    tree.to(trainer.accelerator.device).eval()

    def read_features(images: Tensor, labels: Tensor) -> Columns:
        return {"labels": labels, "pooled": torch.cat([*tree.trace(images).pooled], 1)}

    def read_answers(images: Tensor, labels: Tensor) -> Columns:
        trace = tree.trace(images)
        output = trace.solver_output[torch.arange(len(labels), device=labels.device), trace.taken]
        return {"labels": labels, "taken": trace.taken, "output": output, "pooled": torch.cat([*trace.pooled], 1)}

    validation = trainer.sets["validation"]
    rows = torch.randperm(len(validation), generator=torch.Generator().manual_seed(0))[:MOST_HELD_OUT]
    held_out = trainer.over("validation", recipe).collect(read_answers, rows)
    _set_temperature(tree, held_out, validation.subjects[rows], recipe)

    subjects = trainer.sets["train"].subjects
    train_rows = even_sample(trainer.sets["train"].labels, MOST_EXAMINED, subjects)
    train = trainer.over("train", recipe).collect(read_features, train_rows)
    _set_memory(tree, train, held_out)
    if not trainer.accelerator.is_main_process:
        return None, None

    probe = fit_probe(train["pooled"], train["labels"], tree.num_classes, subjects[train_rows])
    findings = examine(job.data, train_rows, probe.held_out, train["labels"], trainer.config.get("pixel_range"))
    return findings, PhotoIndex.of(job.data, probe.centre, train_rows, [train["pooled"]])


def _set_temperature(tree: Tree, held_out: Columns, subjects: Tensor, recipe: Recipe) -> None:
    """Make the tree as sure as it is right on validation, and no surer than that can show. Its answers stay."""
    cases = cases_among(held_out["output"], held_out["labels"], subjects)
    weights = recipe.image_weights(held_out["labels"])
    # By the Brier score, a tree that learned smoothed labels would stay too modest about its easy images.
    best = best_inverse_temperature(
        held_out["output"], held_out["labels"], weights, most=MOST_INVERSE_TEMPERATURE, score=log_loss
    )
    # A margin grows with its logits, and has a limit.
    limit = min(MAX_MARGIN / max(1, solver.margin) for solver in tree.solvers.values())
    for solver in tree.solvers.values():
        solver.scale_logits(min(best, limit))
        solver.lead_limit = solver.weight.new_tensor(lead_limit_for(cases, tree.num_classes))


def _set_memory(tree: Tree, train: Columns, held_out: Columns) -> None:
    """What the solvers need to say "unknown", and the groups of classes."""
    train_features = train["pooled"].split(tree.solver_channels, 1)
    held_out_features = held_out["pooled"].split(tree.solver_channels, 1)
    remember_features(tree.solver_list(), train_features, train["labels"], held_out_features, held_out["taken"])
    tree.hierarchy = branch_groups(tree, Predictions(held_out, tree.num_classes, len(tree.solvers)).class_traffic())
