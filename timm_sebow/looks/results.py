"""What a fit tried and chose, in words."""

from collections.abc import Iterator
from typing import NamedTuple

from tabulate import tabulate

from .records import LooksRecord, Point

SHOWN_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
# A tree that is further behind the best than this was held back by its cost.
LEVEL = 0.005
_NOT_TUNED = {
    "no stages": "No look was tuned, as none is a model with stages.",
    "few images": "No look was tuned, as there are too few images for that to pay.",
    "no room": "No look was tuned, as the cheap one makes next to no mistakes.",
    "far behind": "No look was tuned, as the cheap one is too far behind the others to catch up.",
}


class Row(NamedTuple):
    name: str
    point: Point


def is_tuned(look: str) -> bool:
    return look.endswith("(tuned)")


def looks_sentences(looks: LooksRecord) -> list[str]:
    """What was chosen and why, and how well it is expected to do."""
    if looks.get("subjects", 1) is None:
        return [f"With no subjects to hold out, the choice of {' and '.join(looks['chosen']['looks'])} is untested."]
    return [_choice(looks), *_tuning(looks), " ".join([_estimate(looks), *_best_probe(looks)])]


def _choice(looks: LooksRecord) -> str:
    chosen = looks["chosen"]
    best = looks.get("best") or max(looks["probes"], key=lambda probe: probe["accuracy"])
    measured = (point for point in (*looks["probes"], *looks["dial"]) if _same_tree(point, chosen))
    is_level = next(measured, chosen)["accuracy"] >= best["accuracy"] - LEVEL
    if len(chosen["looks"]) == 1 and is_level:
        return f"One look is enough, as no dearer tree does clearly better: {chosen['looks'][0]}."
    if len(chosen["looks"]) == 1:
        return f"One look is the best trade of accuracy for cost that the limits allow: {chosen['looks'][0]}."
    answers = zip(chosen["looks"], chosen["shares"], strict=True)
    shares = "; ".join(f"{look} answers {share:.0%}" for look, share in answers)
    reason = "the cheapest tree that is level with the best"
    if not is_level:
        reason = "the best trade of accuracy for cost that the limits allow"
    return f"This is {reason}: at a threshold of {chosen['threshold']:g}, {shares}."


def _same_tree(one: Point, other: Point) -> bool:
    return one["looks"] == other["looks"] and one["threshold"] == other["threshold"]


def _tuning(looks: LooksRecord) -> Iterator[str]:
    if looks.get("tuning") in _NOT_TUNED:
        yield _NOT_TUNED[looks["tuning"]]
    accuracies = {probe["looks"][0]: probe["accuracy"] for probe in looks["probes"]}
    for look in filter(is_tuned, accuracies):
        frozen = look.removesuffix(" (tuned)")
        views = " and ".join(looks.get("views", ())) or "no mirrors or turns"
        before = f"from {accuracies[frozen]:.1%} " if frozen in accuracies else ""
        unused = "" if look in looks["chosen"]["looks"] else ", and the tree does without it"
        yield f"Tuning, with {views}, took {frozen} {before}to {accuracies[look]:.1%}{unused}."


def _estimate(looks: LooksRecord) -> str:
    accuracy = looks["chosen"]["accuracy"]
    subjects = looks.get("subjects", looks["images"])
    error = 100 * looks["standard_error"]
    estimate = f"Cross-validated on {subjects:,} subjects, it gets {accuracy:.1%}, give or take {error:.1f} points."
    if any(map(is_tuned, looks["chosen"]["looks"])):
        return f"{estimate} It may do better, as its look was tuned on only two thirds of the images to be judged."
    return estimate


def _best_probe(looks: LooksRecord) -> Iterator[str]:
    chosen = looks["chosen"]
    frozen = [probe for probe in looks["probes"] if not is_tuned(probe["looks"][0])]
    best = max(frozen, key=lambda probe: (probe["accuracy"], -probe["macs"]))
    if best["looks"] != chosen["looks"]:
        yield (
            f"The best plain probe, {best['looks'][0]}, gets {best['accuracy']:.1%}, at "
            f"{best['macs'] / chosen['macs']:.1f} times the MACs and "
            f"{best['milliseconds'] / chosen['milliseconds']:.1f} times the time."
        )


def looks_table(looks: LooksRecord) -> str:
    """Every look alone, and the tree along its dial."""
    chosen = looks["chosen"]
    rows = [Row(f"probe {probe['looks'][0]}", probe) for probe in looks["probes"] if probe["looks"] != chosen["looks"]]
    for point in looks["dial"]:
        if point["threshold"] in SHOWN_THRESHOLDS and point["threshold"] != chosen["threshold"]:
            rows.append(Row(f"the tree at threshold {point['threshold']:g}", point))
    if looks["dial"]:
        rows.append(Row(f"chosen, at threshold {chosen['threshold']:g}", chosen))
    else:
        rows.append(Row(f"chosen: probe {chosen['looks'][0]}", chosen))
    cells = [
        [
            name,
            f"{point['accuracy']:.1%}",
            f"{point['macs'] / 1e6:,.1f}",
            f"{point['milliseconds']:.1f}",
            f"{point['megabytes']:.1f}",
        ]
        for name, point in sorted(rows, key=lambda row: row.point["macs"])
    ]
    headers = ["", "accuracy", "million MACs", "ms", "MB"]
    table = tabulate(cells, headers, "pipe", colalign=["left", *["right"] * 4], disable_numparse=True)
    dropped = [
        f"Gave up {look['look']} after {look['images']:,} images, at {look['accuracy']:.1%}."
        for look in looks.get("dropped", ())
    ]
    if looks.get("untried"):
        dropped.append(f"Did not try {' or '.join(looks['untried'])}, as dearer looks were gaining too little.")
    heading = f"Cross-validated on {looks['images']:,} images, with every class counting alike:"
    return "\n".join([heading, "", table, "", *dropped]).rstrip()
