"""The report's sections on what a model gets wrong: by class, by pair of classes, and image by image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...input_config import PixelRange
from ...progress import show_probability
from ...training.evaluation import Measured, Predictions
from .gallery import LARGE, example
from .results import Final

MOST_IN_MATRIX = 12
MOST_PAIRS = 15
MOST_MISTAKES = 24


class ClassScore(NamedTuple):
    label: int
    images: int
    right: int
    answers: int | None
    """How many images were called this class, if that is known."""

    @property
    def recall(self) -> float | None:
        return self.right / self.images if self.images else None

    @property
    def precision(self) -> float | None:
        return self.right / self.answers if self.answers else None

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.images + (self.images if self.answers is None else self.answers))


def class_scores(answers: Predictions, classes: int) -> list[ClassScore]:
    """For each class that has images or answers, the weakest first."""
    labels = answers["labels"]
    predicted = answers["predicted"]
    columns = (labels, labels[labels == predicted], predicted)
    counts = zip(*(column.bincount(minlength=classes).tolist() for column in columns), strict=True)
    return _weakest_first([ClassScore(label, *count) for label, count in enumerate(counts)])


def saved_class_scores(final: Final) -> list[ClassScore]:
    """The same from a run's figures. They hold only the commonest confusions, so precision may be unknown."""
    if "confusions" not in final:
        return []
    sizes = final["per_class_images"]
    right = [round((accuracy or 0) * size) for accuracy, size in zip(final["per_class_accuracy"], sizes, strict=True)]
    answers = list(right)
    for _, answer, count in final["confusions"]:
        answers[answer] += count
    complete = sum(answers) == sum(sizes)
    return _weakest_first(
        [
            ClassScore(label, size, right[label], answers[label] if complete else None)
            for label, size in enumerate(sizes)
        ]
    )


def _weakest_first(scores: list[ClassScore]) -> list[ClassScore]:
    return sorted((score for score in scores if score.images or score.answers), key=lambda score: score.f1)


def surest_mistakes(measured: Measured, names: Sequence[str], pixel_range: PixelRange | None) -> dict[str, object]:
    """The wrong answers of which the model was most confident, but first those that a recall target missed."""
    answers = measured.predictions
    wrong = (answers["predicted"] != answers["labels"]).nonzero()[:, 0]
    wrong = wrong[answers["confidence"][wrong].argsort(descending=True, stable=True)]
    is_missed = torch.zeros(len(wrong), dtype=torch.bool)
    for target in answers.targets:
        is_missed |= target.includes(answers["labels"][wrong]) & ~target.includes(answers["predicted"][wrong])
    shown = []
    for row in torch.cat([wrong[is_missed], wrong[~is_missed]])[:MOST_MISTAKES].tolist():
        label = names[int(answers["labels"][row])]
        mistake = f"{names[int(answers['predicted'][row])]} ({show_probability(float(answers['confidence'][row]), 0)})"
        shown.append(example(measured.split, row, label, mistake, pixel_range, LARGE))
    return {"total": len(wrong), "missed": int(is_missed.sum()), "surest": shown}


def confusion(final: Final, names: Sequence[str]) -> dict[str, list] | None:
    """The matrix's `rows` for few classes, of which a run's figures hold every pair, or the most confused `pairs`."""
    if "confusions" not in final:
        return None
    pairs = final["confusions"]
    if len(names) > MOST_IN_MATRIX:
        worst = [(names[truth], names[answer], count) for truth, answer, count in pairs[:MOST_PAIRS]]
        return {"rows": [], "pairs": worst}
    matrix = torch.tensor(final["per_class_images"]).diag()
    for truth, answer, count in pairs:
        matrix[truth, answer] += count
        matrix[truth, truth] -= count
    return {"rows": list(zip(names, matrix.tolist(), strict=True)), "pairs": []}
