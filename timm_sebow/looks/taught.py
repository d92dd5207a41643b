"""From a teacher and its pupils to a look tree."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..core.class_tree import found_hierarchy
from ..core.hierarchy import Hierarchy
from ..core.ridge import Ridge
from .candidates import Candidate
from .extraction import Extractor
from .model import LookTree
from .mothers import look_tree
from .pool import Pool
from .pupils import Lesson, Pupil


def head_hierarchy(classifiers: Sequence[nn.Module], classes: int) -> Hierarchy:
    """The class tree of models' last layers, in which like classes have like weights. It needs no images."""
    directions = []
    for model in classifiers:
        layers = [weight for weight in model.parameters() if weight.ndim > 1 and len(weight) == classes]
        weight = layers[-1].detach().flatten(1).cpu()
        directions.append(nn.functional.normalize(weight - weight.mean(0)))
    return found_hierarchy(torch.cat(directions, 1))


def path_macs(looks: Sequence[Candidate], classes: int, prototypes: int) -> list[int]:
    """What each of a tree's looks adds, with its solver."""
    added = []
    width = 0
    for candidate in looks:
        own = candidate.viewer.width
        width += own
        added.append(candidate.macs + (classes**2 if candidate.look.classes else classes * width + prototypes * own))
    return added


@torch.no_grad()
def build_taught_tree(
    pupils: Sequence[Pupil],
    teacher: Candidate,
    threshold: float,
    hierarchy: Hierarchy,
    lesson: Lesson,
    pool: Pool,
    extractor: Extractor,
) -> LookTree:
    """No group that a pupil is sure of binds the teacher, and each solver reads its own look alone.

    Args:
        pupils: Those that stand before the teacher, with their final weights.
    """
    looks = [*(pupil.candidate for pupil in pupils), teacher]
    extractor.look(looks, pool.training_rows)  # First, as it moves the viewers, which the tree shares, to the device.
    tree = look_tree(
        [candidate.look for candidate in looks],
        teacher.look.classes,
        [candidate.viewer for candidate in looks],
        threshold=threshold,
        hold=1.0,
        hierarchy=hierarchy.to_json(),
        prototypes=lesson.prototypes,
        inference="single_path",
    ).cpu()
    for index, pupil in enumerate(pupils):
        if pupil.strengths is None:
            tree.solvers[index].scale_logits(pupil.inverse_temperature)
        else:
            _fit_probe(tree, index, pupil, pupil.strengths, lesson, pool, extractor)
    return tree


def _fit_probe(
    tree: LookTree,
    index: int,
    pupil: Pupil,
    strengths: Sequence[float],
    lesson: Lesson,
    pool: Pool,
    extractor: Extractor,
) -> None:
    candidate = pupil.candidate
    rows = pool.training_rows
    features = extractor.streamed(candidate.key)
    widths = candidate.viewer.widths
    ridge = Ridge(features, rows, pool.labels, pool.classes, widths, int(candidate.look.head), lesson.probabilities)
    columns = slice(tree.ends[index], tree.ends[index + 1])
    tree.centre[columns] = ridge.scaling.centre
    tree.scale[columns] = ridge.scaling.scale

    solver = tree.solvers[index]
    weight: Tensor = pupil.inverse_temperature * ridge.solve(strengths)
    solver.weight.zero_()
    solver.weight[:, columns] = weight[lesson.syllabus.numbers]
    solver.bias.copy_(lesson.syllabus.bias)
    solver.prototypes.copy_(lesson.find_prototypes(features, ridge.scaling, rows, pool.labels[rows]))
    solver.least_likeness.fill_(pupil.least_likeness)
