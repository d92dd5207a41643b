"""What the commands that read tables can be told. The docstrings are the flags' help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from ..errors import InputError, check_int
from .settings import Unset


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    separator: str = ","
    """The character between a table's cells, or the word tab."""
    decimal: Annotated[Literal[".", ","], tyro.conf.arg(metavar="MARK")] = "."
    """The decimal mark in a table's numbers: a point or a comma."""
    encoding: str = "utf-8"
    """A table's text encoding, such as cp1252 or utf-16."""


@dataclass(frozen=True, kw_only=True)
class ForestSettings(TableFormat):
    """Fit a back-propagation forest to a table, measure it, and save it."""

    data: Path
    """A CSV file, compressed or not, whose first row names the columns."""
    target: str
    """The column of labels. Every other column must hold numbers."""
    test: Unset[Path] = None
    """A table with the same columns, on which the forest is measured."""
    ignore: Unset[tuple[str, ...]] = None
    """Columns to leave out, such as ids and names."""
    output: Unset[Path] = None
    """A new folder for the forest and its figures. Default: runs/<the table's name>-forest."""
    n_estimators: int = 50
    """The number of trees."""
    max_depth: Unset[int] = None
    """The most splits on any path."""
    max_leaf_nodes: Unset[int] = None
    """The leaves that each tree grows to. Like the epochs, its default suits the table."""
    max_features: Unset[int] = None
    """How many features each split sees. Default: all of its tree's."""
    image_shape: Unset[tuple[int, ...]] = None
    """Height, width and perhaps channels, where each row is an image. Each tree then reads one patch."""
    epochs: Unset[int] = None
    """Passes over the table."""
    seed: int = 0
    """Fixes everything that is random."""
    threads: Unset[int] = None
    """CPU threads. Default: every core."""

    def check(self) -> None:
        check_int("--seed", self.seed, 0, 2**32 - 1)
        if self.threads is not None:
            check_int("--threads", self.threads, 1, 4096)
        if self.target in (self.ignore or ()):
            raise InputError(f"{self.target!r} is the --target, so it cannot be in --ignore too.")
