"""Each command: its job, and the job's result as text."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..benchmark import run_benchmark
from ..config.base import Config, show
from ..config.models import EvaluateConfig, ExplainConfig, ExportConfig, PredictConfig, PublishConfig
from ..config.runs import RunConfig
from ..deployment.exporting import export_model
from ..errors import InputError
from ..files import check_new
from ..hub.onnx_files import is_onnx
from ..hub.publishing import publish
from ..inference.evaluate import graph_results, run_evaluation
from ..inference.predictions import prediction_rows
from ..inference.reporting import explain_image, report_on
from ..methods.run import run as start_run
from ..progress import printable, say
from ..reports.results import results_table
from ..reports.rows import save_rows, write_rows
from ..tabular.job import is_forest, run_forest, table_rows


def run(command: str, config: Config) -> None:
    _COMMANDS[command](config)


def _make(config: RunConfig) -> None:
    result = start_run(config, default_parent=Path("runs"))
    assert result.folder
    say(str(result))
    source = json.dumps(f"local-dir:{(result.folder / 'tree').as_posix()}", ensure_ascii=False)
    say(f"Load it with timm.create_model({source}, pretrained=True), after `import timm_sebow`.")
    report = result.metrics.get("report", "report.html")
    if report and (result.folder / report).exists():
        say(f"Look inside it with {show(result.folder / report)}.")


def _evaluate(config: EvaluateConfig) -> None:
    final = run_evaluation(config)
    say(graph_results(final) if is_onnx(config.model) else results_table(final))


def _explain(config: ExplainConfig) -> None:
    if config.image:
        print(explain_image(config))
    else:
        say(f"Wrote {report_on(config)}.")


def _predict(config: PredictConfig) -> None:
    """Files that cannot be read are named as they are met, and make the command fail once the rest are done."""
    check_new(config.output)
    if not config.files:
        raise InputError("Name the files or folders to classify, after the model.")
    failures = []

    def skip(error: Exception) -> None:
        print(f"skipped: {printable(str(error))}", file=sys.stderr)
        failures.append(error)

    if is_onnx(config.model) or not is_forest(Path(config.model)):
        rows = prediction_rows(config, skip)
    elif config.top is None:
        rows = table_rows(config, skip)
    else:
        raise InputError("--top is for images. For a table's probabilities, use the forest's predict_proba.")

    if config.output is None:
        count = write_rows(rows, config.chosen_format(), sys.stdout)
    else:
        count = save_rows(rows, config.chosen_format(), config.output)
        if count:
            say(f"Wrote {count:,} prediction(s) to {config.output}.")
    if failures and not (config.skip_unreadable and count):
        raise InputError(f"{len(failures):,} file(s) could not be used; {count:,} prediction(s) were made.")


def _export(config: ExportConfig) -> None:
    export_model(config)
    say(f"Wrote {config.output}.")


def _publish(config: PublishConfig) -> None:
    say(f"Published to {publish(**vars(config))}.")


_COMMANDS: dict[str, Callable[[Any], object]] = {
    "fit": _make,
    "search": _make,
    "train": _make,
    "evaluate": _evaluate,
    "predict": _predict,
    "explain": _explain,
    "export": _export,
    "publish": _publish,
    "benchmark": run_benchmark,
    "forest": run_forest,
}
