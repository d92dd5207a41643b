"""The rows of the paper's Tables 2 to 5, 8 and 9 that this package can train, under the paper's recipe.

    accelerate launch recipes/tables.py 2
    python recipes/tables.py 2 --smoke

Tables share their runs. Repeat a command to resume it.
"""

import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from accelerate import PartialState
from PIL import Image

from timm_sebow.benchmark.timing import seconds, take_turns
from timm_sebow.cli import main as sebow
from timm_sebow.files import read_json
from timm_sebow.runs.saved.loading import load_model

SIDES = {"cifar10": 32, "cifar100": 32, "tiny-imagenet": 64, "imagenet": 224}
METHODS = {
    "SeBoW-A": "search --width 96",
    "SeBoW-B": "search --width 144",
    "SeBoW-C": "search --width 256",
    "MobileNet": "train --model mobilenetv2_100",
    "VGG-13": "train --model vgg13_bn",
    "ResNet-18": "train --model resnet18",
    "dNDF": "train --model dndf_resnet18",
}
_MOTHERS = ["MobileNet", "VGG-13", "ResNet-18"]
ROWS = {
    2: [("cifar10", method) for method in [*_MOTHERS, "SeBoW-A", "SeBoW-B", "SeBoW-C"]],
    3: [("cifar100", method) for method in [*_MOTHERS, "dNDF", "SeBoW-B", "SeBoW-C"]],
    4: [("tiny-imagenet", method) for method in [*_MOTHERS, "dNDF", "SeBoW-C"]],
    5: [("imagenet", method) for method in ["VGG-13", "ResNet-18", "SeBoW-C"]],
    8: [("cifar10", "VGG-13"), ("cifar10", "SeBoW-A")],
    9: [("cifar10", "SeBoW-B"), ("cifar100", "SeBoW-C")],
}


@dataclass(frozen=True)
class Settings:
    """Train the rows of one of the paper's tables, and print it."""

    table: tyro.conf.Positional[Literal[2, 3, 4, 5, 8, 9]]
    data_root: Path | None = None
    """A folder with the data sets, as cifar10/, cifar100/, tiny-imagenet/ or imagenet/. Default: the Hub."""
    output: Path = Path("runs/tables")
    only: tuple[str, ...] = ()
    """Just these methods, such as SeBoW-A."""
    seeds: tuple[int, ...] = (0, 1, 2)
    smoke: bool = False
    """Take two steps a phase, with one seed, on generated images of the data's size and layout."""


def generate(folder: Path, side: int) -> None:
    """Two classes, of two training images and one validation image each."""
    pixels = iter(np.random.default_rng(0).integers(256, size=(6, side, side, 3), dtype=np.uint8))
    tiny = folder.name == "tiny-imagenet"
    for name in ("n01", "n02"):
        train = folder / "train" / name / ("images" if tiny else "")
        validation = folder / "val" / ("images" if tiny else name)
        for path in (train / "0.JPEG", train / "1.JPEG", validation / f"val_{name}.JPEG"):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(next(pixels)).save(path)
    if tiny:
        (folder / "val" / "val_annotations.txt").write_text("val_n01.JPEG\tn01\nval_n02.JPEG\tn02\n")


def train(settings: Settings, data: str, method: str, seed: int) -> Path:
    root = settings.output / ("smoke" if settings.smoke else "")
    source = settings.data_root / data if settings.data_root else data
    flags = f"{METHODS[method]} --recipe paper --img-size {SIDES[data]} --seed {seed}"
    if settings.smoke:
        source = root / "data" / data
        generate(source, SIDES[data])
        flags += " --epochs 1 --batch-size 2 --lr 0.001"
        if method.startswith("SeBoW"):
            flags += " --search-epochs 1"
    run = root / f"{data}-{method}-{seed}"
    sebow([*flags.split(), "--data", str(source), "--output", str(run)])
    return run


def accuracy_cells(runs: list[Path]) -> dict[str, str]:
    finals = [read_json(run / "metrics.json")["final"] for run in runs]

    def both(keys: tuple[str, str], scale: float) -> str:
        columns = [[scale * final[key] for final in finals] for key in keys]
        return " / ".join(f"{statistics.mean(values):.2f} ± {statistics.pstdev(values):.2f}" for values in columns)

    return {
        "parameters (M)": both(("params", "params_single_path"), 1e-6),
        "MACs (M)": both(("macs_multi_path", "macs_single_path"), 1e-6),
        "top-1 (%)": both(("accuracy_multi_path", "accuracy_single_path"), 100),
        "top-5 (%)": both(("top5_multi_path", "top5_single_path"), 100),
    }


def time_cells(runs: list[Path]) -> dict[str, str]:
    records = [record for run in runs for record in read_json(run / "metrics.json")["curves"]]
    cells = {}
    for stage, searching in (("search", True), ("retraining", False)):
        own = [record["seconds"] for record in records if (record["phase"] == "search") == searching]
        cells[stage] = f"{sum(own) / len(runs) / 3600:.2f} hours, {len(own) // len(runs)} epoch(s)"
    return cells


@torch.no_grad()
def speed_cells(runs: list[Path], batch_size: int) -> list[dict[str, str]]:
    """Multi-path and single-path, on noise, with all the models taking turns."""
    device = PartialState().device
    images = torch.randn(batch_size, 3, 32, 32, device=device)
    sides = []
    for run in runs:
        for inference in ("multi_path", "single_path"):
            model: Any = load_model(str(run)).to(device).eval()
            if hasattr(model, "set_inference"):
                model.set_inference(inference)
            sides.append(partial(seconds, partial(model, images), device))
    rates = [f"{batch_size / statistics.median(times):,.0f}" for times in take_turns(sides, rounds=5)]
    return [{"images/s": " / ".join(rates[start : start + 2])} for start in range(0, len(rates), 2)]


def main(settings: Settings) -> None:
    rows = [row for row in ROWS[settings.table] if not settings.only or row[1] in settings.only]
    if not rows:
        raise SystemExit(f"Table {settings.table} has only {', '.join(method for _, method in ROWS[settings.table])}.")
    seeds = settings.seeds[:1] if settings.smoke else settings.seeds
    runs = [[train(settings, data, method, seed) for seed in seeds] for data, method in rows]
    cells = [(time_cells if settings.table == 9 else accuracy_cells)(row_runs) for row_runs in runs]
    if settings.table == 8:
        speeds = speed_cells([row_runs[0] for row_runs in runs], 2 if settings.smoke else 256)
        cells = [figures | speed for figures, speed in zip(cells, speeds, strict=True)]
    lines = [["data", "method", *cells[0]], ["---"] * (2 + len(cells[0]))]
    lines += [[*row, *figures.values()] for row, figures in zip(rows, cells, strict=True)]
    title = "\nTable 9:\n" if settings.table == 9 else f"\nTable {settings.table}, multi-path / single-path:\n"
    PartialState().print(title, *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main(tyro.cli(Settings))
