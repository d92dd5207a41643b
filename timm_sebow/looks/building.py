"""From a choice to a look tree whose solvers have learned from every training image."""

from collections.abc import Iterator, Sequence
from typing import Any

import timm
import torch
from torch import Tensor

from ..core.ridge import CHUNK, Ridge
from .candidates import Candidate
from .choice import Choice
from .distillation import Distillation
from .extraction import Extractor
from .model import LookTree
from .supervised import Supervised

Objective = Supervised | Distillation
"""All that differs between a fit to labels and a fit to a teacher: what the looks learn, and how a tree is chosen.

Making one finds the targets and the subjects, and cross-validates the frozen looks as its `probes`. Its `data` and its
`pool` have the targets as labels, and `classes_learned` [K] gives each of the tree's classes its number in the pool.
"""


@torch.no_grad()
def build_tree(choice: Choice, looks: Sequence[Candidate], objective: Objective, extractor: Extractor) -> LookTree:
    """`looks` are those of the chosen tree, with their final weights."""
    pool = objective.pool
    cascades = objective.cascades
    rows = pool.training_rows
    extractor.look(looks, rows)  # First, as it moves the backbones, which the tree shares, to the device.
    tree: Any = timm.create_model(
        "sebow_look_tree",
        looks=[candidate.look.to_json() for candidate in looks],
        num_classes=cascades.classes,
        threshold=choice.tree.threshold,
        hold=cascades.hold,
        hierarchy=cascades.hierarchy.to_json(),
        prototypes=cascades.prototypes,
        inference="single_path",
    )
    for place, candidate in zip(tree.backbone_of, looks, strict=True):
        tree.viewers[place] = candidate.backbone
    tree.cpu().eval()
    tree.shares = choice.tree.shares

    factors = cascades.solvers(choice.tree.wiring).factors
    targets = objective.cv.targets(torch.arange(len(pool)))
    weights = []
    for index, (candidate, probe) in enumerate(zip(looks, choice.tree.wiring, strict=True)):
        if not probe.strengths:
            tree.solvers[index].scale_logits(probe.inverse_temperature)
            weights.append(torch.zeros(cascades.classes, candidate.backbone.width))
            continue
        features = extractor.streamed(candidate.key)
        ridge = Ridge(features, rows, pool.labels, pool.classes, candidate.backbone.widths, targets=targets)
        columns = slice(tree.ends[index], tree.ends[index + 1])
        tree.centre[columns] = ridge.scaling.centre
        tree.scale[columns] = ridge.scaling.scale
        weights.append(probe.inverse_temperature * ridge.solve(probe.strengths)[objective.classes_learned])
        blended = [factor * weight for factor, weight in zip(factors[index], weights, strict=True)]
        tree.solvers[index].weight.copy_(torch.cat(blended, 1))
    objective.finish_solvers(tree, choice, looks)
    return tree


def solver_features(tree: LookTree, looks: Sequence[Candidate], rows: Tensor, extractor: Extractor) -> Iterator[Tensor]:
    """In chunks, what the tree's last solver reads of these rows."""
    for chunk in rows.split(CHUNK):
        views = [extractor.streamed(candidate.key)(chunk) for candidate in looks]
        yield torch.cat([tree.centred(index, view) for index, view in enumerate(views)], 1)
