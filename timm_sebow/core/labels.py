"""The names of a model's classes."""

from typing import Any


def listed_names(label_names: object, classes: int) -> list[str] | None:
    """timm's `label_names` as a list, if they fit this many classes.

    They may be a dict from class numbers to names, in which a class that is left out goes by its number.
    """
    if label_names and isinstance(label_names, dict):
        numbers = {str(label): str(label) for label in range(classes)}
        named = {str(label): name for label, name in label_names.items()}
        label_names = list((numbers | named).values())
    if isinstance(label_names, list | tuple) and len(label_names) == classes:
        return list(map(str, label_names))
    return None


def stated_names(model: Any) -> list[str] | None:
    """As the model was saved with them, if they still fit its outputs."""
    label_names = model.pretrained_cfg.get("label_names")
    return listed_names(label_names, model.num_classes) if label_names else None


def class_names(model: Any) -> list[str]:
    """A class with no name goes by its number."""
    return stated_names(model) or list(map(str, range(model.num_classes)))
