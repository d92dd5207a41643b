"""A user's images as a report shows them, and its galleries of doubtful labels, near-duplicates and subjects."""

from pathlib import PurePath
from typing import NamedTuple

from ...data.pictures import decode
from ...data.splits import Split
from ...input_config import PixelRange
from ..findings import Findings
from .pages import picture_uri

SMALL = 160
LARGE = 320
MOST_SUSPECTS = 30
MOST_DUPLICATES = 12
MOST_SUBJECTS = 5
IMAGES_PER_SUBJECT = 6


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
    """At most `side` pixels long. `mistake` is what the model took it for, if that is another class."""
    file = split.images[row]["image"]
    picture = decode(file, side, pixel_range)
    picture.thumbnail((side, side))
    # A file in an archive is zip://<its path>::<the archive's path>.
    path = PurePath((file["path"] or f"image {row}").partition("::")[0].removeprefix("zip://"))
    return Example(picture_uri(picture), path.parent.name, path.name, label, mistake)


def data_checks(findings: Findings, pixel_range: PixelRange | None) -> dict[str, object]:
    """The first few of each kind of finding, as pictures for `checks.html`."""
    names = findings.data.class_names

    def shown(split_name: str, row: int, mistake: str | None = None, prefix: str = "") -> Example:
        split = findings.data.splits[split_name]
        return example(split, row, prefix + names[split.labels[row]], mistake, pixel_range)

    disputed = [suspect for suspect in findings.suspects if suspect.suggested_probability > suspect.label_probability]
    pairs = findings.duplicates
    # From the largest down, so that both a wrong merger and the usual case can be seen.
    subjects = sorted(findings.subjects, key=len, reverse=True)
    step = max(1, len(subjects) // MOST_SUBJECTS)
    return {
        "suspects": [shown("train", suspect.row, names[suspect.suggested]) for suspect in disputed[:MOST_SUSPECTS]],
        "duplicate_count": len(pairs),
        "across_splits": sum(one[0] != other[0] for one, other in pairs),
        "duplicates": [[shown(name, row, prefix=f"{name}: ") for name, row in two] for two in pairs[:MOST_DUPLICATES]],
        "subject_count": len(subjects),
        "subjects": [
            {"size": len(rows), "examples": [shown("train", int(row)) for row in rows[:IMAGES_PER_SUBJECT]]}
            for rows in subjects[::step][:MOST_SUBJECTS]
        ],
    }
