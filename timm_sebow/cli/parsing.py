"""The commands, and their flags from the typed settings."""

from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Annotated, Any

import tyro

from ..jobs.benchmark_settings import BenchmarkSettings
from ..jobs.model_settings import EvaluateSettings, ExplainSettings, ExportSettings, PredictSettings, PublishSettings
from ..jobs.settings import SearchSettings, TrainSettings
from ..jobs.table_settings import ForestSettings

# Jobs are named and not imported, so that --help and mistyped flags are answered without loading their libraries.
_COMMANDS: dict[str, tuple[Any, str]] = {
    "search": (SearchSettings, "jobs.run:run"),
    "train": (TrainSettings, "jobs.run:run"),
    "evaluate": (EvaluateSettings, "jobs.evaluate:run_evaluation"),
    "predict": (PredictSettings, "jobs.predict:run_prediction"),
    "explain": (ExplainSettings, "jobs.explain:run_explanation"),
    "export": (ExportSettings, "jobs.deploy:run_export"),
    "publish": (PublishSettings, "jobs.deploy:run_publishing"),
    "benchmark": (BenchmarkSettings, "benchmark:run_benchmark"),
    "forest": (ForestSettings, "jobs.forest:run_forest"),
}


def parse(args: Sequence[str]) -> Callable[[], object]:
    """The job that `args` ask for, with its checked settings."""
    commands: dict[str, Any] = {
        name: Annotated[settings, tyro.conf.DisallowNone] for name, (settings, _) in _COMMANDS.items()
    }
    settings = tyro.extras.subcommand_cli_from_dict(
        commands, prog="sebow", description="Neural trees for timm.", args=list(args) or ["--help"]
    )
    settings.check()
    return partial(resolve_name(f"timm_sebow.{dict(_COMMANDS.values())[type(settings)]}"), settings)
