"""What `fit` claims against what it gets on new images, on data that invites it to claim too much."""

import random
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import torch
from PIL import Image, ImageEnhance, ImageOps

from ..api import evaluate, fit
from ..data.folds import even_sample
from ..data.splits import Data
from ..errors import InputError
from ..progress import say
from ..runs.run import Result
from .settings import BenchmarkConfig
from .timing import Ratio, split_to_test_on

Pairs = list[tuple[Path, str]]
ORIGINALS = 200
BUDGET = 300_000_000
VARIANTS = 3
RANDOM_CLASSES = 5
RANDOM_SIZES = (5, 6, 7, 8, 10, 12, 14, 16, 18, 20)


def claims_against_truth(config: BenchmarkConfig, data: Data, scratch: Path) -> Iterator[Ratio]:
    """No fit here sees the test split."""
    split_to_test_on(data)
    train = data.splits["train"]
    files = [file["path"] for file in train.images["image"] if not file["bytes"]]
    if len(files) < len(train):
        raise InputError("The claims benchmark needs image files.")
    pairs = [(Path(file), data.class_names[label]) for file, label in zip(files, train.labels, strict=True)]
    originals = [pairs[row] for row in even_sample(torch.tensor(train.labels), ORIGINALS).tolist()]
    generator = random.Random(0)

    def compare(name: str, images: Pairs, max_macs: int | None = None) -> Iterator[Ratio]:
        result = fit(images, looks=config.looks, max_macs=max_macs)
        final = evaluate(result.model, config.data)
        say(f"{name}: {final['macs_single_path']:,} MACs, and a calibration error of {final['calibration_error']:.3f}.")
        true = 100 * final["balanced_accuracy"]
        yield Ratio(f"balanced accuracy, claimed over true, {name}", "%", [_claimed(result)], [true])
        if max_macs:
            macs = final["macs_single_path"]
            yield Ratio("MACs on the test split over --max-macs", "million", [macs / 1e6], [max_macs / 1e6])

    if "renamed" in config.claims:
        yield from compare("renamed at random", _copied(pairs, scratch, generator))
    if "copies" in config.claims:
        yield from compare(f"{len(originals)} images", originals)
        yield from compare("each of them twice", _copied(2 * originals, scratch, generator))
        yield from compare(f"{VARIANTS} variants of each", _variants(originals, scratch, generator))
    if "budget" in config.claims:
        yield from compare("with a budget", pairs, config.max_macs or BUDGET)
    if "random" in config.claims:
        draws = [_randomly_labelled(pairs, size, generator) for size in RANDOM_SIZES]
        claimed = mean(_claimed(fit(images, looks=config.looks)) for images in draws)
        yield Ratio("accuracy on random labels, claimed over chance", "%", [claimed], [100 / RANDOM_CLASSES])


def _claimed(result: Result) -> float:
    return 100 * result.metrics["cross_validation"]["balanced_accuracy"]


def _random_name(folder: Path, suffix: str, generator: random.Random) -> Path:
    return folder / f"{generator.randbytes(8).hex()}{suffix}"


def _copied(pairs: Pairs, folder: Path, generator: random.Random) -> Pairs:
    """With names and in an order that say nothing."""
    copies = [(Path(shutil.copy(path, _random_name(folder, path.suffix, generator))), label) for path, label in pairs]
    return sorted(copies)


def _variants(pairs: Pairs, folder: Path, generator: random.Random) -> Pairs:
    """As annotation tools export them: mirrored, tilted, cropped, and brighter or darker. The names say nothing."""
    variants = []
    for path, label in VARIANTS * pairs:
        with Image.open(path) as original:
            picture = original.convert("RGB").rotate(generator.uniform(-10, 10), Image.Resampling.BILINEAR)
        picture = ImageOps.mirror(picture) if generator.random() < 0.5 else picture
        borders = [round(generator.uniform(0, 0.1) * side) for side in 2 * picture.size]
        picture = ImageOps.crop(picture, (borders[0], borders[1], borders[2], borders[3]))
        name = _random_name(folder, ".jpg", generator)
        ImageEnhance.Brightness(picture).enhance(generator.uniform(0.8, 1.2)).save(name, quality=85)
        variants.append((name, label))
    return sorted(variants)


def _randomly_labelled(pairs: Pairs, per_class: int, generator: random.Random) -> Pairs:
    drawn = generator.sample(pairs, min(len(pairs), RANDOM_CLASSES * per_class))
    return [(path, f"class {place % RANDOM_CLASSES}") for place, (path, _) in enumerate(drawn)]
