"""What a fit tried and chose, in words."""

from collections.abc import Iterator

from tabulate import tabulate

from .estimate import accuracy_range
from .records import LooksRecord, Point

SHOWN_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_NOT_TUNED = {
    "no stages": "No look was tuned, as only models with stages, such as convolutional networks, tune quickly.",
    "few images": "No look was tuned, as there are too few images for that to pay.",
    "no room": "No look was tuned, as the cheap one makes next to no mistakes.",
    "far behind": "No look was tuned, as the cheap one is too far behind the others to catch up.",
}


def is_tuned(look: str) -> bool:
    return look.endswith("(tuned)")


def looks_sentences(looks: LooksRecord, biased: bool = False) -> list[str]:
    """What was chosen and why, and how well it is expected to do. A tree that is `biased` is compared with no other."""
    if looks.get("subjects", 1) is None:
        return [f"With no subjects to hold out, the choice of {' and '.join(looks['chosen']['looks'])} is untested."]
    return [_choice(looks["chosen"]), *_tuning(looks), _estimate(looks), *(() if biased else _best_probe(looks))]


def _choice(chosen: Point) -> str:
    first, *later = chosen["looks"]
    if not later:
        return f"One look is enough, as no other tree within the limits gains enough for its cost: {first}."
    rest = " and ".join(f"{look} answers {share:.0%}" for look, share in zip(later, chosen["shares"][1:], strict=True))
    return (
        f"The tree shows each image to {first}, which answers the {chosen['shares'][0]:.0%} that it is more than "
        f"{100 * chosen['threshold']:g}% sure of. Then {rest}."
    )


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
    least, most = looks.get("range") or accuracy_range(accuracy, looks["standard_error"])
    return (
        f"Expect a balanced accuracy of {least:.1%} to {most:.1%} on new images like these. Cross-validation on "
        f"{subjects:,} subjects gave {accuracy:.1%}, and the final tree may do better, as it learned from more."
    )


def _best_probe(looks: LooksRecord) -> Iterator[str]:
    chosen = looks["chosen"]
    frozen = [probe for probe in looks["probes"] if not is_tuned(probe["looks"][0])]
    best = max(frozen, key=lambda probe: (probe["accuracy"], -probe["macs"]))
    if best["looks"] != chosen["looks"]:
        yield (
            f"For comparison, the best single look without tuning is {best['looks'][0]}. It gets "
            f"{best['accuracy']:.1%}, at {best['macs'] / chosen['macs']:.1f} times the tree's MACs and "
            f"{best['milliseconds'] / chosen['milliseconds']:.1f} times its time."
        )


def looks_table(looks: LooksRecord) -> str:
    """Every look alone, and the tree along its dial."""
    chosen = looks["chosen"]
    rows = {f"{probe['looks'][0]} alone": probe for probe in looks["probes"] if probe["looks"] != chosen["looks"]}
    for point in looks["dial"]:
        if point["threshold"] in SHOWN_THRESHOLDS and point["threshold"] != chosen["threshold"]:
            rows[f"the tree at threshold {point['threshold']:g}"] = point
    title = f"the tree at threshold {chosen['threshold']:g}" if looks["dial"] else f"{chosen['looks'][0]} alone"
    rows[f"chosen: {title}"] = chosen
    cells = [
        [
            name,
            f"{point['accuracy']:.1%}",
            f"{point['macs'] / 1e6:,.1f}",
            f"{point['milliseconds']:.1f}",
            f"{point['megabytes']:.1f}",
        ]
        for name, point in sorted(rows.items(), key=lambda row: row[1]["macs"])
    ]
    headers = ["", "accuracy", "million MACs", "ms", "MB"]
    table = tabulate(cells, headers, "pipe", colalign=["left", *["right"] * 4], disable_numparse=True)
    text = f"Cross-validated on {looks['images']:,} images, with every class counting alike:\n\n{table}"
    if looks.get("untried"):
        text += f"\n\nDid not try {' or '.join(looks['untried'])}, as larger looks were gaining too little."
    return text
