"""What a user may say of how their data is to be read."""

from dataclasses import dataclass

ANY_CLASS = "image"


@dataclass(frozen=True)
class Reading:
    """The fields are the arguments of `load_data`, which describes them.

    With `ignore_labels`, every image is read as one of `ANY_CLASS`, whatever label it has or lacks.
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
