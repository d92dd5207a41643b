"""Linear probes, cross-validated so that nothing fitted or chosen has seen the images that it answers for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.folds import Folds
from .held_out import HeldOut
from .ridge import CHUNK, Features, Ridge

# For features of unit length.
PENALTIES = (0.15, 0.7, 3.0)
INVERSE_TEMPERATURES = (0.5, *torch.logspace(0.3, 2, 22).tolist())
Strengths = tuple[float, ...]
"""One over the penalty of each part of the features."""


@dataclass(frozen=True, eq=False)
class Validated:
    """A probe's settings, and its n held-out answers. Each fold's come from settings that the other folds chose.

    Args:
        logits: [n, K], with the temperature applied.
        likeness: Each image's cosine to the nearest class [n], by the first part of the features.
        class_sums: For each fold, the summed directions [K, width] of that part, over the images that trained.
    """

    logits: Tensor
    inverse_temperature: float = 1.0
    strengths: Strengths = ()
    likeness: Tensor = field(default_factory=Tensor)
    class_sums: dict[int, Tensor] = field(default_factory=dict)


def with_penalties(mixes: Sequence[Sequence[float]]) -> list[Strengths]:
    """Each mix of the parts' shares, under each of the usual penalties."""
    return [tuple(share / sum(mix) / penalty for share in mix) for mix in mixes for penalty in PENALTIES]


def cross_validate(
    features_for: Callable[[int], Features],
    labels: Tensor,
    classes: int,
    folds: Folds,
    held_out: HeldOut,
    widths: Sequence[int],
    alternatives: Sequence[Strengths],
    targets: Features | None = None,
) -> Validated:
    """Fit every alternative without each fold, and choose one with its temperature.

    Args:
        features_for: Gives the features to use while a fold is held out. They differ by fold if they were trained.
        widths: As for `Scaling`.
        targets: As for `Ridge`.
    """
    scores = torch.zeros(len(alternatives), len(held_out), classes, dtype=torch.float16)
    likeness = torch.zeros(len(held_out))
    sums = {}
    for fold, places in held_out.places().items():
        features = features_for(fold)
        training = folds.training_rows(fold)
        ridge = Ridge(features, training, labels, classes, widths, targets=targets)
        raw = features(held_out.rows[places])
        scaled = ridge.scaling(raw)
        for alternative, strengths in enumerate(alternatives):
            scores[alternative, places] = (scaled @ ridge.solve(strengths).T).half()
        sums[fold] = class_sums(features, training, labels, classes, widths[0])
        likeness[places] = (F.normalize(raw[:, : widths[0]]) @ F.normalize(sums[fold]).T).amax(1)

    settings = [(alternative, factor) for alternative in range(len(alternatives)) for factor in INVERSE_TEMPERATURES]
    best, by_fold = held_out.choose(
        torch.stack([held_out.losses(factor * scores[alternative].float()) for alternative, factor in settings])
    )
    logits = torch.zeros(len(held_out), classes)
    for fold, places in held_out.places().items():
        alternative, factor = settings[by_fold[fold]]
        logits[places] = factor * scores[alternative, places].float()
    alternative, factor = settings[best]
    return Validated(logits, factor, alternatives[alternative], likeness, sums)


def class_sums(features: Features, rows: Tensor, labels: Tensor, classes: int, width: int) -> Tensor:
    """[K, width]: for each class, the summed directions of its rows' first features."""
    sums = torch.zeros(classes, width)
    for chunk in rows.split(CHUNK):
        sums.index_add_(0, labels[chunk], F.normalize(features(chunk)[:, :width]))
    return sums


@dataclass(frozen=True)
class Fitted:
    """A probe on raw features, with the training images' held-out logits [n, K]."""

    centre: Tensor
    weight: Tensor
    held_out: Tensor
    lengths: Tensor  # [n]: each image's distance from the centre

    def linear(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a linear layer that ranks the classes alike, and is as sure of an average image."""
        weight = self.weight / self.lengths.mean().clamp(min=1e-6)
        return weight, -weight @ self.centre


def fit_probe(features: Tensor, labels: Tensor, classes: int, subjects: Tensor | None = None) -> Fitted:
    """For features [n, D] that fit in memory. An image that cannot be judged gets held-out logits of zero."""
    features = features.float().nan_to_num()
    widths = [features.shape[1]]
    alternatives = with_penalties([[1.0]])
    folds = Folds.of(labels, None if subjects is None else torch.as_tensor(subjects))
    held_out = HeldOut.of(labels, folds, classes)
    logits = torch.zeros(len(labels), classes)
    if len(held_out):
        validated = cross_validate(
            lambda _: features.__getitem__, labels, classes, folds, held_out, widths, alternatives
        )
        strengths = validated.strengths
        factor = validated.inverse_temperature
        logits[held_out.rows] = validated.logits
    else:
        strengths = alternatives[1]
        factor = INVERSE_TEMPERATURES[len(INVERSE_TEMPERATURES) // 2]

    ridge = Ridge(features.__getitem__, folds.training_rows(), labels, classes, widths)
    centre = ridge.scaling.centre
    return Fitted(centre, factor * ridge.solve(strengths), logits, (features - centre).norm(dim=1))
