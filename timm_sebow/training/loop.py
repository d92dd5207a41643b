"""The one loop. It trains whatever has a task."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, reduce
from torch import nn
from tqdm import tqdm

from ..core.calibration import best_inverse_temperature, brier
from ..core.costs import measure
from ..data.augmentation import Augmentation, Request
from ..data.batches import ImageSet
from ..errors import DivergedError
from ..input_config import InputConfig
from ..progress import progress_bar, say
from .checkpoints import Best, Curve, Epoch, Progress, load_checkpoint, save_checkpoint
from .evaluation import Pass, Predictions, predict_split
from .recipe import Recipe, image_size
from .runtime import Normalizer, seed_generators
from .sampling import epoch_order
from .step import Stepper
from .tasks import OwnLoss

# Reading the loss makes the host wait for a GPU, so it is read, and checkpoints are made, only this often.
STEPS_PER_CHECK = 10
# What the log calls a phase, where its own name would mislead.
TITLES = {"chain": "one path"}


def derive_seed(seed: int, purpose: str, *numbers: int) -> int:
    """Every random draw has a seed of its own, so a checkpoint needs no generator's state."""
    return int(np.random.SeedSequence([seed, *purpose.encode(), *numbers]).generate_state(1)[0])


def seed_for(seed: int, purpose: str, *numbers: int) -> None:
    """Seed the CPU's generator, for draws such as a model's first weights."""
    torch.default_generator.manual_seed(derive_seed(seed, purpose, *numbers))


