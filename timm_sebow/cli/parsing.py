"""From a command line to a config: each field becomes a flag, and its text is read into the field's type."""

import json
from collections.abc import Callable, Sequence
from dataclasses import MISSING, field, fields, make_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import tyro

from ..config.base import Config, Count, Nested, Source, flag, read_pairs, without_none
from ..config.benchmark import BenchmarkConfig
from ..config.fit import FitConfig
from ..config.models import EvaluateConfig, ExplainConfig, ExportConfig, ModelConfig, PredictConfig, PublishConfig
from ..config.tables import ForestConfig
from ..config.training import SearchConfig, TrainConfig
from ..errors import InputError

COMMANDS: dict[str, type[Config]] = {
    "fit": FitConfig,
    "search": SearchConfig,
    "train": TrainConfig,
    "evaluate": EvaluateConfig,
    "predict": PredictConfig,
    "explain": ExplainConfig,
    "export": ExportConfig,
    "publish": PublishConfig,
    "benchmark": BenchmarkConfig,
    "forest": ForestConfig,
}
_POSITIONAL = ("model", "files", "repo_id")


def parse(args: Sequence[str]) -> tuple[str, Config]:
    """The command that `args` name, and its checked config."""
    flags: dict[str, Any] = {name: Annotated[_flags(each), tyro.conf.DisallowNone] for name, each in COMMANDS.items()}
    typed: Any = tyro.extras.subcommand_cli_from_dict(
        flags, prog="sebow", description="Neural trees for timm.", args=list(args) or ["--help"]
    )
    command = type(typed).__name__
    hints = get_type_hints(COMMANDS[command], include_extras=True)
    given = {name: value for name, value in vars(typed).items() if value is not None}
    return command, COMMANDS[command](**{name: _form(hints[name])[1](name, value) for name, value in given.items()})


def _flags(config: type[Config]) -> type:
    """A dataclass of the same fields, with the types in which they are typed."""
    docs, hints, typed = config.docs(), get_type_hints(config, include_extras=True), []
    for each in fields(config):
        kind = _form(hints[each.name])[0]
        default = tuple(map(str, each.default)) if each.name == "budgets" else each.default  # type: ignore[arg-type]
        # Where a flag may be left out, its help says what happens then, which "default: None" would not.
        hint = "" if default in (None, (), MISSING) or default is False else None
        marks = [tyro.conf.arg(help=docs[each.name], help_behavior_hint=hint), tyro.conf.FlagCreatePairsOff]
        if each.name in _POSITIONAL and issubclass(config, ModelConfig):
            marks.append(tyro.conf.Positional)
        typed.append((each.name, Annotated[kind | None if default is None else kind, *marks], field(default=default)))
    name = next(name for name, each in COMMANDS.items() if each is config)
    return make_dataclass(name, typed, namespace={"__doc__": config.__doc__}, kw_only=True)


def _form(hint: Any) -> tuple[Any, Callable[[str, Any], Any]]:
    """The type in which a setting is typed, and the function from its name and that to its value."""
    if hint == bool | None:
        return Literal["yes", "no"], lambda _, text: text == "yes"
    hint = without_none(hint)
    if hint in (Count, Nested):
        return str, _read_count if hint == Count else _read_json
    if get_origin(hint) is dict:
        return tuple[str, ...], lambda _, pairs: read_pairs(pairs)
    if get_origin(hint) is tuple:
        kind, read = _form(get_args(hint)[0])
        return tuple[kind, ...], lambda name, texts: [read(name, text) for text in texts]  # type: ignore[valid-type]
    plain = str if hint == Source else get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return plain, lambda _, value: value


def _read_count(name: str, text: str) -> int:
    try:
        return round(float(text.lower().replace("k", "e3").replace("m", "e6").replace("g", "e9")))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{flag(name)} must be a count such as 1400000 or 1.4M, not {text!r}.") from error


def _read_json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{flag(name)} must be a list of lists in quotes, such as '[[0],[0,0]]', not {text[:60]!r}."
        ) from error
