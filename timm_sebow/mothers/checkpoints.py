"""A trained timm model that a user brings: as a teacher, as a look, or as the mother of a tree."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ..errors import InputError, summary
from ..input_config import InputConfig
from .arguments import Arguments
from .looks import Look, Viewer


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
    def look(self) -> Look:
        """Without its classifier."""
        own = {"mean": self.config["mean"], "std": self.config["std"], "size": self.size}
        own |= {"arguments": self.arguments, "checkpoint": self.digest}
        return Look.resolve(Look.resolve(self.mother).to_json() | own)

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

    def viewer(self, look: Look) -> Viewer:
        """For a look of this checkpoint."""
        try:
            return Viewer(look, [look.size], pretrained=True, pretrained_cfg_overlay=self.overlay).eval()
        except RuntimeError as error:
            raise InputError(
                f"The weights of {self.source} do not fit timm's {self.mother} at {look.size} pixels: {summary(error)}."
            ) from error

    @torch.no_grad()
    def classifier(self) -> tuple[Look, Viewer]:
        """With its own head. A saved tree builds it from its name, so that must give the very model."""
        if self.classes < 2:
            raise InputError(f"A teacher needs a classifier of two classes or more, and {self.source} has none.")
        look = replace(self.look, classes=self.classes, patches=False)
        _, _, side = self.config["input_size"]
        viewer = self.viewer(replace(look, size=side))
        images = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
        features = viewer(images)
        logits = self.model(images)
        if not logits.isfinite().all():
            raise InputError(f"The answers of {self.source} are not finite, so its weights are damaged.")
        if features.shape[1] != viewer.width or not torch.allclose(features[:, -self.classes :], logits, 1e-3, 1e-3):
            raise InputError(
                f"{self.source} does not answer as timm's {self.mother} does with its weights, so a tree could not be "
                "loaded with it. Make it with timm.create_model and its arguments alone."
            )
        return look, viewer if side == self.size else self.viewer(look)
