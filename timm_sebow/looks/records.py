"""What a fit tried and chose, as `metrics.json` holds it under `looks`."""

from typing import Literal, NotRequired, TypedDict

Tuning = Literal["tuned", "switched off", "no stages", "few images", "no room", "far behind"]
"""Whether a fit tuned a look, or why not."""


class Point(TypedDict):
    """A tree, or one look alone. `accuracy` is balanced, and `shares` are of the images that each look answers."""

    looks: list[str]
    threshold: float
    accuracy: float
    macs: int
    milliseconds: float
    megabytes: float
    shares: list[float]


class LooksRecord(TypedDict):
    """The keys that are not required came with run format 4, and `range` with 5."""

    images: int  # That were held out
    standard_error: float
    range: NotRequired[list[float]]  # The least and the most balanced accuracy to expect on new images
    chosen: Point  # Its accuracy is that of the whole method: each fold was answered by the other folds' choice.
    probes: list[Point]
    dial: list[Point]
    best: NotRequired[Point]  # The tree with the best Brier score, whatever it costs
    subjects: NotRequired[int | None]  # Of those images, or None if there were too few to hold any out
    untried: NotRequired[list[str]]
    tuning: NotRequired[Tuning]
    views: NotRequired[list[str]]  # Of "mirrors" and "quarter turns", those that tuning used


class DialPoint(TypedDict):
    threshold: float
    agreement: float
    macs: int


class Accuracies(TypedDict):
    """Of a tree and of its teacher, on the images of one split that have labels."""

    split: str
    images: int
    tree: float
    teacher: float


class ImitationRecord(TypedDict):
    """What a fit with a teacher promises, as `metrics.json` holds it under `imitation`."""

    looks: list[str]  # The last is the teacher.
    teacher_macs: int
    promised: float
    lower_bound: float  # On the agreement, from the held-out images
    subjects: int  # The number of independent cases that those images are worth
    threshold: float
    dial: list[DialPoint]
    rare_classes: int  # Those that no probe learned
    test_images: int
    test_agreement: float | None
    accuracy: Accuracies | None
