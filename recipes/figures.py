"""Draw the README's pictures from a fit: `python recipes/figures.py runs/caltech101 PHOTO`."""

import textwrap
from pathlib import Path

import tyro
from matplotlib.figure import Figure

import timm_sebow
from timm_sebow.files import read_json
from timm_sebow.looks.plots import plot_tradeoff


def main(run: Path, photo: Path, /, output: Path = Path("docs/images")) -> None:
    """Write `looks.png`, the run's accuracy against its cost, and `explained.png`, its explanation of a photo."""
    metrics = read_json(run / "metrics.json")
    figure = Figure(figsize=(9.6, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    plot_tradeoff(left, metrics["looks"], "macs", metrics["final"])
    plot_tradeoff(right, metrics["looks"], "milliseconds", metrics["final"])
    figure.savefig(output / "looks.png", dpi=100)

    told = timm_sebow.explain(run, photo)
    pictures = [("the photo", told.picture), (f"what spoke for {told.predictions[0][0]}", told.heat_map)]
    pictures += [(f"similar: {match.label}", match.picture) for match in told.similar[:3]]
    figure = Figure(figsize=(9.6, 2.7), layout="constrained")
    figure.suptitle(textwrap.fill(told.story, 115), size=11, parse_math=False)
    for axes, (title, picture) in zip(figure.subplots(1, len(pictures)), pictures, strict=True):
        axes.imshow(picture)
        axes.set_title(title, size=9, y=-0.14, parse_math=False)
        axes.set_axis_off()
    figure.savefig(output / "explained.png", dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
