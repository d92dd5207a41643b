"""The kinds of setting, their checks, and how a setting is typed on a command line."""

import ast
import functools
import inspect
import json
import os
import reprlib
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_type_hints

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from ..errors import InputError

Item = TypeVar("Item")


def _as_tuple(value: object) -> tuple[object, ...]:
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else (value,)


def _as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("Input should be a path")
    return Path(value).expanduser()


def _as_whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_name(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


if TYPE_CHECKING:
    # A caller may give one item for several, a string for a path, and 4e6 for a count. `| Any` makes a type checker
    # accept that, and still check what is done with the converted value.
    Several = tuple[Item, ...] | Any
    FilePath = Path | Any
    Count = int | Any
else:
    Several = Annotated[tuple[Item, ...], BeforeValidator(_as_tuple)]
    FilePath = Annotated[Path, BeforeValidator(_as_path)]
    Count = Annotated[int, BeforeValidator(_as_whole)]  # A command line may write it as 40M.
Nested = Annotated[Any, "json"]
"""A list of lists, which a command line writes as JSON."""
Source = Annotated[Any, BeforeValidator(_as_name)]
"""A name or a path, or from Python the data or the model itself."""
PythonOnly = Annotated[Any, "no flag"]
"""An object that only a function can be given."""
Switch = Literal["auto"] | bool
"""Yes, no, or the run's own choice."""
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Threads = Annotated[int, Field(ge=1, le=4096)]
Epochs = Annotated[int, Field(ge=1, le=100_000)]
BatchSize = Annotated[int, Field(ge=2, le=65_536)]
Probability = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Inference = Literal["single_path", "multi_path"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Each field is the one declaration of a setting: a function's keyword, a command's flag, and their help."""

    def __post_init__(self) -> None:
        config: type = type(self)
        for name, checker in _checkers(config).items():
            object.__setattr__(self, name, checked(flag(name), getattr(self, name), checker))
        self.check()

    def check(self) -> None:
        """Refuse settings that do not go together."""

    @classmethod
    def docs(cls) -> dict[str, str]:
        """Each field's docstring."""
        docs = {}
        for config in reversed(cls.__mro__[:-1]):
            definition = ast.parse(inspect.getsource(config)).body[0]
            for field, text in pairwise(ast.iter_child_nodes(definition)):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    docs[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
        return docs


@functools.cache
def _checkers(config: type) -> dict[str, TypeAdapter]:
    return {name: checker_of(hint) for name, hint in get_type_hints(config, include_extras=True).items()}


def checker_of(hint: Any) -> TypeAdapter:
    return TypeAdapter(hint, config=ConfigDict(strict=True))


def checked(name: str, value: object, checker: TypeAdapter) -> Any:
    """A setting, or a model's argument, which may come from a downloaded file."""
    try:
        return checker.validate_python(_plain(value))
    except ValidationError as error:
        problems = error.errors()  # One for each kind of value that the setting takes.
        wanted = " or ".join(dict.fromkeys(map(_wanted, problems)))
        raise InputError(f"{name} must be {wanted}, not {reprlib.repr(problems[0]['input'])}.") from None


def _wanted(problem: Mapping[str, Any]) -> str:
    """What pydantic asks for, as the end of our sentence."""
    plainer = {"int_type": "a whole number", "bool_type": "True or False"}
    return plainer.get(problem["type"]) or problem["msg"].split("Input should be ")[-1].replace("a valid ", "a ")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def show(value: object) -> str:
    """A setting as it is typed."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return " ".join(shlex.quote(f"{name}={item}") for name, item in value.items())
    if isinstance(value, list) and value and not isinstance(value[0], list):
        return " ".join(map(show, value))
    if isinstance(value, list):
        value = json.dumps(value, separators=(",", ":"))
    return "unset" if value is None else shlex.quote(str(value))


def command_line(settings: Mapping[str, object]) -> str:
    """The flags that are set, as they are typed."""
    given = {name: value for name, value in settings.items() if value not in (None, [], {})}
    return " ".join(flag(name) if value is True else f"{flag(name)} {show(value)}" for name, value in given.items())


def read_pairs(pairs: Iterable[str]) -> dict[str, object]:
    """`name=value` texts. Values are read as Python literals where they are such, as timm's own scripts read them."""
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.isidentifier():
            raise InputError(f"--model-kwargs takes name=value pairs, not {pair!r}.")
        try:
            arguments[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            arguments[name] = text
    return arguments
