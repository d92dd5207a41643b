"""The kinds of setting, their checks, and how a setting is typed on a command line."""

import ast
import inspect
import json
import math
import os
import reprlib
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from numbers import Integral, Real
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Self, Union, get_args, get_origin, get_type_hints

from ..errors import InputError, check_choice, check_int


class Within(NamedTuple):
    """A number's bounds, which it may reach unless they are `strict`."""

    low: float
    high: float
    strict: bool = False


Count = Annotated[int, "count"]
"""A large number, which a command line may write as 40M."""
Nested = Annotated[Any, "json"]
"""A list of lists, which a command line writes as JSON."""
Source = Annotated[Any, "source"]
"""A name or a path, or from Python the data or the model itself."""
Switch = bool | Literal["auto"]
"""Yes, no, or the run's own choice."""
Seed = Annotated[int, Within(0, 2**32 - 1)]
Threads = Annotated[int, Within(1, 4096)]
Epochs = Annotated[int, Within(1, 100_000)]
BatchSize = Annotated[int, Within(2, 65_536)]
Probability = Annotated[float, Within(0, 1)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Inference = Literal["single_path", "multi_path"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Values are brought to their field's type: a list or one number to a tuple, a string to a path."""

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(type(self), include_extras=True).items():
            object.__setattr__(self, name, conform(flag(name), getattr(self, name), hint))
        self.check()

    def check(self) -> None:
        """Refuse settings that do not go together."""

    @classmethod
    def of(cls, **settings: object) -> Self:
        """From values as a caller gives them, which need not have their field's type yet."""
        return cls(**settings)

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


def without_none(hint: Any) -> Any:
    """`X` for the type `X | None`, and any other type as it is."""
    if get_origin(hint) not in (Union, UnionType) or NoneType not in get_args(hint):
        return hint
    return reduce(or_, [option for option in get_args(hint) if option is not NoneType])


def conform(name: str, value: Any, hint: Any) -> Any:
    """A setting's value in its declared type.

    Args:
        name: What an error calls the setting.
        value: The value as it was given.
        hint: The setting's type.

    Raises:
        InputError: If the value is of another kind, or out of bounds.
    """
    if without_none(hint) is not hint:
        return None if value is None else conform(name, value, without_none(hint))
    origin = get_origin(hint)
    inner = get_args(hint)
    if hint in (Source, Nested):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if hint == Switch:
        if not isinstance(value, bool | str) or value not in (True, False, "auto"):
            raise InputError(f"{name} must be True, False or 'auto', not {reprlib.repr(value)}.")
        return value
    if hint == Count and isinstance(value, float) and value.is_integer():
        return int(value)
    if origin is Annotated:
        value = conform(name, value, inner[0])
        return _within(name, value, inner[1]) if isinstance(inner[1], Within) else value
    if origin is Literal:
        return check_choice(name, value, inner)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(conform(name, item, inner[0]) for item in items)

    accepted, words = _KINDS[origin or hint]
    if not isinstance(value, accepted) or isinstance(value, bool) != (hint is bool):
        raise InputError(f"{name} must be {words}, not {reprlib.repr(value)}.")
    if origin is dict and inner[1] is not Any:
        keys = [conform(f"Each name in {name}", key, inner[0]) for key in value]
        return {key: conform(f"{name} of {key!r}", value[key], inner[1]) for key in keys}
    return Path(value).expanduser() if hint is Path else (origin or hint)(value)


_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "a string"),
    dict: (dict, "a dict"),
    Path: (str | os.PathLike, "a path"),
}


def _within(name: str, value: float, bounds: Within) -> float:
    low, high, strict = bounds
    if isinstance(value, int):
        return check_int(name, value, int(low), int(high))
    if not (low < value < high if strict else low <= value <= high):
        span = f"above {low}" if high == math.inf else f"between {low} and {high}"
        raise InputError(f"{name} must be a number {span}, not {value}.")
    return value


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
