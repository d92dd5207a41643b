"""What solvers remember of the training images, so that they can say "unknown". No image is kept."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .solver import Solver

QUANTILES = 1001
# A blank frame has less than these shares of the contrast of the faintest training images, and of a usual one.
BLANK_OF_FAINTEST = 0.5
BLANK_OF_USUAL = 0.15


def remember(
    solvers: Sequence[Solver], centres: Sequence[Tensor], sums: Sequence[Tensor], likeness: Tensor, taken: Tensor
) -> None:
    """`likeness` [n, solvers] is that of held-out images, of which solver `taken` [n] answered each.

    Solvers' cosines are brought to one scale, so that a solver that answers few images needs no quantiles of its own.
    """
    spread, mean = torch.std_mean(likeness, 0, correction=0)
    spread = spread.clamp(min=1e-6)
    scores = ((likeness - mean) / spread).gather(1, taken[:, None])[:, 0]
    # Under the k-th lowest of n scores lie k in n + 1 new images.
    ranks = (torch.linspace(0, 1, QUANTILES) * (len(scores) + 1)).long().clamp(1, len(scores)) - 1
    quantiles = scores.sort().values[ranks]
    for index, solver in enumerate(solvers):
        solver.forget()
        solver.centre = centres[index].to(solver.weight).contiguous()
        solver.means = F.normalize(sums[index]).to(solver.weight).contiguous()
        solver.cutoffs = (mean[index] + spread[index] * quantiles).to(solver.weight)


def remember_features(
    solvers: Sequence[Solver],
    train: Sequence[Tensor],
    labels: Tensor,
    held_out: Sequence[Tensor],
    taken: Tensor,
    centred: bool = True,
) -> None:
    """`remember`, from each solver's features of n training images [n, width] and of m held-out ones [m, width].

    Args:
        labels, taken: The training images' classes [n], and the solver that answered each held-out image [m].
        centred: Whether directions are taken from the features' mean, or from zero.
    """
    centres = []
    sums = []
    likeness = []
    for solver, seen, new in zip(solvers, train, held_out, strict=True):
        centre = seen.mean(0) if centred else torch.zeros(seen.shape[1])
        class_sums = torch.zeros(solver.out_features, seen.shape[1]).index_add(0, labels, F.normalize(seen - centre))
        centres.append(centre)
        sums.append(class_sums)
        likeness.append((F.normalize(new - centre) @ F.normalize(class_sums).T).amax(1))
    remember(solvers, centres, sums, torch.stack(likeness, 1), taken)


def remember_contrast(solvers: Sequence[Solver], contrasts: Tensor) -> None:
    """Set where blank frames begin, from the `contrasts` [n] of training images.

    That is well under the faintest of them, so that plain images stay known where they belong, as with open water.
    """
    faintest, usual = contrasts.nan_to_num(posinf=0).quantile(torch.tensor([0.01, 0.5])).tolist()
    for solver in solvers:
        solver.least_contrast = solver.weight.new_tensor(min(BLANK_OF_FAINTEST * faintest, BLANK_OF_USUAL * usual))
