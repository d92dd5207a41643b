"""`explain`: a trained model's report, or the page of one image."""

from pathlib import Path

from ..config.models import ExplainConfig
from ..data.pictures import data_config
from ..explaining.explanation import Explanation, explain
from ..files import atomic, check_new
from ..hub.loading import dialled, run_metrics
from ..models import Tree
from ..models.labels import class_names
from ..reports.pages import render
from ..reports.report import write_report
from ..training.runtime import measuring
from .evaluate import measure_model


def report_on(config: ExplainConfig) -> Path:
    output = config.output or Path("report.html")
    check_new(output)
    with measuring(config) as machine:
        model = dialled(config, machine.device)
        metrics = run_metrics(model) or {}
        surveyed = None
        if config.data is not None:
            data, surveyed, final = measure_model(model, config, machine)
            metrics = {key: value for key, value in metrics.items() if key not in ("baseline", "probe")}
            metrics |= {"data": {"name": data.name, "credit": data.credit}, "final": final}
            if isinstance(model, Tree):
                model.class_traffic = surveyed.survey.class_traffic()
        write_report(output, model, data_config(model)["input_size"], class_names(model), metrics, surveyed, new=True)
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
