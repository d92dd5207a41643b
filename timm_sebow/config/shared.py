"""Settings that several jobs take."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from .base import Config, Precision, PythonOnly, Seed, Share, Source, Threads


@dataclass(frozen=True, kw_only=True)
class MachineConfig(Config):
    precision: Precision = "auto"
    """auto takes bf16 where the hardware has it."""
    threads: Threads | None = None
    """CPU threads per process. Default: every core."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """auto takes a GPU if there is one."""
    accelerator: PythonOnly = None
    """Your own `Accelerator`, whose device, precision and other options then hold."""


@dataclass(frozen=True, kw_only=True)
class DataConfig(Config):
    data: Source | None = field(default=None, kw_only=False)
    """A folder or ZIP of images, a table of their labels, Parquet files, a Hub id, or digits, cifar10, cifar100,
    tiny-imagenet or imagenet. A function also takes data in memory. Default: digits."""
    data_config: str | None = None
    """Which config to read, of a Hub data set that has several."""
    image_column: str | None = None
    """The column of images or file names, in a table with several candidates."""
    label_column: str | None = None
    """The column of labels, in a table with several candidates."""
    subject_column: str | None = None
    """The column that says which images show the same subject, such as a patient or a part. They are held out
    together. Default: a column with such a name, and whatever the pictures show."""
    labels_from: Literal["folders", "names"] | None = None
    """Take the labels from the folders or the files' names, whatever a table says. Default: from all that agree."""
    encoding: str = "utf-8"
    """The text encoding of tables and of the names in a ZIP, such as cp1252 or cp932."""
    top_folders: Literal["classes", "batches"] | None = None
    """What the top folders are, where all have the same subfolders: classes, or batches that each hold the classes."""
    skip_unreadable: bool = False
    """Leave out the images that cannot be read or are missing, and go on."""
    seed: Seed = 0
    """Fixes the validation split, the initial weights and the augmentation."""
    validation_share: Share | None = None
    """The share of the training images that is held out, where the data has no validation split. Default: 0.1."""
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    """Threads that decode data too large for memory. Default: one per core, at most 8."""


@dataclass(frozen=True, kw_only=True)
class HubConfig(Config):
    public: bool = False
    """Make the Hub repository public, with all its earlier commits. Default: it is private, and one that is public
    already is refused."""
    license: str | None = None
    """The Hub's id of the published weights' licence, such as mit. Default: none is stated."""
    data_credit: str | None = None
    """Who made the data, for the model's card."""


@dataclass(frozen=True, kw_only=True)
class TableFormat(Config):
    separator: str | None = None
    """The character between a table's cells, or the word tab. Default: a comma, a semicolon or a tab, as fits."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in a table's numbers: a point or a comma. Default: the one that the numbers show."""
    encoding: str = "utf-8"
    """A table's text encoding, such as cp1252 or utf-16."""
