"""`fit` against its rivals on seven sets of photos: `python recipes/photo_sets.py DATA`.

DATA has a folder for each set, with `train/` and `test/`. docs/results.md says what they are.
A set that has been measured is not measured again.
"""

from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any, NamedTuple

import tyro
from tabulate import tabulate

from timm_sebow.benchmark.run import run_benchmark
from timm_sebow.benchmark.settings import BenchmarkConfig
from timm_sebow.files import read_json
from timm_sebow.machine import keep_freed_memory

SETS = ("road-signs", "tiles", "satellite", "coffee-leaves", "birds", "flowers", "caltech101")
# The rivals are told what a capable user knows: a mirror changes a sign, and a tile's defect may be at its edge.
KNOWN: dict[str, dict[str, Any]] = {"road-signs": {"rival_flip": False}, "tiles": {"rival_crop": "whole"}}


class Row(NamedTuple):
    tree: float
    fine_tune: float
    probe: float
    claimed: float
    true: float
    million_macs: float
    fewer_macs: float
    faster: float
    time_to_fit: float


def measured(data: Path, runs: Path, name: str, seeds: tuple[int, ...], threads: int | None) -> Row:
    output = runs / f"{name}.json"
    if not output.exists():
        settings: dict[str, Any] = {
            "data": data / name,
            "folder": runs / name,
            "seeds": seeds,
            "threads": threads,
            "output": output,
        }
        run_benchmark(BenchmarkConfig(only="fit", rounds=3, precision="fp32", **settings, **KNOWN.get(name, {})))
    tuned, probe, claim, macs, speed, fitting = read_json(output)["ratios"]
    accuracies = tuned["ours"], tuned["theirs"], probe["theirs"], claim["ours"], claim["theirs"]
    return Row(*accuracies, macs["theirs"], macs["ratio"], speed["ratio"], fitting["ratio"])


def main(
    data: Path,
    /,
    runs: Path = Path("runs/photo-sets"),
    sets: tuple[str, ...] = SETS,
    seeds: tuple[int, ...] = (0, 1, 2),
    threads: int | None = None,
) -> None:
    """Print a row for each set, and the means. Those of costs are geometric."""
    keep_freed_memory()
    rows = {name: measured(data, runs, name, seeds, threads) for name in sets}
    columns = list(zip(*rows.values(), strict=True))
    means = [*map(mean, columns[:5]), *map(geometric_mean, columns[5:])]
    cells = [[name, *row] for name, row in rows.items()] + [["mean", *means]]
    print(tabulate(cells, ["", *(name.replace("_", " ") for name in Row._fields)], "pipe", floatfmt=".1f"))
    print(f"The mean of each set's best rival: {mean(max(row.fine_tune, row.probe) for row in rows.values()):.1f}")


if __name__ == "__main__":
    tyro.cli(main)
