"""Scores of held-out answers, and the temperature that makes their confidence honest."""

from collections.abc import Callable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor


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
    return most ** minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 2e-3}).x
