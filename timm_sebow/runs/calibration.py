"""After a tree's training: its exits, its temperature, its groups of classes, and what it remembers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.findings import MOST_EXAMINED, Findings, doubt, examine, read_prints
from ..data.folds import even_sample
from ..data.photo_index import PhotoIndex
from ..heads.calibration import best_inverse_temperature, log_loss
from ..heads.class_tree import found_hierarchy
from ..heads.exits import choose_margins
from ..heads.novelty import remember_features
from ..heads.probes import fit_probe
from ..models import Tree
from ..models.choices import MAX_MARGIN
from ..models.spec import TreeSpec
from ..progress import say
from ..topology import Topology, node_name
from ..training.evaluation import Columns
from ..training.loop import Trainer
from ..training.recipes import Recipe
from ..wiring.transfer import transfer
from .job import Job

MOST_HELD_OUT = 10_000
MOST_INVERSE_TEMPERATURE = 5.0


def fit_exits(trainer: Trainer, tree: Tree, spec: TreeSpec, recipe: Recipe, budget: int) -> Tree:
    """The trained tree of `spec` with its exits set to the budget, and without those that are not worth keeping."""
    for solver in tree.solvers.values():
        if solver.margin >= 0:
            solver.margin = MAX_MARGIN  # So that every image shows which leaf it would meet.
    survey = trainer.survey(tree, "validation", recipe)
    losses = survey["losses"] * recipe.image_weights(survey["labels"])[:, None]
    macs = [path.macs for path in spec.paths()]
    subjects = trainer.sets["validation"].subjects
    margins = choose_margins(tree.topology, survey["taken"], survey["leads"], losses, macs, budget, subjects)
    exits = [(section, index) for section, index in tree.topology.exits]
    fates = [f"{node_name(node)} {'kept' if node in margins else 'dropped'}" for node in exits]
    say(f"Exits, for a mean of at most {budget:,} MACs: {', '.join(fates) or 'none'}.")

    kept = spec.shaped(Topology(tree.topology.parents, list(margins)), list(margins.values())).create()
    transfer(tree, kept)
    return kept


def calibrate(job: Job, trainer: Trainer, tree: Tree, recipe: Recipe) -> tuple[Findings | None, PhotoIndex | None]:
    """Set the tree's temperature, its memory and its groups of classes, in place.

    Returns:
        In the main process, what its features say of the training images, and their index.
    """
    tree.to(trainer.accelerator.device).eval()

    def read(images: Tensor, labels: Tensor) -> Columns:
        trace = tree.trace(images)
        output = trace.solver_output[torch.arange(len(labels), device=labels.device), trace.taken]
        return {"labels": labels, "taken": trace.taken, "output": output, "pooled": torch.cat([*trace.pooled], 1)}

    subjects = trainer.sets["train"].subjects
    train_rows = even_sample(trainer.sets["train"].labels, MOST_EXAMINED, subjects)
    shuffled = torch.randperm(len(trainer.sets["validation"]), generator=torch.Generator().manual_seed(0))
    train = trainer.over("train", recipe).collect(read, train_rows)
    held_out = trainer.over("validation", recipe).collect(read, shuffled[:MOST_HELD_OUT])
    _set_temperature(tree, held_out, recipe.image_weights(held_out["labels"]))
    _set_memory(tree, train, held_out)
    if not trainer.accelerator.is_main_process:
        return None, None

    probe = fit_probe(train["pooled"], train["labels"], tree.num_classes, subjects[train_rows])
    doubts = doubt(train_rows, probe.held_out, train["labels"])
    findings = examine(job.data, doubts, read_prints(job.data, trainer.config.get("pixel_range")))
    return findings, PhotoIndex.of(job.config, job.data, probe.centre, train_rows, [train["pooled"]])


def _set_temperature(tree: Tree, held_out: Columns, weights: Tensor) -> None:
    # By the Brier score, a tree that learned smoothed labels would stay too modest about its easy images.
    best = best_inverse_temperature(
        held_out["output"], held_out["labels"], weights, most=MOST_INVERSE_TEMPERATURE, score=log_loss
    )
    # A margin grows with its logits, and has a limit.
    limit = min(MAX_MARGIN / max(1, solver.margin) for solver in tree.solvers.values())
    for solver in tree.solvers.values():
        solver.sharpen(min(best, limit))


def _set_memory(tree: Tree, train: Columns, held_out: Columns) -> None:
    """What the solvers need to say "unknown", and the groups of like classes."""
    train_features = train["pooled"].split(tree.solver_channels, 1)
    held_out_features = held_out["pooled"].split(tree.solver_channels, 1)
    sums = remember_features(tree.solver_list(), train_features, train["labels"], held_out_features, held_out["taken"])
    tree.hierarchy = found_hierarchy(torch.cat(list(map(F.normalize, sums)), 1))
