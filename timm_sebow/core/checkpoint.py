"""A trained timm model that a user brings: as a teacher, as a look, or as the mother of a tree."""

import inspect
import reprlib
from dataclasses import dataclass
from typing import Any

import timm
from timm.models import build_model_with_cfg

from ..errors import InputError
from ..input_config import InputConfig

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


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    """
    Args:
        source: What the user called it.
        model: On the CPU, in fp32 and in eval mode.
        mother: Its registered architecture. It has a tag if the weights are timm's own.
        digest: Names the weights, unless they are timm's own.
        arguments: Those that differ from the architecture's defaults.
        config: How its images are prepared. They are square, and have three channels.
        size: The side at which it is to run.
        classes: The number of its outputs, or 0 if it has no classifier.
    """

    source: str
    model: Any
    mother: str
    digest: str
    arguments: Arguments
    config: InputConfig
    size: int
    classes: int

    def __str__(self) -> str:
        """As a run's record holds it, so that other weights in the same place are other settings."""
        return f"{self.source} (weights {self.digest})" if self.digest else self.source

    @property
    def name(self) -> str:
        """For what is published, which holds no path."""
        return f"{self.mother}#{self.digest}" if self.digest else self.mother

    @property
    def overlay(self) -> dict[str, object]:
        """The `pretrained_cfg_overlay` with which timm loads its weights, and fits them to another image size."""
        return {
            "state_dict": self.model.state_dict(),
            "input_size": tuple(self.config["input_size"]),
            "num_classes": self.classes,
            "label_offset": 0,
            "custom_load": False,
        }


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
