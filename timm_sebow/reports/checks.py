"""The report's sections on the data: mistakes, doubtful labels and near-duplicates."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from PIL import ImageOps

from ..data.pictures import PixelRange, decode
from .pages import picture_uri

if TYPE_CHECKING:
    from ..data.findings import Findings
    from ..data.splits import Split

THUMBNAIL = 128
MOST_IN_MATRIX = 12
MOST_PAIRS, MOST_SUSPECTS, MOST_DUPLICATES = 15, 30, 12


def example(
    split: "Split", row: int, label: str, mistake: str | None, pixel_range: PixelRange | None
) -> dict[str, Any]:
    """An image in a gallery."""
    file = split.images[row]["image"]
    picture = decode(file, THUMBNAIL, pixel_range)
    side = min(THUMBNAIL, *picture.size)
    name = PurePath(file["path"]).name if file["path"] else f"image {row}"
    return {"uri": picture_uri(ImageOps.fit(picture, (side, side))), "file": name, "label": label, "mistake": mistake}


def confusion(final: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The whole matrix for few classes, and else the most confused pairs."""
    pairs = final.get("confusions", [])
    if len(names) > MOST_IN_MATRIX or "per_class_images" not in final:
        return {
            "rows": [],
            "pairs": [(names[truth], names[answer], count) for truth, answer, count in pairs[:MOST_PAIRS]],
        }
    matrix = [
        [count * (row == column) for column in range(len(names))] for row, count in enumerate(final["per_class_images"])
    ]
    for truth, answer, count in pairs:
        matrix[truth][answer] += count
        matrix[truth][truth] -= count
    return {"rows": list(zip(names, matrix, strict=True)), "pairs": []}


def data_checks(findings: "Findings | None", pixel_range: PixelRange | None) -> dict[str, Any]:
    if findings is None:
        return {"suspects": None, "duplicates": None}
    splits, names = findings.data.splits, findings.data.class_names

    def shown(split: str, row: int, mistake: str | None = None, prefix: str = "") -> dict[str, Any]:
        return example(splits[split], row, prefix + names[splits[split].labels[row]], mistake, pixel_range)

    disputed = [each for each in findings.suspects if each.suggested_probability > each.label_probability]
    return {
        "suspects": [shown("train", each.row, names[each.suggested]) for each in disputed[:MOST_SUSPECTS]],
        "duplicates": {
            "count": len(findings.duplicates),
            "across": sum(one[0] != other[0] for one, other in findings.duplicates),
            "pairs": [
                [shown(*each, prefix=f"{each[0]}: ") for each in pair] for pair in findings.duplicates[:MOST_DUPLICATES]
            ],
        },
    }
