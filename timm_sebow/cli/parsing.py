"""Flags from the typed settings."""

from collections.abc import Sequence
from typing import Annotated, Any

import tyro

from ..jobs.settings import BenchmarkSettings, EvaluateSettings, SearchSettings, TrainSettings

Settings = SearchSettings | TrainSettings | EvaluateSettings | BenchmarkSettings
_COMMANDS: dict[str, Any] = {
    "search": SearchSettings,
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "benchmark": BenchmarkSettings,
}


def parse(args: Sequence[str]) -> Settings:
    commands: dict[str, Any] = {
        name: Annotated[settings, tyro.conf.DisallowNone] for name, settings in _COMMANDS.items()
    }
    settings: Settings = tyro.extras.subcommand_cli_from_dict(
        commands, prog="sebow", description="Neural trees for timm.", args=list(args) or ["--help"]
    )
    settings.check()
    return settings
