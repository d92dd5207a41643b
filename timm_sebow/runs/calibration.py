"""After a tree's training: its exits, its temperature, its groups of classes, and what it remembers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.findings import MOST_EXAMINED, doubt, examine, read_prints
from ..data.photo_index import PhotoIndex
from ..heads.calibration import best_inverse_temperature, log_loss
from ..heads.class_tree import found_hierarchy
from ..heads.exits import choose_margins
from ..heads.novelty import held_out_likeness, remember
from ..heads.probes import even_sample, fit_probe
from ..models import Tree
from ..models.choices import MAX_MARGIN
from ..models.spec import TreeSpec
from ..progress import say
from ..reports.traffic import node_name
from ..topology import Node, Topology
from ..training.evaluation import Columns
from ..wiring.transfer import transfer
from .state import Run

MOST_HELD_OUT = 10_000
MOST_SHARPNESS = 5.0


def held_out_rows(run: Run) -> Tensor:
    count = len(run.trainer.sets["validation"])
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:MOST_HELD_OUT]


def fit_exits(run: Run) -> None:
    """Set the exits to the budget, and take out those that are not worth keeping."""
    if not (run.plan.exit_budget and run.spec):
        return
    topology = run.model.topology
    for solver in run.model.solvers.values():
        solver.margin = MAX_MARGIN if solver.margin >= 0 else solver.margin
    survey, macs = (
        run.trainer.survey(run.model, "validation", run.plan.recipe),
        [path.macs for path in run.spec.paths()],
    )
    margins = choose_margins(topology, survey["taken"], survey["leads"], survey["losses"], macs, run.plan.exit_budget)
    fates = (f"{node_name((s, j))} {'kept' if (s, j) in margins else 'dropped'}" for s, j in topology.exits)
    say(f"Exits, for a mean of at most {run.plan.exit_budget:,} MACs: {', '.join(fates) or 'none'}.")
    run.model = keeping_exits(run.spec, run.model, margins)


def keeping_exits(spec: TreeSpec, trained: Any, margins: dict[Node, float]) -> Any:
    """The trained tree of `spec`, with these exits and no others."""
    tree = spec.shaped(Topology(trained.topology.parents, list(margins)), list(margins.values())).create()
    transfer(trained, tree)
    return tree


def calibrate(run: Run) -> None:
    if not isinstance(tree := run.model, Tree):
        return
    tree.to(run.trainer.accelerator.device).eval()
    solvers, data = list(tree.solvers.values()), run.job.data

    def read(images: Tensor, labels: Tensor) -> Columns:
        trace = tree.trace(images)
        output = trace.solver_output[torch.arange(len(labels), device=labels.device), trace.taken]
        return {"labels": labels, "taken": trace.taken, "output": output, "pooled": torch.cat([*trace.pooled], 1)}

    rows = {"train": even_sample(run.trainer.sets["train"].labels, MOST_EXAMINED)}
    rows["validation"] = held_out_rows(run)
    train, held = (run.trainer.over(split, run.plan.recipe).collect(read, rows[split]) for split in rows)
    # A margin grows with its logits, and has a limit.
    most = min(MOST_SHARPNESS, *(MAX_MARGIN / max(1, solver.margin) for solver in solvers))
    # By the Brier score, a tree that learned smoothed labels would stay too modest about its easy images.
    sharpness = min(most, best_inverse_temperature(held["output"], held["labels"], most=MOST_SHARPNESS, score=log_loss))
    for solver in solvers:
        solver.sharpen(sharpness)

    centres, sums, likeness = [], [], []
    for seen, new in zip(*(each["pooled"].split(tree.solver_channels, 1) for each in (train, held)), strict=True):
        centres.append(seen.mean(0))
        sums.append(
            torch.zeros(tree.num_classes, seen.shape[1]).index_add(0, train["labels"], F.normalize(seen - centres[-1]))
        )
        likeness.append(held_out_likeness(new - centres[-1], held["labels"], torch.zeros(len(new)), sums[-1]))
    remember(solvers, centres, sums, torch.stack(likeness, 1), held["taken"])
    tree.hierarchy = found_hierarchy(torch.cat(list(map(F.normalize, sums)), 1))

    if run.trainer.accelerator.is_main_process:
        probe = fit_probe(train["pooled"], train["labels"], tree.num_classes)
        run.findings = examine(
            data,
            doubt(rows["train"], probe.held_out, train["labels"]),
            read_prints(data, run.plan.config.get("pixel_range")),
        )
        run.index = PhotoIndex.of(run.job.config, data, probe.centre, rows["train"], [train["pooled"]])
