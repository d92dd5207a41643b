"""The back-propagation forest beside scikit-learn's ensembles: `python recipes/forests.py FOLDER`."""

import statistics
import time
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
import tyro
from PIL import Image
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier

from timm_sebow import BackpropForestClassifier

IMAGE_SHAPES = {"usps": (16, 16), "mnist": (28, 28)}
Baseline = Literal["random forest", "extra trees", "gradient boosting"]


class Rows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray


def our_forests(name: str, seed: int, trees: int, leaves: int | None) -> dict[str, BaseEstimator]:
    """The baselines know nothing of images, so on images the forest is also fitted as on any other table."""
    shapes: dict[str, tuple[int, int] | None] = {"back-propagation forest": None}
    if name in IMAGE_SHAPES:
        shapes["the same with image_shape"] = IMAGE_SHAPES[name]
    return {
        title: BackpropForestClassifier(trees, max_leaf_nodes=leaves, image_shape=shape, random_state=seed)
        for title, shape in shapes.items()
    }


def baseline(title: Baseline, seed: int) -> BaseEstimator:
    """Each is larger than by default."""
    if title == "random forest":
        return RandomForestClassifier(300, random_state=seed)
    if title == "extra trees":
        return ExtraTreesClassifier(300, random_state=seed)
    return HistGradientBoostingClassifier(max_iter=200, max_features=0.25, early_stopping=False, random_state=seed)


def read(folder: Path, split: str) -> Rows:
    """From a table, or from a folder of PNG files for each class, whose pixels become the features."""
    tables = sorted(folder.glob(f"{split}.csv*"))
    if tables:
        table = pd.read_csv(tables[0])
        return Rows(table.drop(columns="label").to_numpy(), table["label"].to_numpy())
    images = sorted(folder.glob(f"{split}/*/*.png"))
    if not images:
        raise SystemExit(f"error: {folder} has no {split}.csv, and no class folders in {split}/.")
    pixels = [np.asarray(Image.open(path).convert("L")).ravel() for path in images]
    return Rows(np.stack(pixels), np.array([path.parent.name for path in images]))


def gaussians(seed: int) -> tuple[Rows, Rows]:
    """50 rows to fit and 5,000 to test, of two Gaussians in 50 dimensions. The best possible error is 5%."""
    labels = np.arange(5050) % 2
    rows = np.random.default_rng([seed, 50]).normal(size=(5050, 50)) + (2 * labels[:, None] - 1) * 1.645 / 50**0.5
    return Rows(rows[:50], labels[:50]), Rows(rows[50:], labels[50:])


def measure(model: BaseEstimator, train: Rows, test: Rows) -> tuple[float, float]:
    """The test error in per cent, and the CPU seconds of the fit."""
    start = time.process_time()
    model.fit(*train)
    seconds = time.process_time() - start
    return 100 * (1 - model.score(*test)), seconds


def main(
    folder: Path,
    /,
    names: tuple[str, ...] = ("letter", "usps"),
    seeds: tuple[int, ...] = (0, 1, 2),
    trees: int = 50,
    leaves: int | None = None,
    baselines: tuple[Baseline, ...] = get_args(Baseline),
) -> None:
    """Print each model's test error, as the mean and the standard deviation over the seeds, and its CPU time to fit.

    Args:
        folder: Holds a folder for each data set. That has train.csv and test.csv, gzipped or not, with a column
            `label`, or else train/ and test/ with a folder of PNG files for each class.
        names: The data sets. `gaussians` needs no files: it is drawn anew for each seed.
        seeds: One fit of each model for each.
        trees: Of the back-propagation forest.
        leaves: Of each of those trees. Default: as suits the table.
        baselines: The ensembles to compare it with.
    """
    stored = {name: (read(folder / name, "train"), read(folder / name, "test")) for name in set(names) - {"gaussians"}}
    print("| data | model | error, % | each seed | CPU seconds |\n|---|---|---|---|---|")
    for name in names:
        models = {
            seed: our_forests(name, seed, trees, leaves) | {title: baseline(title, seed) for title in baselines}
            for seed in seeds
        }
        for title in list(models[seeds[0]]):
            results = [measure(models[seed].pop(title), *(stored.get(name) or gaussians(seed))) for seed in seeds]
            errors, seconds = zip(*results, strict=True)
            spread = f" ± {statistics.stdev(errors):.2f}" if len(seeds) > 1 else ""
            by_seed = ", ".join(f"{error:.2f}" for error in errors)
            mean = f"{statistics.mean(errors):.2f}{spread}"
            print(f"| {name} | {title} | {mean} | {by_seed} | {statistics.mean(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
