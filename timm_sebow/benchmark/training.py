"""Training speed, on CIFAR-sized images."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from accelerate import Accelerator
from timm.data import resolve_model_data_config
from torch import nn

from ..data.batches import open_sets
from ..data.splits import Data, Split
from ..progress import say
from ..sebow import recipes
from ..training.loop import Trainer
from ..training.recipe import Recipe
from ..training.step import Stepper
from ..training.winograd import MIN_CHANNELS
from .inference import TOPOLOGIES
from .plain import plain_stepper
from .timing import Ratio, seconds, take_turns

SEARCH = replace(recipes.choose("fast", images=45_000, img_size=32, search=True), small_images=0.0, epochs=1)
TRAIN = replace(recipes.choose("fast", images=45_000, img_size=32, search=False), small_images=0.0, epochs=1)
LOOP_STEPS = 10


def _bare_steps(
    model: nn.Module, recipe: Recipe, accelerator: Accelerator, count: int, winograd: bool = True
) -> Callable[[], float]:
    """A function that takes `count` steps on one ready-made batch, and returns the images per second."""
    stepper = Stepper(model, recipe, 10**6, accelerator)
    stepper.kernels = stepper.kernels if winograd else nullcontext
    images = torch.randn(recipe.batch_size, 3, 32, 32).to(accelerator.device, memory_format=torch.channels_last)
    labels = torch.randint(10, (recipe.batch_size,), device=accelerator.device)

    def steps() -> None:
        for step in range(count):
            stepper(step, images, labels)

    return lambda: count * recipe.batch_size / seconds(steps, accelerator.device)


def default_against_plain(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """The supernet's default step against the plain one, as it comes and with our allocator setting."""
    default = _bare_steps(timm.create_model("sebow_a_vgg13_supernet", width=width), SEARCH, accelerator, count=3)
    default()  # The heap keeps growing, and so faulting, for the first several steps.
    plain = partial(plain_stepper, width, SEARCH.batch_size, accelerator.device)
    with plain(keep_memory=False) as untouched, plain(keep_memory=True) as kept:
        ours, theirs, tuned = take_turns([default, untouched, kept], rounds)
    yield Ratio("supernet step, default over plain", "images/s", ours, theirs)
    yield Ratio("supernet step, default over plain with freed memory kept", "images/s", ours, tuned)


def winograd_against_torch(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """Where Winograd's method is not used, both sides would run the same code, so nothing is timed."""
    if accelerator.device.type != "cpu" or accelerator.mixed_precision != "no" or width < MIN_CHANNELS:
        say(f"Winograd: skipped, as it runs only on a CPU, with --precision fp32 and --width {MIN_CHANNELS} or more.")
        return
    sides = [
        _bare_steps(timm.create_model("sebow_a_vgg13", width=width), TRAIN, accelerator, count=1, winograd=winograd)
        for winograd in (True, False)
    ]
    ours, theirs = take_turns(sides, rounds)
    yield Ratio("tree step, Winograd's convolutions over torch's", "images/s", ours, theirs)


def loop_against_step(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """A short epoch of the loop against as many bare steps, for the two models of a default search."""
    models: list[tuple[str, int, dict[str, object], Recipe]] = [
        ("sebow_a_vgg13", width, {"topology": TOPOLOGIES[0]}, TRAIN),
        ("sebow_a_vgg13_supernet", width // 3, {}, SEARCH),
    ]
    for name, its_width, shape, recipe in models:
        looped, bare = (timm.create_model(name, width=its_width, **shape) for _ in range(2))
        sides = [_epochs(looped, recipe, accelerator), _bare_steps(bare, recipe, accelerator, LOOP_STEPS)]
        ours, theirs = take_turns(sides, rounds)
        yield Ratio(f"loop over bare step, {name} of width {its_width}", "images/s", ours, theirs)


def _epochs(model: nn.Module, recipe: Recipe, accelerator: Accelerator) -> Callable[[], float]:
    """A function that runs an epoch, with augmentation and the usual share of validation, and returns its rate."""
    config = resolve_model_data_config(model)
    count = LOOP_STEPS * recipe.batch_size
    data = Data("noise", {"train": _noise(count), "validation": _noise(count // 9)}, [])
    sets = open_sets(data, config, workers=0, progress=False)

    def epoch() -> float:
        with tempfile.TemporaryDirectory() as folder:
            trainer = Trainer(accelerator, sets, config, True, 0, Path(folder), 60.0)
            return count / trainer.fit("loop", model, recipe)[0]["seconds"]

    return epoch


def _noise(count: int) -> Split:
    generator = np.random.default_rng(0)
    pixels = generator.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return Split.of_pixels(pixels, generator.integers(10, size=count))
