"""`report.html`: a model, its results and its run, in one file."""

from collections.abc import Sequence
from functools import singledispatch
from pathlib import Path

from torch import nn

from ...core.labels import class_names
from ...core.routed import hierarchy_of
from ...data.pictures import data_config
from ...files import atomic
from ...input_config import PixelRange
from ...training.evaluation import Measured
from ..findings import Findings
from .figures import reliability_plot
from .gallery import data_checks
from .mistakes import class_scores, confusion, saved_class_scores, surest_mistakes
from .overview import draw, in_words, overview_of
from .pages import render
from .recall import recall_html, recall_rows
from .results import Metrics, copies_left_out, figures_table, remarks, score_name
from .summary import RunSummary, summary_of

# Past this many classes, a browser is slow to lay the tables out.
MOST_ROWS = 2_000
# Near the start of every report, so that a run can tell its own from a file of the user's.
REPORT_MARK = '<meta name="generator" content="timm-sebow">'


@singledispatch
def sections_of(model: nn.Module, input_size: Sequence[int], names: Sequence[str], measured: Measured | None) -> str:
    """The HTML of the sections that only this kind of model has. A method registers its own."""
    return ""


def key_figures(summary: RunSummary) -> list[tuple[str, str]]:
    """The few figures at the top of a report, each with what it means."""
    final = summary.final
    if not final:
        return []
    costs = [
        (in_words(final["macs_single_path"]), "multiply-accumulates (MACs) for an average image"),
        (in_words(final["params"]), "parameters"),
    ]
    if final.get("no_estimate"):
        return costs

    figures = [(value, meaning) for meaning, value in recall_rows(final)]
    accuracy = f"{final['accuracy_single_path']:.1%}"
    figures.append((accuracy, f"{score_name(final)} on {final['images']:,} images ({final['split']})"))
    balanced = f"{final.get('balanced_accuracy', final['accuracy_single_path']):.1%}"
    if balanced != accuracy and not final.get("against_teacher") and "recall" not in final:
        figures.append((balanced, "balanced accuracy, where every class counts alike"))
    return [*figures, *summary.key_figures(), *costs]


def summary_html(model: nn.Module, metrics: Metrics) -> str:
    """The top of the report, for a notebook."""
    summary = summary_of(metrics)
    return render(
        "summary.html",
        title=overview_of(model).summary,
        summary=summary,
        key_figures=key_figures(summary),
        sentences=[*summary.comparisons(), *copies_left_out(summary.final)],
        diagram=draw(model, class_names(model)),
    )


def write_report(
    path: Path,
    model: nn.Module,
    input_size: Sequence[int],
    names: Sequence[str],
    metrics: Metrics,
    measured: Measured | None = None,
    findings: Findings | None = None,
    new: bool = False,
    recounted: bool = False,
) -> None:
    """Write a page that shows what there is. `metrics` may hold only some of the keys of `metrics.json`.

    Args:
        measured: Answers that the model was not fitted to, for each class's figures and for its mistakes.
        new: Refuse to replace a file.
        recounted: Whether the shares in the model's picture are those of `measured`, and not those that it saved.
    """
    pixel_range = data_config(model, pictures=False)["pixel_range"]
    summary = summary_of(metrics)
    page = render(
        "report.html",
        overview=overview_of(model),
        summary=summary,
        key_figures=key_figures(summary),
        names=names,
        metrics=metrics,
        measured=measured.name if measured else None,
        diagram=draw(model, names),
        recounted=recounted,
        groups=hierarchy_of(model) if len(names) <= MOST_ROWS else None,
        figures=figures_table(summary.final) if "final" in metrics else None,
        remarks=list(remarks(summary.final)) if "final" in metrics else [],
        recall_sections=recall_html(metrics, measured),
        checks=data_checks(findings, pixel_range) if findings else None,
        model_sections=sections_of(model, input_size, names, measured),
        **_mistakes(metrics, names, measured, pixel_range),
    )
    with atomic(path, new) as partial:
        partial.write_text(page, encoding="utf-8")


def _mistakes(
    metrics: Metrics, names: Sequence[str], measured: Measured | None, pixel_range: PixelRange | None
) -> dict[str, object]:
    final = metrics.get("final", {})
    if final.get("no_estimate"):
        final = {}
        measured = None
    scores = class_scores(measured.predictions, len(names)) if measured else saved_class_scores(final)
    return {
        "scores": scores[:MOST_ROWS],
        "mistakes": surest_mistakes(measured, names, pixel_range) if measured else None,
        "confusion": confusion(final, names),
        "reliability": reliability_plot(final["reliability"]) if "reliability" in final else None,
    }
