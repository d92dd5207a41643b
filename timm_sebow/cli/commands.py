"""Each command: its job, and the job's result as text."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..api import start_run
from ..benchmark.run import run_benchmark
from ..config.base import Config, show
from ..errors import InputError
from ..files import check_new
from ..forests.tables.job import is_forest, run_forest, table_rows
from ..progress import printable, say
from ..runs.reports.results import results_table
from ..runs.reports.rows import save_rows, write_rows
from ..runs.saved.loading import is_onnx
from ..runs.settings import RunConfig
from ..serving.evaluate import run_evaluation
from ..serving.exports.exporting import export_model
from ..serving.predictions import prediction_rows
from ..serving.publishing import publish_model
from ..serving.reporting import explain_image, report_on
from ..serving.settings import EvaluateConfig, ExplainConfig, ExportConfig, PredictConfig, PublishConfig


def run(command: str, config: Config) -> None:
    _COMMANDS[command](config)


def _start_run(config: RunConfig) -> None:
    result = start_run(config, default_parent=Path("runs"))
    assert result.folder
    say(str(result))
    source = json.dumps(f"local-dir:{(result.folder / 'tree').as_posix()}", ensure_ascii=False)
    say(f"Load it with timm.create_model({source}, pretrained=True), after `import timm_sebow`.")
    report = result.metrics.get("report", "report.html")
    if report and (result.folder / report).exists():
        say(f"Look inside it with {show(result.folder / report)}.")


def _evaluate(config: EvaluateConfig) -> None:
    say(results_table(run_evaluation(config)))


def _explain(config: ExplainConfig) -> None:
    if config.image:
        print(explain_image(config))
    else:
        say(f"Wrote {report_on(config)}.")


def _predict(config: PredictConfig) -> None:
    """Files that cannot be read are named as they are met, and make the command fail once the rest are done."""
    check_new(config.output)
    if not config.each_image():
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
    say(f"Wrote {config.path}.")


def _publish(config: PublishConfig) -> None:
    say(f"Published to {publish_model(config)}.")


_COMMANDS: dict[str, Callable[[Any], object]] = {
    "fit": _start_run,
    "search": _start_run,
    "train": _start_run,
    "evaluate": _evaluate,
    "predict": _predict,
    "explain": _explain,
    "export": _export,
    "publish": _publish,
    "benchmark": run_benchmark,
    "forest": run_forest,
}
