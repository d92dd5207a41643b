"""The report's sections on the data: doubtful labels, near-duplicates, and subjects with several images."""

from ...input_config import PixelRange
from ..findings import Findings
from .gallery import Example, example

MOST_SUSPECTS = 30
MOST_DUPLICATES = 12
MOST_SUBJECTS = 5
IMAGES_PER_SUBJECT = 6


def data_checks(findings: Findings, pixel_range: PixelRange | None) -> dict[str, object]:
    """The first few of each kind of finding, as pictures for `checks.html`.

    Args:
        findings: What a run found in its data.
        pixel_range: How to read images of more than 8 bits.
    """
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