@dataclass
class Trainer:
    """What the phases of one run share.

    Args:
        config: timm's data config for the model: `input_size`, `mean`, `std` and so on.
        checkpoint_seconds: The most work that a kill can lose. Every epoch ends with a checkpoint too.
        flip, turns: Whether an image keeps its class in a mirror, and under quarter turns.
        loss: A user's own, in place of the recipe's.
        forecast: The work of each phase that is still to come, for the time left.
        logged_epochs: With those that were done before this process began, so that trackers' steps go on from there.
    """

    accelerator: Accelerator
    sets: dict[str, ImageSet]
    config: InputConfig
    flip: bool
    seed: int
    checkpoints: Path
    checkpoint_seconds: float
    turns: bool = False
    loss: OwnLoss | None = None
    forecast: dict[str, float] = field(default_factory=dict)
    logged_epochs: int = field(default=0, init=False)

    @property
    def final_split(self) -> str:
        """The split of a run's final figures."""
        return "test" if "test" in self.sets else "validation"

    def over(self, split: str, recipe: Recipe, size: list[int] | None = None) -> Pass:
        parts = self.accelerator.num_processes * self.accelerator.gradient_accumulation_steps
        batch_size = max(1, recipe.batch_size // parts)
        return Pass(
            self.sets[split], Normalizer(self.config, self.accelerator.device, size), self.accelerator, batch_size
        )

    def predict_split(
        self, model: nn.Module, split: str, recipe: Recipe, size: list[int] | None = None, with_output: bool = False
    ) -> Predictions:
        for buffer in model.to(self.accelerator.device).buffers():
            broadcast(buffer)  # Each process has its own BatchNorm statistics, and the first one's are saved.
        return predict_split(model, self.over(split, recipe, size), with_output=with_output)

    def evaluate(self, model: nn.Module, split: str, recipe: Recipe) -> dict[str, Any]:
        return self.predict_split(model, split, recipe).figures()

    def score(self, model: nn.Module, recipe: Recipe) -> float:
        """What checkpoints are compared by. Lower is better."""
        with self.accelerator.autocast():
            return _score(self.predict_split(model, "validation", recipe, with_output=True), recipe)

    def expect(self, phase: str, model: nn.Module, recipe: Recipe, epochs: range | None = None) -> None:
        """Count a later phase in the time left. `model` may be on the meta device."""
        self.forecast[phase] = sum(self._work(model, recipe, epochs or range(recipe.epochs)).values())

    def _work(self, model: nn.Module, recipe: Recipe, epochs: range) -> dict[int, float]:
        """Of each epoch: the MACs of an image, at that epoch's size."""
        macs = max(1, measure(model, self.config["input_size"])[0].macs)
        full = self.config["input_size"][1]
        return {epoch: macs * (self._size(recipe, epoch)[0] / full) ** 2 for epoch in epochs}

    def fit(
        self,
        phase: str,
        model: nn.Module,
        recipe: Recipe,
        epochs: range | None = None,
        teacher: nn.Module | None = None,
    ) -> Curve:
        """Train `model` in place, from the phase's checkpoint if it has one.

        Args:
            phase: Names the checkpoint, the log's lines and the seeds.
            epochs: The part of the recipe's epochs to train for. Default: all.
            teacher: From the model's input to logits, for a recipe that distils.

        Returns:
            A record of each epoch.
        """
        epochs = range(recipe.epochs) if epochs is None else epochs
        title = TITLES.get(phase, phase)
        work = self._work(model, recipe, epochs)
        self.forecast.pop(phase, None)
        per_epoch = self.steps_per_epoch(recipe)
        stepper = Stepper(model, recipe, recipe.epochs * per_epoch, self.accelerator, teacher, loss=self.loss)
        best = Best()
        parts: dict[str, Any] = {"model": model, "optimizer": stepper.optimizer, "best": best}
        if stepper.accelerator.scaler:
            parts["scaler"] = stepper.accelerator.scaler
        path = self.checkpoints / f"{phase}.pt"
        progress = Progress(epochs.start * per_epoch)
        if path.exists():
            progress = load_checkpoint(path, parts)
            resuming = f"resuming after step {progress.step:,} of {stepper.steps:,}"
            say(f"{title}: {'done already' if len(progress.curve) >= len(epochs) else resuming}.")
        elif recipe.keep_best:
            best.offer(model, epochs.start, self.score(model, recipe))
        self.logged_epochs += len(progress.curve)
        self.accelerator.wait_for_everyone()

        def save() -> None:
            if self.accelerator.is_main_process:
                save_checkpoint(path, progress, parts)

        later = sum(self.forecast.values())
        done = sum(work.get(step // per_epoch, 0) for step in range(epochs.start * per_epoch, progress.step))
        with progress_bar(title, per_epoch * (sum(work.values()) + later), done=done) as bar:
            for epoch in epochs[len(progress.curve) :]:
                for _ in self._epoch(phase, stepper, epoch, progress, save):
                    bar.update(work[epoch])
                record = self._end_epoch(phase, stepper, epoch, progress, best)
                save()
                left = later + sum(macs for other, macs in work.items() if other > epoch)
                self._log(title, stepper, record, record["seconds"] * left / work[epoch])
        if recipe.keep_best:
            model.load_state_dict(best.weights)
            kept = f"of epoch {best.epoch}" if best.epoch > epochs.start else "that it began with"
            say(f"{title}: keeping the weights {kept}, which did best on validation.")
        return progress.curve

    def steps_per_epoch(self, recipe: Recipe) -> int:
        return len(self.sets["train"]) // recipe.batch_size

    def _size(self, recipe: Recipe, epoch: int) -> list[int]:
        return [image_size(recipe, epoch, side) for side in self.config["input_size"][1:]]

    def _epoch(
        self, phase: str, stepper: Stepper, epoch: int, progress: Progress, save: Callable[[], None]
    ) -> Iterator[None]:
        """Take the steps of `epoch` that are still to do, yielding after each."""
        accelerator = self.accelerator
        recipe = stepper.recipe
        images = self.sets["train"]
        rank = accelerator.process_index
        per_epoch = self.steps_per_epoch(recipe)
        shuffle = torch.Generator().manual_seed(derive_seed(self.seed, f"{phase} order", epoch))
        order = epoch_order(images.labels, recipe.balance, shuffle)
        order = order[: per_epoch * recipe.batch_size].view(per_epoch, -1)
        augmentation = Augmentation(
            self.flip, recipe.shift, recipe.min_crop, recipe.alternate, recipe.cutout, self.turns
        )
        steps = range(progress.step, (epoch + 1) * per_epoch)
        requests = (
            Request(
                order[step % per_epoch, rank :: accelerator.num_processes].clone(),
                augmentation,
                epoch,
                derive_seed(self.seed, f"{phase} augment", step, rank),
            )
            for step in steps
        )
        normalize = Normalizer(self.config, accelerator.device, self._size(recipe, epoch))

        stepper.prepared.train()
        losses = []
        checked = time.perf_counter()
        saved = checked
        for step, (pixels, labels) in zip(steps, images.batches(requests, accelerator.device), strict=True):
            seed_generators(derive_seed(self.seed, f"{phase} noise", step, rank), accelerator.device)
            losses.append(stepper(step, normalize(pixels), labels))
            yield
            if (step + 1) % STEPS_PER_CHECK == 0 or step == steps[-1]:
                now = time.perf_counter()
                progress.loss += _finite(reduce(torch.stack(losses).sum(), "mean").item(), phase, epoch)
                progress.step = step + 1
                progress.seconds += now - checked
                losses.clear()
                checked = now
                if now - saved >= self.checkpoint_seconds:
                    save()
                    saved = now

    def _end_epoch(self, phase: str, stepper: Stepper, epoch: int, progress: Progress, best: Best) -> Epoch:
        start = time.perf_counter()
        recipe = stepper.recipe
        with self.accelerator.autocast():
            predictions = self.predict_split(
                stepper.model, "validation", recipe, self._size(recipe, epoch), recipe.keep_best
            )
        result = predictions.figures()
        steps = self.steps_per_epoch(recipe)
        record: Epoch = {
            "phase": phase,
            "epoch": epoch + 1,
            "img_size": self._size(recipe, epoch)[0],
            "seconds": progress.seconds + time.perf_counter() - start,
            "images_per_second": steps * recipe.batch_size / progress.seconds,
            "train_loss": progress.loss / steps,
            "validation_images": result["images"],
            "validation_loss": _finite(result["loss"], phase, epoch),
            "accuracy_multi_path": result["accuracy_multi_path"],
            "accuracy_single_path": result["accuracy_single_path"],
            "leaf_traffic": result["leaf_traffic"],
        }
        stepper.task.add_to(record, predictions.columns)
        if recipe.keep_best:
            best.offer(stepper.model, epoch + 1, _score(predictions, recipe))
            record["best_epoch"] = best.epoch
        progress.curve.append(record)
        progress.loss = 0.0
        progress.seconds = 0.0
        return record

    def _log(self, title: str, stepper: Stepper, record: Epoch, seconds_left: float) -> None:
        say(
            f"{title} {record['epoch']}/{stepper.recipe.epochs}  {record['img_size']}px  "
            f"loss {record['train_loss']:.3f}  validation {stepper.task.describe(record)}  "
            f"{record['images_per_second']:,.0f} images/s  {tqdm.format_interval(seconds_left)} left"
        )
        scalars = {name: value for name, value in record.items() if isinstance(value, float)}
        if len(record["leaf_traffic"]) > 1:
            scalars |= {f"traffic/leaf_{leaf}": share for leaf, share in enumerate(record["leaf_traffic"])}
        # Trackers want a step that only grows, so they count epochs across the phases.
        self.logged_epochs += 1
        self.accelerator.log(
            {f"{record['phase']}/{name}": value for name, value in scalars.items()}, self.logged_epochs
        )


def _score(predictions: Predictions, recipe: Recipe) -> float:
    """The Brier score at the best temperature. On few images it ranks checkpoints with less noise than accuracy."""
    output = predictions["output"].float()
    labels = predictions["labels"]
    weights = recipe.image_weights(labels)
    probabilities = (best_inverse_temperature(output, labels, weights) * output).softmax(1)
    return float(brier(probabilities, labels) @ weights) / len(labels)


def _finite(loss: float, phase: str, epoch: int) -> float:
    if not math.isfinite(loss):
        raise DivergedError(
            f"The loss became NaN or infinite in epoch {epoch + 1} of the {TITLES.get(phase, phase)} phase: try a "
            "lower --lr or --precision fp32, with another --output."
        )
    return loss
