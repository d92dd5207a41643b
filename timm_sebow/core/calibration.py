"""Scores of held-out answers, and the temperature and the limits that make their confidence honest."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor

from .solver import Solver, with_lead_limit, with_logit_limit

# With fewer mistakes, a limit would let the temperature fall to zero, and make every image as sure as any other.
LEAST_MISTAKES_FOR_A_LIMIT = 200
_MOST_LOGITS_FOR_A_LIMIT = 500_000


def brier(probabilities: Tensor, labels: Tensor) -> Tensor:
    """[n, K] and [n] -> [n]. Unlike the log loss it is bounded, so that a few wrong labels cannot sway a choice."""
    return probabilities.square().sum(1) - 2 * probabilities.gather(1, labels[:, None])[:, 0] + 1


def log_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    return -probabilities.gather(1, labels[:, None])[:, 0].clamp(min=1e-30).log()


def best_inverse_temperature(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    most: float = 1000.0,
    score: Callable[[Tensor, Tensor], Tensor] = brier,
) -> float:
    """The factor on held-out `logits` [n, K] that makes their confidence honest: one over the temperature."""
    weights = torch.ones(len(labels)) if weights is None else weights
    # As if one more answer were wrong (Platt, 1999), or a few that are all right would make it certain.
    doubt = 1 / (len(labels) + 2)
    others = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)

    def loss(exponent: float) -> float:
        probabilities = (logits * most**exponent).softmax(1)
        return float(score(probabilities, labels).lerp(score(probabilities, others), doubt) @ weights)

    # The loss is flat at both ends, so a coarse pass comes first.
    start = min(torch.linspace(-0.5, 1, 13).tolist(), key=loss)
    bounds = (max(-0.5, start - 0.125), min(1, start + 0.125))
    return most ** float(minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 2e-3}).x)


def best_logit_limit(logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[float, float | None]:
    """For held-out `logits` [n, K] of ridge probes: a further factor, and the limit for `with_logit_limit`.

    A ridge score grows like a probability, and not like its logarithm. So among many classes, any one temperature is
    too sure of the high scores and too modest about the rest.
    """
    if (logits.argmax(1) != labels).sum() < LEAST_MISTAKES_FOR_A_LIMIT:
        return 1.0, None
    most_images = max(_MOST_LOGITS_FOR_A_LIMIT // logits.shape[1], 2 * LEAST_MISTAKES_FOR_A_LIMIT)
    sample = slice(None, None, math.ceil(len(labels) / most_images))

    def loss(exponents: Sequence[float]) -> float:
        factor, limit = map(math.exp, exponents)
        probabilities = with_logit_limit(factor * logits[sample], torch.tensor(limit)).softmax(1)
        return float(log_loss(probabilities, labels[sample]) @ weights[sample] / weights[sample].sum())

    # These are logarithms. The factor only makes up for what the limit takes away.
    options = {"initial_simplex": [[0.1, 2.5], [0.4, 2.5], [0.1, 2.0]], "xatol": 0.05, "fatol": 1e-3}
    best = minimize(loss, [0.1, 2.5], method="Nelder-Mead", bounds=[(-0.5, 1.0), (0.0, 6.0)], options=options)
    return math.exp(best.x[0]), math.exp(best.x[1])


def lead_limit_for(cases: float, classes: int) -> float:
    """The limit under which no probability exceeds (n + 1) / (n + 2): all that n right answers can show (Laplace)."""
    return math.log((max(1.0, cases) + 1) * max(1, classes - 1) - 1)


class Calibration(NamedTuple):
    """What a solver does to a ridge probe's logits: the results of `best_logit_limit` and of `lead_limit_for`."""

    factor: float
    logit_limit: float | None
    lead_limit: float

    def applied_to(self, logits: Tensor) -> Tensor:
        if self.logit_limit is not None:
            logits = with_logit_limit(self.factor * logits, torch.tensor(self.logit_limit))
        return with_lead_limit(logits, torch.tensor(self.lead_limit))

    def give_to(self, solver: Solver) -> None:
        if self.logit_limit is not None:
            solver.scale_logits(self.factor)
            solver.logit_limit = solver.weight.new_tensor(self.logit_limit)
        solver.lead_limit = solver.weight.new_tensor(self.lead_limit)
