"""Draw the docs' pictures from a fit: `python recipes/figures.py runs/caltech101 PHOTO`."""

import textwrap
from pathlib import Path

import tyro
from matplotlib.figure import Figure

import timm_sebow
from timm_sebow.files import read_json
from timm_sebow.looks.plots import plot_tradeoff


def main(run: Path, photo: Path, /, output: Path = Path("docs/images")) -> None:
    """Write the run's picture, its accuracy against its cost, and its explanation of a photo."""
    (output / "looks.svg").write_text(timm_sebow.draw(run), encoding="utf-8")

    metrics = read_json(run / "metrics.json")
    figure = Figure(figsize=(6, 4.4), layout="constrained")
    plot_tradeoff(figure.subplots(), metrics["looks"], "macs", metrics["final"])
    figure.savefig(output / "looks.png", dpi=100)

    explanation = timm_sebow.explain(run, photo)
    pictures = [("the photo", explanation.picture), (f"evidence for {explanation.label}", explanation.heat_map)]
    pictures += [(f"similar: {match.label}", match.picture) for match in explanation.similar[:3]]
    figure = Figure(figsize=(9.6, 2.7), layout="constrained")
    figure.suptitle(textwrap.fill(explanation.story, 115), size=11, parse_math=False)
    for axes, (title, picture) in zip(figure.subplots(1, len(pictures)), pictures, strict=True):
        axes.imshow(picture)
        axes.set_title(title, size=9, y=-0.14, parse_math=False)
        axes.set_axis_off()
    figure.savefig(output / "explained.png", dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
