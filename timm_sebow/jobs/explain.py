"""`explain`: a trained model's report, or one image's route."""

from pathlib import Path
from typing import Any

from timm.data import resolve_input_data_config

from ..files import atomic, check_new
from ..hub.loading import load_model, run_metrics
from ..models import Tree
from ..models.labels import class_names
from ..reports.explanation import explain
from ..reports.pages import render
from ..reports.report import write_report
from ..training.runtime import create_accelerator, say
from ..training.survey import Surveyor
from .evaluate import measure_model
from .model_settings import ExplainSettings


def run_explanation(settings: ExplainSettings) -> None:
    if settings.image:
        return _explain_image(settings, settings.image.expanduser())
    output = settings.output or Path("report.html")
    check_new(output)
    accelerator = create_accelerator(settings.precision, settings.threads)
    model: Any = load_model(settings.model)
    metrics, surveyed = run_metrics(model) or {}, None
    if settings.data is not None:
        surveyor = Surveyor() if isinstance(model, Tree) else None
        data, final = measure_model(model, settings, accelerator, surveyor)
        metrics |= {"data": {"name": data.name, "credit": data.credit}, "final": final}
        if surveyor:
            ((name, split),) = data.splits.items()
            survey = surveyor.finish(len(split), accelerator)
            model.class_traffic = survey.class_traffic(len(model.topology.solvers), model.num_classes)
            surveyed = ("given" if name == "all" else name, split, survey)
    if accelerator.is_main_process:
        input_size = resolve_input_data_config(model)["input_size"]
        write_report(output, model, input_size, class_names(model), metrics, surveyed)
    say(f"Wrote {output}.")
    accelerator.end_training()


def _explain_image(settings: ExplainSettings, image: Path) -> None:
    check_new(settings.output)
    explanation = explain(load_model(settings.model), image)
    print(explanation)
    if settings.output:
        with atomic(settings.output) as partial:
            page = render("image.html", title=image.name, explanation=explanation._repr_html_())
            partial.write_text(page, encoding="utf-8")
