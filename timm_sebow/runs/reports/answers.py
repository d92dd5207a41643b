"""What a report needs to know of a model's answers, whatever kind of model gave them."""

from typing import NamedTuple

from ...data.splits import Split
from ...training.evaluation import Predictions


class Measured(NamedTuple):
    """A model's answers for a split.

    Args:
        name: The word before "images" in the report, such as test or held-out.
        split: The images.
        predictions: One row for each of them, in the same order.
    """

    name: str
    split: Split
    predictions: Predictions
