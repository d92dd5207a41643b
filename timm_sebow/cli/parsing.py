"""From a command line to a config: each field becomes a flag, and its text is read into the field's type."""

import json
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, field, fields, make_dataclass
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import tyro

from ..benchmark.settings import BenchmarkConfig
from ..config.base import Config, Count, Nested, PythonOnly, Source, Switch, flag, read_pairs
from ..errors import InputError
from ..forests.settings import ForestConfig
from ..looks.settings import FitConfig
from ..sebow.settings import SearchConfig, TrainConfig
from ..serving.settings import EvaluateConfig, ExplainConfig, ExportConfig, ModelConfig, PredictConfig, PublishConfig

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
# What --help lists first, after what is required. The other flags follow in a box of their own.
_MAIN_FLAGS = {
    "fit": ("data", "output", "subject_column", "recall", "tune", "max_macs", "teacher", "reuse", "push_to_hub"),
    "search": ("data", "output", "mother", "inherit", "width", "max_macs", "epochs", "recall", "push_to_hub"),
    "train": ("data", "output", "topology", "model", "init", "width", "epochs", "recall", "push_to_hub"),
    "evaluate": ("data", "split", "output"),
    "predict": ("output", "top", "format"),
    "explain": ("data", "image", "output"),
    "export": ("path", "int8", "data"),
    "publish": ("public", "license", "data_credit"),
    "benchmark": ("only", "data", "output"),
    "forest": ("test", "ignore", "output"),
}
_POSITIONAL = ("model", "images", "repo_id")
_ANSWERS: dict[str, bool | str] = {"yes": True, "no": False, "auto": "auto"}


class _Form(NamedTuple):
    """How a setting is typed."""

    kind: Any
    """The type that tyro reads."""
    read: Callable[[str, Any], object]
    """From the setting's name and what tyro read to the setting's value."""
    metavar: str | None = None


def parse(args: Sequence[str]) -> tuple[str, Config]:
    """The command that was typed after `sebow`, and its checked config."""
    marks = (tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes)
    commands: dict[str, Any] = {name: Annotated[_flags(name), *marks] for name in COMMANDS}
    description = "Neural trees for timm. `sebow --version` prints the release."
    typed = tyro.extras.subcommand_cli_from_dict(
        commands, prog="sebow", description=description, args=list(args) or ["--help"]
    )
    command = type(typed).__name__
    config = COMMANDS[command]
    forms = _forms(config)
    texts = vars(typed) | vars(typed.more)
    given = {name: text for name, text in texts.items() if name in forms and text is not None}
    return command, config(**{name: forms[name].read(name, text) for name, text in given.items()})


def _flags(command: str) -> type:
    """A dataclass of the command's main flags, whose field `more` holds the others."""
    config = COMMANDS[command]
    docs = config.docs()
    forms = _forms(config)
    flags = {}
    for setting in fields(config):
        if setting.name not in forms:
            continue
        positional = setting.name in _POSITIONAL and issubclass(config, ModelConfig)
        flags[setting.name] = _flag(setting, forms[setting.name], docs[setting.name], positional)

    required = [setting.name for setting in fields(config) if setting.default is MISSING]
    main = [flags.pop(name) for name in (*required, *_MAIN_FLAGS[command]) if name in flags]
    more = make_dataclass("more", flags.values(), namespace={"__doc__": " "}, kw_only=True)
    return make_dataclass(command, [*main, ("more", more)], namespace={"__doc__": config.__doc__}, kw_only=True)


def _flag(setting: Field, form: _Form, doc: str, positional: bool) -> tuple[str, Any, Any]:
    """A field for `make_dataclass`."""
    default: Any = setting.default
    if form.read is _read_answer:
        default = None  # The config's own default then holds.
    elif form.kind == tuple[str, ...] and isinstance(default, tuple):
        default = tuple(map(str, default))
    # Where a flag may be left out, its help says what happens then, which "default: None" would not.
    hint = "" if default in (None, (), MISSING) or default is False else None
    argument = tyro.conf.arg(name=setting.metadata.get("flag"), help=doc, help_behavior_hint=hint, metavar=form.metavar)
    marks = [argument, tyro.conf.FlagCreatePairsOff]
    if positional:
        marks.append(tyro.conf.Positional)
    kind = form.kind | None if default is None else form.kind
    return setting.name, Annotated[kind, *marks], field(default=default)


def _forms(config: type[Config]) -> dict[str, _Form]:
    hints = get_type_hints(config, include_extras=True)
    if config is PredictConfig:
        hints["images"] = tuple[str, ...]  # A function takes images of many kinds, and a command only their paths.
    return {name: _form(hint) for name, hint in hints.items() if hint != PythonOnly}


def _without_none(hint: Any) -> Any:
    """`X` for the type `X | None`, and any other type as it is."""
    options = get_args(hint)
    return options[0] if options[1:] == (NoneType,) else hint


def _form(hint: Any) -> _Form:
    if hint == bool | None:
        return _Form(tuple[Literal["yes", "no"], ...], _read_answer, "[yes|no]")
    hint = _without_none(hint)
    if hint == Switch:
        return _Form(tuple[Literal["auto", "yes", "no"], ...], _read_answer, "[auto|yes|no]")
    if hint == Count:
        return _Form(str, _read_count)
    if hint == Nested:
        return _Form(str, _read_json)
    if hint == dict[str, Any]:
        return _Form(tuple[str, ...], lambda _, pairs: read_pairs(pairs), "NAME=VALUE ...")
    if get_origin(hint) is dict:
        return _Form(tuple[str, ...], _read_shares, "NAME=SHARE ...")
    if get_origin(hint) is tuple:
        kind, read, _ = _form(get_args(hint)[0])
        return _Form(tuple[kind, ...], lambda name, texts: [read(name, text) for text in texts])  # type: ignore[valid-type]
    if hint == Source:
        return _form(str)
    if get_origin(hint) is Annotated:
        return _form(get_args(hint)[0])
    return _Form(hint, lambda _, value: value)


def _read_answer(name: str, words: Sequence[str]) -> bool | str:
    """A flag with no word after it means yes."""
    if len(words) > 1:
        raise InputError(f"{flag(name)} takes one word, not {' '.join(words)!r}.")
    return _ANSWERS[words[0]] if words else True


def _read_shares(name: str, pairs: Sequence[str]) -> dict[str, float]:
    """`name=share` texts. A name is any text, so each is split at its last `=`."""
    advice = f"{flag(name)} takes names with a share between 0 and 1, such as crack=0.95"
    if not pairs:
        raise InputError(f"{advice}.")
    shares = {}
    for pair in pairs:
        key, _, text = pair.rpartition("=")
        try:
            share = float(text)
        except ValueError as error:
            raise InputError(f"{advice}, not {pair!r}.") from error
        if not key or not 0 <= share <= 1:
            raise InputError(f"{advice}, not {pair!r}.")
        if key in shares:
            raise InputError(f"{flag(name)} names {key!r} twice.")
        shares[key] = share
    return shares


def _read_count(name: str, text: str) -> int:
    try:
        return round(float(text.lower().replace("k", "e3").replace("m", "e6").replace("g", "e9")))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{flag(name)} must be a count such as 1400000 or 1.4M, not {text!r}.") from error


def _read_json(name: str, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{flag(name)} must be a list of lists in quotes, such as '[[0],[0,0]]', not {text[:60]!r}."
        ) from error
