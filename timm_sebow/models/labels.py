"""The names of a model's classes."""

from typing import Any


def stated_names(model: Any) -> list[str] | None:
    """As the model was saved with them, if they still fit its outputs."""
    names = model.pretrained_cfg.get("label_names")
    return list(map(str, names)) if isinstance(names, list | tuple) and len(names) == model.num_classes else None


def class_names(model: Any) -> list[str]:
    """A class with no name goes by its number."""
    return stated_names(model) or list(map(str, range(model.num_classes)))
