"""Short comparisons of changes to the `fast` recipe, at about equal work, on a quarter of the training split.

    python recipes/comparisons.py --data cifar10

A narrow chain on few images overfits about as a wide one does on all. Another part of the training split judges it, and
the test split is never read. Join variants with + to try them together. Repeat the command to resume.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
import tyro
from timm.data import resolve_model_data_config
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torchvision.transforms.v2 import TrivialAugmentWide

from timm_sebow import Topology
from timm_sebow.config.shared import MachineConfig
from timm_sebow.data.augmentation import Request, augment
from timm_sebow.data.batches import open_sets
from timm_sebow.data.sources import load_data
from timm_sebow.files import read_json, write_json
from timm_sebow.machine import keep_freed_memory
from timm_sebow.training import recipes
from timm_sebow.training.loop import Trainer
from timm_sebow.training.optimizers import create_optimizer
from timm_sebow.training.runtime import runtime

SIZE, TRAINING, JUDGING = 32, 12_500, 10_000
# What the variants are changes to. It is spelled out, so that the table keeps its meaning when the defaults move.
START = {"epochs": 18, "small_images": 0.7, "shift": 2, "weight_decay": 0.0, "lr": 0.1}
FIELDS: dict[str, dict[str, Any]] = {
    "start": {},
    "full size": {"epochs": 11, "small_images": 0.0},
    "none at 16": {"epochs": 14, "small_images": 0.5},
    "shifts of 4": {"shift": 4},
    "mixup": {"mixup": 0.2},
    "weight decay": {"weight_decay": 0.1},
    "identity": {},
    "fast biases": {},
    "trivial augment": {},
}
BIAS_SCALE, AVERAGING = 4, 0.98


@dataclass(frozen=True)
class Settings:
    """Compare training recipes."""

    data: str = "cifar10"
    output: Path = Path("runs/comparisons")
    width: int = 32
    variants: tuple[str, ...] = tuple(FIELDS)
    seeds: tuple[int, ...] = (0,)
    threads: int | None = None


def with_fast_biases(model: nn.Module, recipe: recipes.Recipe) -> torch.optim.Optimizer:
    optimizer = create_optimizer(model, recipe)
    biases, rest = {each.bias for each in model.modules() if type(each) is nn.BatchNorm2d}, optimizer.param_groups[1]
    fast = [each for each in rest["params"] if each in biases]
    rest["params"] = [each for each in rest["params"] if each not in biases]
    optimizer.add_param_group(rest | {"params": fast, "lr": BIAS_SCALE * rest["lr"]})
    return optimizer


def trivially_augmented(images: Tensor, request: Request, shifted: bool) -> Tensor:
    if request.augmentation:
        images = torch.cat([TrivialAugmentWide(fill=128)(part) for part in images.split(16)])
    return augment(images, request, shifted)


def without_half_size(recipe: recipes.Recipe, epoch: int, full: int) -> int:
    return full if (epoch + 1) / recipe.epochs > recipe.small_images else full * 3 // 4


@contextmanager
def changed(changes: list[str], model: nn.Module) -> Iterator[None]:
    """The changes that no field of a recipe can ask for."""
    patches: dict[str, Any] = {
        "none at 16": patch("timm_sebow.training.loop.image_size", without_half_size),
        "fast biases": patch("timm_sebow.training.step.create_optimizer", with_fast_biases),
        "trivial augment": patch("timm_sebow.data.batches.augment", trivially_augmented),
    }
    for layer in model.modules() if "identity" in changes else ():
        if isinstance(layer, nn.Conv2d) and layer.in_channels > 3:
            nn.init.dirac_(layer.weight.data[: layer.in_channels])
    with ExitStack() as stack:
        for change in patches.keys() & changes:
            stack.enter_context(patches[change])
        yield


def run(settings: Settings, variant: str, trainer: Trainer, classes: int) -> dict[str, float]:
    fields = START | {name: value for each in variant.split("+") for name, value in FIELDS[each].items()}
    recipe = replace(recipes.choose("fast", TRAINING, SIZE), **fields)  # type: ignore[arg-type]
    torch.manual_seed(trainer.seed)
    shape = {"topology": Topology.chain(4), "width": settings.width, "img_size": SIZE, "num_classes": classes}
    model = timm.create_model("sebow_tree", **shape)
    average = ModelEmaV3(model, AVERAGING)
    trainer.checkpoints.joinpath(f"{variant}.pt").unlink(missing_ok=True)  # A checkpoint does not hold the average.
    start = time.process_time()
    with changed(variant.split("+"), model), register_optimizer_step_post_hook(lambda *_: average.update(model)):
        trainer.fit(variant, model, recipe)
    seconds = time.process_time() - start
    own, averaged = (trainer.evaluate(each, "judging", recipe) for each in (model, average.module))
    return {
        "accuracy": 100 * own.accuracy_single_path,
        "with averaged weights": 100 * averaged.accuracy_single_path,
        "seconds": seconds,
    }


def main(settings: Settings) -> None:
    data, path = load_data(settings.data), settings.output / f"width{settings.width}.json"
    order = torch.randperm(len(data.splits["train"]), generator=torch.Generator().manual_seed(0))
    parts = {"train": order < TRAINING, "validation": order == TRAINING, "judging": order >= len(order) - JUDGING}
    data = replace(data, splits={name: data.splits["train"].select(rows.numpy()) for name, rows in parts.items()})
    config = resolve_model_data_config(timm.create_model("sebow_tree", img_size=SIZE)) | {"crop_pct": 1.0}
    sets, results = open_sets(data, config, None, progress=False), read_json(path) if path.exists() else {}
    with runtime(MachineConfig(threads=settings.threads)) as accelerator:
        for seed in settings.seeds:
            trainer = Trainer(accelerator, sets, config, data.flip, seed, settings.output / f"seed{seed}", 600)
            for variant in settings.variants:
                if str(seed) not in results.setdefault(variant, {}):
                    results[variant][str(seed)] = run(settings, variant, trainer, len(data.class_names))
                    write_json(path, results)
    print("| variant | seeds | accuracy | with averaged weights | CPU seconds |\n" + "|---" * 5 + "|")
    for variant, seeds in results.items():
        means = (statistics.mean(each) for each in zip(*(row.values() for row in seeds.values()), strict=True))
        print("| {} | {} | {:.1f} | {:.1f} | {:.0f} |".format(variant, len(seeds), *means))


if __name__ == "__main__":
    keep_freed_memory()
    main(tyro.cli(Settings))
