"""A deep forest against the same backbone under a linear head, and two views of its training: see `--help`."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import timm
import torch
import tyro
from accelerate import Accelerator
from matplotlib.figure import Figure
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from timm_sebow.benchmark.timing import Ratio, seconds, take_turns
from timm_sebow.config.shared import MachineConfig
from timm_sebow.data.augmentation import Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError
from timm_sebow.files import check_new, write_json
from timm_sebow.forests.deep import DeepForest
from timm_sebow.sebow import recipes
from timm_sebow.training.loop import Trainer
from timm_sebow.training.recipe import Recipe
from timm_sebow.training.runtime import Normalizer, runtime
from timm_sebow.training.step import Stepper

IMG_SIZE = 32
BINS = 20
LINEAR = "linear head"
FOREST = "forest"
LEVELS = "forests on three levels"


class Diagnosis(TypedDict):
    """On the validation images: errors in per cent, and the shares of the splits' outputs in `BINS` bins."""

    trees: list[list[float]]
    forests: list[float]
    ensemble: float
    histogram: list[float]


class Result(TypedDict):
    """Accuracies in per cent, under soft and hard routing."""

    soft: float
    hard: float
    epochs: list[Diagnosis]


def create(head: str, backbone: str, classes: int) -> nn.Module:
    if head == LINEAR:
        return timm.create_model(backbone, num_classes=classes)
    count = len(timm.create_model(backbone, device="meta").feature_info)
    levels = [count - 3, count - 2] if head == LEVELS else []
    return timm.create_model("dndf", backbone=backbone, aux_levels=levels, num_classes=classes, img_size=IMG_SIZE)


def step_ratio(head: str, backbone: str, classes: int, recipe: Recipe, accelerator: Accelerator) -> Ratio:
    """On a CPU this is processor time, which other work on the machine disturbs less."""
    device = accelerator.device
    images = torch.randn(recipe.batch_size, 3, IMG_SIZE, IMG_SIZE).to(device, memory_format=torch.channels_last)
    labels = torch.randint(classes, (recipe.batch_size,), device=device)

    def side(head: str) -> Callable[[], float]:
        stepper = Stepper(create(head, backbone, classes), recipe, 10**6, accelerator)

        def milliseconds() -> float:
            start = time.process_time()
            elapsed = seconds(lambda: [stepper(step, images, labels) for step in range(4)], device)
            return 1000 * (time.process_time() - start if device.type == "cpu" else elapsed) / 4

        return milliseconds

    ours, theirs = take_turns([side(head), side(LINEAR)], rounds=15)
    return Ratio(f"step time, {head} over {LINEAR}", "ms", ours, theirs)


@torch.no_grad()
def diagnose(model: DeepForest, trainer: Trainer) -> Diagnosis:
    images = trainer.sets["validation"]
    normalize = Normalizer(trainer.config, trainer.accelerator.device)
    histogram = torch.zeros(BINS)
    outputs = []
    for pixels, _ in images.batches(Request(rows) for rows in torch.arange(len(images)).split(256)):
        pairs = list(zip(model.forests, model.eval().forest_inputs(normalize(pixels)), strict=True))
        histogram += sum(forest.split_values(x).sigmoid().cpu().histc(BINS, 0, 1) for forest, x in pairs)
        outputs.append(torch.stack([forest.each_tree(x, hard=False) for forest, x in pairs]).cpu())
    trees = torch.cat(outputs, 3)  # [forests, trees, classes, images]

    def error(probabilities: Tensor) -> Tensor:
        return 100 * (probabilities.argmax(-2) != images.labels).float().mean(-1)

    return {
        "trees": error(trees).tolist(),
        "forests": error(trees.mean(1)).tolist(),
        "ensemble": error(trees.mean((0, 1))).item(),
        "histogram": (histogram / histogram.sum()).tolist(),
    }


def train(model: nn.Module, trainer: Trainer, recipe: Recipe, diagnosed: bool) -> Result:
    """One epoch at a time, each resuming from the last, so that the model can be looked at in between."""
    epochs = []
    for epoch in range(recipe.epochs):
        trainer.fit("model", model, recipe, range(epoch + 1))
        if diagnosed and isinstance(model, DeepForest):
            epochs.append(diagnose(model, trainer))
    result = trainer.evaluate(model, "test" if "test" in trainer.sets else "validation", recipe)
    return {"soft": 100 * result["accuracy_multi_path"], "hard": 100 * result["accuracy_single_path"], "epochs": epochs}


