"""`explain`: a trained model's report, or the page of one image."""

from pathlib import Path
from typing import Any

from ..core.labels import class_names
from ..core.routed import RoutedModel
from ..data.pictures import data_config
from ..files import atomic, check_new
from ..runs.reports.pages import render
from ..runs.reports.report import write_report
from ..runs.saved.loading import run_metrics
from ..training.runtime import measuring
from .classifier import dialled
from .evaluate import measure_model
from .explanation import Explanation, explain
from .settings import ExplainConfig


def report_on(config: ExplainConfig) -> Path:
    output = config.output or Path("report.html")
    check_new(output)
    with measuring(config) as machine:
        model: Any = dialled(config, machine.device)
        metrics = run_metrics(model) or {}
        measured = None
        if config.data is not None:
            data, measured, final = measure_model(model, config, machine)
            metrics = {key: value for key, value in metrics.items() if key not in ("baseline", "probe")}
            metrics |= {"data": {"name": data.name, "credit": data.credit}, "final": final}
            if config.threshold is not None:
                metrics.pop("recall", None)  # What was promised holds at the tree's own threshold.
            if isinstance(model, RoutedModel) and measured.predictions.solvers:
                model.record_traffic(measured.predictions.class_traffic())
        elif config.threshold is not None:
            metrics = {}  # The run's figures are those of its own threshold.
        size = data_config(model)["input_size"]
        write_report(output, model, size, class_names(model), metrics, measured, new=True, recounted=bool(measured))
    return output


def explain_image(config: ExplainConfig) -> Explanation:
    assert config.image
    check_new(config.output)
    with measuring(config) as machine, machine.autocast():
        explanation = explain(dialled(config, machine.device), config.image, keep_known=config.keep_known)
    if config.output:
        with atomic(config.output, new=True) as partial:
            page = render("image.html", title=config.image.name, explanation=explanation._repr_html_())
            partial.write_text(page, encoding="utf-8")
    return explanation
