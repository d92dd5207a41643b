"""What a user may say of how their data is to be read."""

from dataclasses import dataclass
from typing import NamedTuple

ANY_CLASS = "image"


@dataclass(frozen=True)
class Reading:
    """
    Args:
        image_column: The table's column of images or file names. Default: the obvious one, as for the next two.
        label_column: Its column of labels.
        subject_column: Its column that says which images show the same subject.
        config: Which config to read, of a data set that has several.
        top_folders: `classes` or `batches`, where all top folders have the same subfolders.
        nested: A class is a folder that holds images, and the folders above it are its groups.
        labels_from: `folders` or `names`, to take the labels from there whatever tables say.
        encoding: That of text tables, and of the names in a ZIP.
        skip_missing: Leave out the rows whose image is not there.
        ignore_labels: Read every image as one of `ANY_CLASS`, whatever label it has or lacks.
    """

    image_column: str | None = None
    label_column: str | None = None
    subject_column: str | None = None
    config: str | None = None
    top_folders: str | None = None
    nested: bool = False
    labels_from: str | None = None
    encoding: str = "utf-8"
    skip_missing: bool = False
    ignore_labels: bool = False


class Source(NamedTuple):
    """What reads the same data again."""

    data: str
    image_column: str | None
    label_column: str | None
    config: str | None