def draw(epochs: list[Diagnosis], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    numbers = range(1, len(epochs) + 1)
    for number in sorted({1, (len(epochs) + 1) // 2, len(epochs)}):
        left.stairs(
            epochs[number - 1]["histogram"], torch.linspace(0, 1, BINS + 1), label=f"after epoch {number}", lw=2
        )
    left.set(title="Split outputs", xlabel="probability of turning right", ylabel="share of all splits and images")
    for level in range(len(epochs[0]["forests"])):
        colour = f"C{level}"
        right.plot(numbers, [epoch["trees"][level] for epoch in epochs], color=colour, lw=0.5, alpha=0.4)
        name = "final features" if level == len(epochs[0]["forests"]) - 1 else f"auxiliary level {level + 1}"
        right.plot(
            numbers, [epoch["forests"][level] for epoch in epochs], color=colour, lw=2, label=f"forest on {name}"
        )
    right.plot(numbers, [epoch["ensemble"] for epoch in epochs], "k--", lw=2, label="ensemble")
    right.set(title="Validation error (thin lines are single trees)", xlabel="epoch", ylabel="%")
    right.locator_params(axis="x", integer=True)
    for axes in (left, right):
        axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main(
    data: str = "cifar10",
    backbone: str = "test_resnet",
    epochs: int = 3,
    seeds: tuple[int, ...] = (0, 1, 2),
    output: Path = Path("runs/dndf-comparison"),
    threads: int | None = None,
) -> None:
    """Train the three heads under one recipe, time their steps, and draw the diagnostics of the last.

    Args:
        data: As for `sebow train`. Images are resized to 32 pixels.
        backbone: A timm model with three or more feature levels.
        epochs: Of each run. With 0, the steps are timed and nothing is trained.
        seeds: The linear head and the forest train once for each, and the forests on three levels for the first.
        output: A new folder for results.json and diagnostics.png.
        threads: CPU threads.
    """
    check_new(output if epochs else None)
    with runtime(MachineConfig(threads=threads)) as accelerator:
        compare(data, backbone, epochs, seeds, output, accelerator)


def compare(
    data: str, backbone: str, epochs: int, seeds: tuple[int, ...], output: Path, accelerator: Accelerator
) -> None:
    images = load_data(data).for_training(0, None)
    classes = len(images.class_names)
    recipe = replace(recipes.choose("fast", len(images.splits["train"]), IMG_SIZE, epochs=epochs), small_images=0.0)
    ratios = [step_ratio(head, backbone, classes, recipe, accelerator) for head in (FOREST, LEVELS)]
    print(*ratios, sep="\n", flush=True)
    if not epochs:
        return

    config = resolve_model_data_config(timm.create_model(backbone, device="meta"))
    config |= {"input_size": [3, IMG_SIZE, IMG_SIZE], "crop_pct": 1.0}
    sets = open_sets(images, config, None, progress=True)
    runs: dict[str, list[Result]] = {LINEAR: [], FOREST: [], LEVELS: []}
    print("\n| head | soft routing, % | hard routing, % | each seed, soft |\n|---|---|---|---|")
    for head, results in runs.items():
        for seed in seeds[:1] if head == LEVELS else seeds:
            torch.manual_seed(seed)
            with tempfile.TemporaryDirectory() as folder:
                trainer = Trainer(accelerator, sets, config, images.flip, seed, Path(folder), 600.0)
                results.append(train(create(head, backbone, classes), trainer, recipe, head == LEVELS))
        soft = [result["soft"] for result in results]
        hard = [result["hard"] for result in results]
        by_seed = ", ".join(f"{accuracy:.2f}" for accuracy in soft)
        print(f"| {head} | {statistics.mean(soft):.2f} | {statistics.mean(hard):.2f} | {by_seed} |", flush=True)
    write_json(output / "results.json", {"ratios": [ratio.to_json() for ratio in ratios], "runs": runs})
    draw(runs[LEVELS][0]["epochs"], output / "diagnostics.png")


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(f"error: {error}") from error
