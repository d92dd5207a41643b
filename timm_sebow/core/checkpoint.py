"""A trained timm model that a user brings: as a teacher, as a look, or as the mother of a tree."""

from dataclasses import dataclass
from typing import Any

from ..input_config import InputConfig
from .arguments import Arguments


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
