"""How data is to be read: the user's settings, and what a job adds to them."""

from dataclasses import dataclass
from typing import NamedTuple

from ..config.shared import DataConfig

ANY_CLASS = "image"


@dataclass(frozen=True, kw_only=True)
class Reading(DataConfig):
    nested: bool = False
    """A class is a folder that holds images, and the folders above it are its groups."""
    ignore_labels: bool = False
    """Read every image as one of `ANY_CLASS`, whatever label it has or lacks."""


class Source(NamedTuple):
    """What reads the same data again."""

    data: str
    image_column: str | None
    label_column: str | None
    config: str | None
