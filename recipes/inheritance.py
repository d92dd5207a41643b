"""An inherited tree beside three baselines, on 5,000 CIFAR-10 training images at 64 pixels.

    python recipes/inheritance.py --data cifar10

The baselines' epochs give each at least the tree's training time on two CPU cores. The table states the times, so
check them on other hardware. Finished runs are kept, so the script can be stopped and resumed.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import timm
import torch
import tyro

from timm_sebow.benchmark.timing import seconds, take_turns
from timm_sebow.data.augmentation import Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.sources import load_data
from timm_sebow.files import read_json
from timm_sebow.hub.loading import load_model
from timm_sebow.machine import keep_freed_memory
from timm_sebow.training.runtime import Normalizer

MOTHER = "resnet18.a1_in1k"
IMAGES = ["--validation-share", "0.02", "--train-share", "0.10204", "--img-size", "64"]
BATCH_SIZES = (1, 64)


@dataclass(frozen=True)
class Settings:
    """Compare an inherited tree with its mother, its narrowed chain, and itself from scratch."""

    data: str = "cifar10"
    output: Path = Path("runs/inheritance")
    scratch_epochs: int = 7
    mother_epochs: int = 6
    chain_epochs: int = 11


def train(settings: Settings, name: str, *flags: object) -> tuple[Any, dict[str, Any]]:
    folder = settings.output / name
    if not (folder / "tree").exists():
        arguments = [*map(str, flags), "--data", settings.data, *IMAGES, "--output", str(folder)]
        subprocess.run([sys.executable, "-m", "timm_sebow", *arguments], check=True)
    return load_model(str(folder)).eval(), read_json(folder / "metrics.json")


@torch.no_grad()
def speeds(models: list[Any], data: str) -> list[list[list[float]]]:
    """For each batch size and model, its milliseconds an image in each round. Test images decide the routes."""
    config = timm.data.resolve_model_data_config(models[0])
    ((pixels, _),) = open_sets(load_data(data), config, 0, True)["test"].batches([Request(torch.arange(64))])
    images = Normalizer(config, torch.device("cpu"))(pixels)
    for model in models:
        model.to(memory_format=torch.channels_last)
        if hasattr(model, "set_inference"):
            model.set_inference("single_path")

    def milliseconds(model: Any, size: int) -> float:
        return 1000 * seconds(lambda: [model(batch) for batch in images.split(size)], images.device) / len(images)

    return [take_turns([partial(milliseconds, model, size) for model in models], rounds=7) for size in BATCH_SIZES]


def main(settings: Settings) -> None:
    keep_freed_memory()
    tree = train(settings, "inherited", "search", "--mother", MOTHER, "--inherit")
    copies = ["train", "--mother", MOTHER, "--learner", "copied", "--topology"]
    whole = ["train", "--model", MOTHER, "--model-kwargs", "pretrained=True"]
    topology = json.dumps(tree[0].topology.parents)
    runs = {
        f"inherited tree `{topology}`": tree,
        "the same tree from scratch": train(
            settings, "scratch", *copies, topology, "--epochs", settings.scratch_epochs
        ),
        "the mother, narrowed": train(
            settings, "chain", *copies, "[[0],[0],[0]]", "--inherit", "--epochs", settings.chain_epochs
        ),
        "the mother": train(settings, "mother", *whole, "--epochs", settings.mother_epochs),
    }
    times = speeds([model for model, _ in runs.values()], settings.data)
    print("| model | epochs | training time | accuracy, single-path | MACs | speed-up, batch 1 | batch 64 |")
    print("|---" * 7 + "|")
    for index, (name, (_, metrics)) in enumerate(runs.items()):
        curves, final = metrics["curves"], metrics["final"]
        ratios = [median(theirs / ours for ours, theirs in zip(each[index], each[-1], strict=True)) for each in times]
        print(
            f"| {name} | {len(curves)} | {sum(record['seconds'] for record in curves):.0f} s "
            f"| {final['accuracy_single_path']:.2%} | {final['macs_single_path'] / 1e6:.1f}M "
            f"| {ratios[0]:.2f}× | {ratios[1]:.2f}× |"
        )


if __name__ == "__main__":
    main(tyro.cli(Settings))
