"""What `fit` adds to its run's log, card and report."""

from collections.abc import Iterator

from ..runs.reports.pages import render
from ..runs.reports.results import Final
from ..runs.reports.summary import SUMMARIES, RunSummary
from ..runs.saved.card import markdown_text, training_images
from .plots import tradeoff_plots
from .promise import imitation_sentences, imitation_table, imitation_warnings
from .results import looks_sentences, looks_table


class FitSummary(RunSummary):
    """A fit with a teacher records `imitation`, and any other `looks`."""

    @property
    def final(self) -> Final:
        return super().final | {"cascade": True}  # Runs of format 4 and earlier do not say so.

    def estimate(self) -> tuple[Final | None, float | None]:
        if not self._is_estimated():
            return None, None
        return self.metrics["cross_validation"], self.metrics["looks"]["standard_error"]

    def _is_estimated(self) -> bool:
        return self.metrics["looks"].get("subjects", 1) is not None

    def _is_comparable(self) -> bool:
        """With the looks that it tried. A recall target gives up accuracy on purpose, and they have none."""
        return self._is_estimated() and not self.has_targets

    def warnings(self) -> list[str]:
        return imitation_warnings(self.metrics) if "imitation" in self.metrics else super().warnings()

    def key_figures(self) -> list[tuple[str, str]]:
        if "imitation" not in self.metrics:
            return []
        share = self.final["macs_single_path"] / self.metrics["imitation"]["teacher_macs"]
        return [(f"{share:.0%}", "of the teacher's MACs")]

    def comparisons(self) -> Iterator[str]:
        if "imitation" in self.metrics:
            yield from imitation_sentences(self.metrics)
        else:
            yield from looks_sentences(self.metrics["looks"], self.has_targets)
        yield from super().comparisons()

    def tables(self) -> list[str]:
        if "imitation" in self.metrics:
            return [imitation_table(self.metrics["imitation"])]
        return [looks_table(self.metrics["looks"])] if self._is_comparable() else []

    def history(self) -> list[str]:
        images = training_images(self.metrics)
        if "imitation" in self.metrics:
            teacher = self.metrics["imitation"]["looks"][-1].partition(" ")[0]
            return [f"`sebow fit` made it from the answers of `{teacher}` for {images}."]
        if not self.tables():
            return [f"`sebow fit` made it from {images}."]
        hardware = markdown_text(str(self.metrics["hardware"]["name"]))
        return [f"`sebow fit` made it from {images}. The times above are those of {hardware}."]

    def plots_html(self) -> str:
        if "imitation" in self.metrics or not self._is_comparable():
            return ""
        plots = tradeoff_plots(self.metrics["looks"], self.final)
        return render("looks/plots.html", plots=plots, hardware=self.metrics["hardware"]["name"])


SUMMARIES["fit"] = FitSummary
