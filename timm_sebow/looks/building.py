"""From a choice to a look tree whose solvers have learned from every training image."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.novelty import remember
from ..core.probes import class_sums
from ..core.ridge import CHUNK, Ridge
from ..errors import InputError
from ..training.runtime import Normalizer
from .candidates import Candidate
from .cascades import Cascades, Option
from .extraction import Extractor
from .model import LookTree
from .mothers import look_tree, shared_viewer
from .pool import Pool

# Through a shared mother, a look's features must keep this cosine to those that its solver learned.
SAME_FEATURES = 0.99


@torch.no_grad()
def build_tree(
    chosen: Option, looks: Sequence[Candidate], cascades: Cascades, pool: Pool, extractor: Extractor, bias: Tensor
) -> LookTree:
    """
    Args:
        looks: Those of the chosen wiring, with their final weights.
        bias: Of every solver [K].
    """
    rows = pool.training_rows
    extractor.look(looks, rows)
    tree = look_tree(
        [candidate.look for candidate in looks],
        pool.classes,
        [candidate.viewer for candidate in looks],
        threshold=chosen.threshold,
        hierarchy=cascades.hierarchy.to_json(),
        inference="single_path",
    ).cpu()
    tree.shares = chosen.shares

    weights = []
    sums = []
    for index, (candidate, judged) in enumerate(zip(looks, chosen.wiring, strict=True)):
        features = extractor.streamed(candidate.key)
        widths = candidate.viewer.widths
        ridge = Ridge(features, rows, pool.labels, pool.classes, widths, as_they_are=int(candidate.look.head))
        columns = slice(tree.ends[index], tree.ends[index + 1])
        tree.centre[columns] = ridge.scaling.centre
        tree.scale[columns] = ridge.scaling.scale
        weights.append(judged.probe.inverse_temperature * ridge.solve(judged.probe.strengths))
        sums.append(class_sums(features, rows, pool.labels, pool.classes, widths[0]))
    for solver, factors in zip(tree.solvers, cascades.solvers(chosen.wiring).factors, strict=True):
        solver.weight.copy_(torch.cat([factor * weight for factor, weight in zip(factors, weights, strict=False)], 1))
        solver.bias.copy_(bias)

    _, taken = cascades.answers(dict.fromkeys(cascades.places, chosen), bias)
    likeness = torch.stack([judged.probe.likeness for judged in chosen.wiring], 1)
    remember(tree.solvers, [torch.zeros(total.shape[1]) for total in sums], sums, likeness, taken)
    return tree


def solver_features(tree: LookTree, looks: Sequence[Candidate], rows: Tensor, extractor: Extractor) -> Iterator[Tensor]:
    """In chunks, what the tree's last solver reads of these rows."""
    for chunk in rows.split(CHUNK):
        views = [extractor.streamed(candidate.key)(chunk) for candidate in looks]
        yield torch.cat([tree.centred(index, view) for index, view in enumerate(views)], 1)


@torch.no_grad()
def can_share(one: Candidate, other: Candidate, rows: Tensor, extractor: Extractor) -> bool:
    """A tree holds a mother once for all its sizes. Not every mother then runs at both, or gives the same features.

    Args:
        rows: A few that both have looked at.
    """
    if not one.look.shares_with(other.look):
        return True
    try:
        shared = shared_viewer([one.look, other.look], [one.viewer, other.viewer])
        if shared is one.viewer:
            return True
        for candidate in (one, other):
            pixels = torch.stack([pixels for _, pixels in extractor.pixels(candidate.config, rows.tolist())])
            features = shared(Normalizer(candidate.config, torch.device("cpu"))(pixels))
            if F.cosine_similarity(features, extractor.streamed(candidate.key)(rows)).mean() < SAME_FEATURES:
                return False
    except (AssertionError, InputError, RuntimeError):
        return False
    return True
