"""A user's images as a report shows them: whole, and under their file names."""

from pathlib import PurePath
from typing import NamedTuple

from ...data.pictures import decode
from ...data.splits import Split
from ...input_config import PixelRange
from .pages import picture_uri

SMALL = 160
LARGE = 320


class Example(NamedTuple):
    uri: str
    folder: str
    """The name of the file's own folder, which tells `cat/1.png` from `dog/1.png`."""
    file: str
    label: str
    mistake: str | None


def example(
    split: Split, row: int, label: str, mistake: str | None, pixel_range: PixelRange | None, side: int = SMALL
) -> Example:
    """An image in a gallery.

    Args:
        split: Where the image is.
        row: Its place there.
        label: Its caption.
        mistake: What the model took it for, if that is another class.
        pixel_range: How to read an image of more than 8 bits.
        side: The most pixels on its longer side.
    """
    file = split.images[row]["image"]
    picture = decode(file, side, pixel_range)
    picture.thumbnail((side, side))
    # A file in an archive is zip://<its path>::<the archive's path>.
    path = PurePath((file["path"] or f"image {row}").partition("::")[0].removeprefix("zip://"))
    return Example(picture_uri(picture), path.parent.name, path.name, label, mistake)
