"""What is said of a run, in its log, its card and its report. Each method adds what is particular to it."""

import math
from collections.abc import Iterator, Sequence

from .recall import missed_targets, recall_sentences
from .results import Final, Metrics, has_branches, results_table, seen_subjects

UNEQUAL_GAP = 0.05
UNUSED_SHARE = 0.005
# On many images a smaller gap can be beyond chance, and still not matter.
LEAST_SHORTFALL = 0.02


class RunSummary:
    """What the figures alone show. `metrics` may hold only some of the keys of `metrics.json`."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics

    @property
    def final(self) -> Final:
        return self.metrics.get("final", {})

    @property
    def has_targets(self) -> bool:
        return "recall" in self.metrics or "recall" in self.final

    def estimate(self) -> tuple[Final | None, float | None]:
        """The figures that the run expected from its held-out images, and their standard error if it is known."""
        return None, None

    def warnings(self) -> list[str]:
        """What must be read before any figure."""
        estimate, error = self.estimate()
        shortfall = _shortfall(self.final, estimate, error) if self.final and estimate else []
        return [*seen_subjects(self.final), *missed_targets(self.final), *shortfall]

    def key_figures(self) -> list[tuple[str, str]]:
        """What the method adds to the top of the report: each figure, and what it means."""
        return []

    def comparisons(self) -> Iterator[str]:
        """The model beside all else that its run measured."""
        yield from recall_sentences(self.metrics)

    def cautions(self) -> Iterator[str]:
        """What a user should not overlook in the figures."""
        final = self.final
        if not final or final.get("no_estimate"):
            return
        accuracy = final["accuracy_single_path"]
        balanced = final.get("balanced_accuracy") or accuracy
        classes = len(_accuracy_by_class(final))
        # A recall target gives up accuracy on purpose.
        near_chance = classes > 1 and not self.has_targets and balanced < 1 / classes + min(0.1, 1 / classes)
        if near_chance and not self.warnings():  # With a shortfall, it has learned, but from other images than these.
            yield f"The model is near chance, which is {1 / classes:.1%}: it has learned next to nothing."
        if accuracy - balanced > UNEQUAL_GAP:
            yield f"Its accuracy of {accuracy:.1%} rests on the large classes: the balanced accuracy is {balanced:.1%}."
        traffic = final["leaf_traffic"]
        unused = sum(share < UNUSED_SHARE for share in traffic)
        if unused and has_branches(final):
            yield f"{unused} of the {len(traffic)} leaves get almost no images, so their weights are wasted."

    def tables(self) -> list[str]:
        """What the run tried, as Markdown."""
        return []

    def history(self) -> list[str]:
        """How the model was made, as Markdown for its card."""
        return []

    def pretrained_mothers(self) -> list[str]:
        """The timm models whose weights the run started from, where the model itself does not show them."""
        return []

    def plots_html(self) -> str:
        """For the report's results."""
        return ""

    def sections_html(self, names: Sequence[str]) -> str:
        """For the end of the report. `names` are the classes'."""
        return ""

    def __str__(self) -> str:
        """What a command prints when its run ends."""
        paragraphs = [*self.warnings(), *self.tables(), results_table(self.final), "\n".join(self.comparisons())]
        return "\n\n".join(filter(None, paragraphs))


SUMMARIES: dict[str, type[RunSummary]] = {}
"""By the name of the job. Each method enters its own."""


def summary_of(metrics: Metrics) -> RunSummary:
    return SUMMARIES.get(metrics.get("job", ""), RunSummary)(metrics)


def _shortfall(final: Final, estimate: Final, standard_error: float | None) -> list[str]:
    """A warning if the model does far worse on other images than its run estimated."""
    measured = _accuracy_by_class(final)
    estimated = _accuracy_by_class(estimate)
    # A test split may lack some classes, and those may be the easy ones.
    classes = sorted(measured.keys() & estimated.keys())
    if not classes:
        return []
    found = sum(measured[label] for label in classes) / len(classes)
    expected = sum(estimated[label] for label in classes) / len(classes)
    found_error = _balanced_error(found, [final["per_class_images"][label] for label in classes])
    if standard_error is None:
        expected_error = _balanced_error(expected, [estimate["per_class_images"][label] for label in classes])
    else:
        expected_error = standard_error * math.sqrt(len(estimated) / len(classes))
    if expected - found <= max(LEAST_SHORTFALL, 2 * math.hypot(found_error, expected_error)):
        return []
    return [
        f"On {final['images']:,} images ({final['split']}) its balanced accuracy is {found:.1%}, far short of the "
        f"{expected:.1%} that was estimated on held-out images. Expect the lower figure: the two sets may come "
        "from different sources, or the training images may show the same subjects several times."
    ]


def _accuracy_by_class(final: Final) -> dict[int, float]:
    return {label: accuracy for label, accuracy in enumerate(final["per_class_accuracy"]) if accuracy is not None}


def _balanced_error(accuracy: float, class_sizes: Sequence[int]) -> float:
    """The standard error of a balanced accuracy, with two more right and two more wrong (Agresti and Coull)."""
    effective_count = len(class_sizes) ** 2 / sum(1 / size for size in class_sizes)
    share = (accuracy * effective_count + 2) / (effective_count + 4)
    return math.sqrt(share * (1 - share) / (effective_count + 4))
