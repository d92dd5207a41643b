"""The arguments by which a user's model differs from its registered architecture, such as `global_pool`."""

import inspect
import reprlib

import timm
from timm.models import build_model_with_cfg

from ..errors import InputError

Arguments = tuple[tuple[str, object], ...]
"""Names and values, in a form that can be hashed."""
# A look sets these itself.
OF_THE_LOOK = frozenset({"num_classes", "in_chans", "img_size"})
# These say what timm is to load, and not what it is to build.
_OF_THE_LOADER = frozenset(
    {
        *inspect.signature(timm.create_model).parameters,
        *inspect.signature(build_model_with_cfg).parameters,
        *("device", "dtype", "features_only", "out_indices", "feature_cls", "pruned"),
    }
)


def checked_arguments(value: object) -> Arguments:
    """From a dict or its items, which may come from a downloaded file. They can hold no code, and name no file."""
    try:
        given = dict(value)  # type: ignore[call-overload]
    except (TypeError, ValueError) as error:
        raise InputError(f"A model's arguments must be names with values, not {reprlib.repr(value)}.") from error
    for name in given:
        if not isinstance(name, str) or not name.isidentifier() or name in OF_THE_LOOK | _OF_THE_LOADER:
            raise InputError(f"{reprlib.repr(name)} cannot be one of a mother's arguments.")
    return tuple((name, _plain(name, given[name])) for name in sorted(given))


def _plain(name: str, value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(item is None or type(item) in (bool, int, float, str) for item in items):
        raise InputError(f"The argument {name} cannot be saved, as {reprlib.repr(value)} is no number, string or list.")
    return tuple(value) if isinstance(value, list) else value
