"""What `fit` claims against what it gets on new images, on data that invites it to claim too much."""

import random
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import torch
from accelerate import Accelerator
from PIL import Image, ImageEnhance, ImageOps

from ..api import evaluate, fit
from ..data.folds import even_sample
from ..data.sources import load_data
from ..errors import InputError
from ..progress import say
from ..runs.result import Result
from .settings import BenchmarkConfig
from .timing import Ratio

Pairs = list[tuple[Path, str]]
ORIGINALS = 200
BUDGET = 300_000_000
VARIANTS = 3
RANDOM_CLASSES = 5
RANDOM_SIZES = (5, 6, 7, 8, 10, 12, 14, 16, 18, 20)


def claims_against_truth(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """No fit here sees the test split. `--folder` may be a fit on the same data, whose features are then reused."""
    data = load_data(config.data)
    train = data.splits["train"]
    files = [file["path"] for file in train.images["image"] if not file["bytes"]]
    if "test" not in data.splits or len(files) < len(train):
        raise InputError("The claims benchmark needs image files, with a test split.")
    pairs = [(Path(file), data.class_names[label]) for file, label in zip(files, train.labels, strict=True)]
    originals = [pairs[row] for row in even_sample(torch.tensor(train.labels), ORIGINALS).tolist()]
    generator = random.Random(0)

    def fitted(images: Pairs, max_macs: int | None = None) -> Result:
        return fit(images, looks=config.looks, reuse=config.folder, max_macs=max_macs)

    def compared(name: str, result: Result) -> tuple[Ratio, float]:
        final = evaluate(result.model, config.data)
        say(f"{name}: {final['macs_single_path']:,} MACs, and a calibration error of {final['calibration_error']:.3f}.")
        claimed = 100 * result.metrics["cross_validation"]["balanced_accuracy"]
        ratio = Ratio(
            f"balanced accuracy, claimed over true, {name}", "%", [claimed], [100 * final["balanced_accuracy"]]
        )
        return ratio, final["macs_single_path"]

    with TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if "renamed" in config.claims:
            yield compared("renamed at random", fitted(_copied(pairs, scratch, generator)))[0]
        if "copies" in config.claims:
            yield compared(f"{len(originals)} images", fitted(originals))[0]
            yield compared("each of them twice", fitted(_copied(2 * originals, scratch, generator)))[0]
            yield compared(f"{VARIANTS} variants of each", fitted(_variants(originals, scratch, generator)))[0]
        if "budget" in config.claims:
            budget = config.max_macs or BUDGET
            ratio, macs = compared("with a budget", fitted(pairs, budget))
            yield ratio
            yield Ratio("MACs on the test split over --max-macs", "million", [macs / 1e6], [budget / 1e6])
    if "random" in config.claims:
        results = [fitted(_randomly_labelled(pairs, size, generator)) for size in RANDOM_SIZES]
        claimed = mean(result.metrics["cross_validation"]["balanced_accuracy"] for result in results)
        yield Ratio("accuracy on random labels, claimed over chance", "%", [100 * claimed], [100 / RANDOM_CLASSES])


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


def _randomly_labelled(pairs: Sequence[tuple[Path, str]], per_class: int, generator: random.Random) -> Pairs:
    drawn = generator.sample(pairs, min(len(pairs), RANDOM_CLASSES * per_class))
    return [(path, f"class {place % RANDOM_CLASSES}") for place, (path, _) in enumerate(drawn)]
