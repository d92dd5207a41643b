"""What a fit tried and chose, in words."""

from typing import Any


def looks_sentences(looks: dict[str, Any]) -> list[str]:
    chosen, best = looks["chosen"], max(looks["probes"], key=lambda probe: (probe["accuracy"], -probe["macs"]))
    measured = (
        f"Cross-validated, it gets {chosen['accuracy']:.1%}, give or take {100 * looks['standard_error']:.1f} points"
    )
    if len(chosen["looks"]) == 1:
        level = chosen["accuracy"] >= best["accuracy"] - 0.005
        shape = f"One look is {'enough' if level else 'all that the limits allow'}: {chosen['looks'][0]}."
    else:
        parts = (f"{look} answers {share:.0%}" for look, share in zip(chosen["looks"], chosen["shares"], strict=True))
        shape = f"At a threshold of {chosen['threshold']:g}, {'; '.join(parts)}."
    if best["looks"] == chosen["looks"]:
        return [shape, f"{measured}."]
    return [
        shape,
        f"{measured}. The best plain probe, {best['looks'][0]}, gets {best['accuracy']:.1%}, at "
        f"{best['macs'] / chosen['macs']:.1f} times the MACs and {best['milliseconds'] / chosen['milliseconds']:.1f} "
        "times the time.",
    ]


def looks_table(looks: dict[str, Any]) -> str:
    """Every plain probe, and the tree along its dial."""
    dial = [each for each in looks["dial"] if each["threshold"] in (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)]
    dial = [each for each in dial if each["threshold"] != looks["chosen"]["threshold"]]
    rows = [(f"probe {each['looks'][0]}", each) for each in looks["probes"] if each != looks["chosen"]]
    rows += [(f"the tree at threshold {each['threshold']:g}", each) for each in dial]
    rows.append(("chosen" + f", at threshold {looks['chosen']['threshold']:g}" * bool(looks["dial"]), looks["chosen"]))
    width = max(len(name) for name, _ in rows)
    lines = [
        f"| {'':<{width}} | accuracy | million MACs |      ms |     MB |",
        f"|{'-' * (width + 2)}|---------:|-------------:|--------:|-------:|",
    ]
    for name, each in sorted(rows, key=lambda row: row[1]["macs"]):
        figures = f"{each['accuracy']:>8.1%} | {each['macs'] / 1e6:>12,.1f} | {each['milliseconds']:>7.1f}"
        lines.append(f"| {name:<{width}} | {figures} | {each['megabytes']:>6.1f} |")
    return "\n".join([f"Cross-validated on {looks['images']:,} images, with every class counting alike:", "", *lines])
