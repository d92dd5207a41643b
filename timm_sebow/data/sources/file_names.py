"""Labels in the names of files, such as `cat.12.jpg`, `Maine_Coon_3.jpg` and `0042-dog.png`."""

import re
from collections import Counter
from pathlib import Path

from ..splits import SPLIT_NAMES
from ..tables import plain
from .examples import Example, Labelling, split_above

FROM_NAMES = "the files' names"
_PATTERNS = (
    re.compile(r"(\D*[^\W\d_])(?:[ ._(-]+\d.*|\d+)"),
    re.compile(r"\d+[ ._-]+([^\W\d_]\D*)"),
)
# What cameras, phones and programs call any picture.
_GENERIC = re.compile(
    "(copyof)?(img[a-z]?|images?|im|dsc[a-z]?|dcim|dji|gopr|gh|pxl|p|pict?|picture|photo|foto|bild|mvimg|vid|pano|sam"
    "|cimg|mg|wp|win|fbimg|scan|frame|file|sample|capture|download|untitled|screenshot|whatsappimage|signal|isic|copy"
    "|cam|camera|left|right)"
)
# The share of the training images whose names must hold a label, unless the user says that they do.
_NEARLY_ALL = 0.9


def read_names(root: Path, images: list[Path], asked: bool) -> Labelling | None:
    """None unless the names give two classes or more, with several images to a class.

    Args:
        asked: The user says that the labels are in the names, so any word there is one.
    """
    splits = [split_above(image, root) for image in images]
    training = [row for row, split in enumerate(splits) if split in ("", "train")] or range(len(images))
    for pattern in _PATTERNS:
        labels = [_label(image, pattern, asked) for image in images]
        counts = Counter(labels[row] for row in training if labels[row])
        convincing = counts.total() >= max(_NEARLY_ALL * len(training), 2 * len(counts))
        if len(counts) > 1 and (asked or convincing):
            return Labelling(dict(zip(images, map(Example, labels, splits), strict=True)), FROM_NAMES)
    return None


def _label(image: Path, pattern: re.Pattern[str], asked: bool) -> str:
    found = pattern.fullmatch(image.stem)
    if found is None:
        return ""
    word = plain(found[1])
    means_nothing = word in SPLIT_NAMES or _GENERIC.fullmatch(word) or (len(word) < 3 and word.isascii())
    return "" if means_nothing and not asked else found[1]
