"""What a fit with a teacher promises, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from scipy.stats import binom
from tabulate import tabulate

from ..core.recall import CONFIDENCE
from .records import ImitationRecord

# A teacher that is right this often has probably been trained on the images.
MEMORISED = 0.995
# A test split disproves the promise if a tree that just keeps it would do as badly in under this share of them.
BEYOND_CHANCE = 0.05


def imitation_sentences(metrics: Mapping[str, Any]) -> Iterator[str]:
    record: ImitationRecord = metrics["imitation"]
    estimate = metrics["cross_validation"]
    promised = f"{100 * record['promised']:g}%"
    *students, teacher = record["looks"]
    if not students:
        yield (
            f"No saving is possible at an agreement of {promised}, as no cheaper look is sure of enough images: the "
            f"tree is the teacher alone, {teacher}. More images, other --looks or a lower --agreement may give one."
        )
    else:
        shares = zip([*students, "the teacher"], estimate["leaf_traffic"], strict=True)
        answering = "; ".join(f"{look} answers {share:.0%}" for look, share in shares)
        yield (
            f"With {CONFIDENCE:.0%} confidence, the tree gives the teacher's answer on at least {promised} of new "
            f"images like these. It did on {estimate['accuracy_single_path']:.1%} of {estimate['images']:,} held-out "
            f"images, which count as {record['subjects']:,} subjects."
        )
        yield (
            f"It needs {record['teacher_macs'] / estimate['macs_single_path']:.1f} times fewer MACs than the teacher. "
            f"At a threshold of {record['threshold']:g}, {answering}."
        )
    if record["rare_classes"]:
        yield (
            f"The images hardly show {record['rare_classes']:,} of the teacher's classes. Unfamiliar images go on to "
            "the teacher, but the promise holds only while those classes stay as rare."
        )
    if record["test_agreement"] is not None:
        yield f"On the test images it agrees with the teacher on {record['test_agreement']:.1%}."
    accuracy = record["accuracy"]
    if accuracy:
        yield (
            f"By the labels of {accuracy['images']:,} {accuracy['split']} images, the tree is right for "
            f"{accuracy['tree']:.1%} and the teacher for {accuracy['teacher']:.1%}."
        )


def imitation_warnings(metrics: Mapping[str, Any]) -> list[str]:
    """Signs that new images are not like those that the promise was made on."""
    record: ImitationRecord = metrics["imitation"]
    agreement = record["test_agreement"]
    accuracy = record["accuracy"]
    advice = "Fit it on images that the teacher was not trained on, from where the tree is to be used."
    if agreement is not None:
        images = record["test_images"]
        if binom.cdf(round(agreement * images), images, record["promised"]) < BEYOND_CHANCE:
            return [f"The promise does not hold for the test images: the tree agrees on {agreement:.1%}. {advice}"]
    elif accuracy and accuracy["teacher"] >= MEMORISED and len(record["looks"]) > 1:
        return [f"The teacher seems to know these images, so it may answer new ones less predictably. {advice}"]
    return []


def imitation_table(record: ImitationRecord) -> str:
    """The tree along its dial, and the teacher."""
    rows = []
    for point in record["dial"]:
        name = "chosen, at" if point["threshold"] == record["threshold"] else "the tree at"
        rows.append((f"{name} threshold {point['threshold']:g}", point["agreement"], point["macs"]))
    rows.append(("the teacher", 1.0, record["teacher_macs"]))
    cells = [[name, f"{agreement:.1%}", f"{macs / 1e6:,.1f}"] for name, agreement, macs in rows]
    headers = ["", "held-out agreement", "million MACs"]
    return tabulate(cells, headers, "pipe", colalign=["left", "right", "right"], disable_numparse=True)
