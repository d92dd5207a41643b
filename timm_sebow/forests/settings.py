"""What the commands that read tables can be told."""

from dataclasses import dataclass

from ..config.base import FilePath, Seed, Several, Threads
from ..config.shared import TableFormat
from ..errors import InputError


@dataclass(frozen=True, kw_only=True)
class ForestConfig(TableFormat):
    """Fit a back-propagation forest to a table, measure it, and save it."""

    data: FilePath
    """A table with named columns: CSV, compressed or not, an Excel workbook, Parquet or JSON Lines."""
    target: str
    """The column of labels. Every other column must hold numbers."""
    test: FilePath | None = None
    """A table with the same columns, on which the forest is measured."""
    ignore: Several[str] | None = None
    """Columns to leave out, such as ids and names."""
    output: FilePath | None = None
    """A new folder for the forest and its figures. Default: runs/<the table's name>-forest."""
    n_estimators: int = 50
    """The number of trees."""
    max_depth: int | None = None
    """The most splits on any path."""
    max_leaf_nodes: int | None = None
    """The leaves that each tree grows to. Like the epochs, its default suits the table."""
    max_features: int | None = None
    """How many features each split sees. Default: all of its tree's."""
    image_shape: Several[int] | None = None
    """Height, width and perhaps channels, where each row is an image. Each tree then reads one patch."""
    epochs: int | None = None
    """Passes over the table."""
    seed: Seed = 0
    """Fixes everything that is random."""
    threads: Threads | None = None
    """CPU threads. Default: every core."""

    def check(self) -> None:
        if self.target in (self.ignore or ()):
            raise InputError(f"{self.target!r} is the --target, so it cannot be in --ignore too.")
