"""What each part of `--recipe paper` is worth: SeBoW-A's topology, small and short, under several settings.

    python recipes/departures.py --data cifar10

The figures are on the validation split. Repeat the command to resume.
"""

import logging
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
import tyro
from accelerate import Accelerator
from timm.data import resolve_model_data_config

from timm_sebow.config.shared import MachineConfig
from timm_sebow.data.batches import open_sets
from timm_sebow.data.sources import load_data
from timm_sebow.data.splits import Data
from timm_sebow.sebow import defaults
from timm_sebow.training.checkpoints import Epoch
from timm_sebow.training.loop import Trainer, derive_seed
from timm_sebow.training.runtime import runtime

TOPOLOGY = [[0], [0], [0, 0, 0]]
# A leaf counts as used if it gets this share of the images.
USED_SHARE = 0.1
# The rows start from the schedule of the authors' code.
QUARTERED = replace(defaults.PAPER_TREE, lr_drop=0.25, cooldown=0.0)
# Each row's sender and recipe.
ROWS = {
    "none": (defaults.PAPER_SENDER, QUARTERED),
    "the rate halved": (defaults.PAPER_SENDER, replace(QUARTERED, lr_drop=0.5)),
    "the rate halved, with a cooldown": (defaults.PAPER_SENDER, defaults.PAPER_TREE),
    "weight decay 1e-4": (defaults.PAPER_SENDER, replace(QUARTERED, weight_decay=1e-4)),
    "the text's sender": ("conv", QUARTERED),
}


@dataclass(frozen=True)
class Settings:
    """Train under the paper's recipe, and under settings of the authors' text and code."""

    data: str = "cifar10"
    output: Path = Path("runs/departures")
    width: int = 16
    epochs: int = 20
    """The rate drops at the same shares of the run as in 100 epochs."""
    seeds: tuple[int, ...] = (0, 1, 2)
    threads: int | None = None


def run_seed(settings: Settings, data: Data, seed: int, accelerator: Accelerator) -> dict[str, Epoch]:
    """The last epoch of each row."""
    data = data.for_training(seed)
    shape: dict[str, Any] = {"width": settings.width, "topology": TOPOLOGY, "num_classes": len(data.class_names)}
    config = resolve_model_data_config(timm.create_model("sebow_tree", img_size=32, **shape)) | {"crop_pct": 1.0}
    sets = open_sets(data, config, None, progress=False)
    checkpoints = settings.output / f"{data.name}-width{settings.width}-epochs{settings.epochs}-seed{seed}"
    trainer = Trainer(accelerator, sets, config, data.flip, seed, checkpoints, checkpoint_seconds=60)

    last_epochs = {}
    for change, (sender, recipe) in ROWS.items():
        torch.manual_seed(derive_seed(seed, "weights"))
        tree = timm.create_model("sebow_tree", img_size=32, sender=sender, **shape)
        curve = trainer.fit(change, tree, replace(recipe, epochs=settings.epochs))
        last_epochs[change] = curve[-1]
    return last_epochs


def table_row(change: str, runs: list[Epoch]) -> str:
    accuracies = [100 * run["accuracy_single_path"] for run in runs]
    spread = f"{statistics.mean(accuracies):.1f} ({min(accuracies):.1f} to {max(accuracies):.1f})"
    multi_path = statistics.mean(100 * run["accuracy_multi_path"] for run in runs)
    used = [sum(share >= USED_SHARE for share in run["leaf_traffic"]) for run in runs]
    return f"| {change} | {spread} | {multi_path:.1f} | {', '.join(map(str, used))} |"


def main(settings: Settings) -> None:
    data = load_data(settings.data)
    with runtime(MachineConfig(threads=settings.threads)) as accelerator:
        results = [run_seed(settings, data, seed, accelerator) for seed in settings.seeds]

    print("| change | single-path | multi-path | leaves with a tenth of the images, by seed |")
    print("|---|---|---|---|")
    for change in ROWS:
        print(table_row(change, [result[change] for result in results]))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main(tyro.cli(Settings))
