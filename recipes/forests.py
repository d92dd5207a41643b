"""The back-propagation forest's defaults beside scikit-learn's ensembles: `python recipes/forests.py FOLDER`."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier

from timm_sebow import BackpropForestClassifier

IMAGE_SHAPES = {"usps": (16, 16)}


def models(name: str, seed: int) -> dict[str, Any]:
    """The baselines are larger than by default. They know nothing of images, so the forest is also fitted without."""
    ours = {"back-propagation forest": BackpropForestClassifier(random_state=seed)}
    if name in IMAGE_SHAPES:
        ours["the same with image_shape"] = BackpropForestClassifier(image_shape=IMAGE_SHAPES[name], random_state=seed)
    return ours | {
        "random forest": RandomForestClassifier(300, random_state=seed),
        "extra trees": ExtraTreesClassifier(300, random_state=seed),
        "gradient boosting": HistGradientBoostingClassifier(
            max_iter=200, max_features=0.25, early_stopping=False, random_state=seed
        ),
    }


def read(folder: Path, split: str) -> tuple[pd.DataFrame, pd.Series]:
    paths = sorted(folder.glob(f"{split}.csv*"))
    if not paths:
        raise SystemExit(f"error: {folder} has no {split}.csv.")
    table = pd.read_csv(paths[0])
    return table.drop(columns="label"), table["label"]


def gaussians(seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """50 rows to fit and 5,000 to test, of two Gaussians in 50 dimensions. The best possible error is 5%."""
    labels = np.arange(5050) % 2
    rows = np.random.default_rng([seed, 50]).normal(size=(5050, 50)) + (2 * labels[:, None] - 1) * 1.645 / 50**0.5
    return [(rows[:50], labels[:50]), (rows[50:], labels[50:])]


def main(folder: Path, /, names: tuple[str, ...] = ("letter", "usps"), seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Print each model's test error, as the mean and the standard deviation over the seeds, and its CPU time to fit.

    Args:
        folder: Holds a folder for each data set, with train.csv and test.csv, gzipped or not, and a column `label`.
        names: The data sets. `gaussians` needs no files: it is drawn anew for each seed.
        seeds: One fit of each model for each.
    """
    splits: dict[str, Any] = {
        name: (read(folder / name, "train"), read(folder / name, "test")) for name in set(names) - {"gaussians"}
    }
    print("| data | model | error, % | each seed | CPU seconds |\n|---|---|---|---|---|")
    for name in names:
        for title in models(name, 0):
            errors, seconds = [], []
            for seed in seeds:
                train, test = splits.get(name) or gaussians(seed)
                start = time.process_time()
                model = models(name, seed)[title].fit(*train)
                seconds.append(time.process_time() - start)
                errors.append(100 * (1 - model.score(*test)))
            spread = f" ± {statistics.stdev(errors):.2f}" if len(seeds) > 1 else ""
            each = ", ".join(f"{error:.2f}" for error in errors)
            mean = f"{statistics.mean(errors):.2f}{spread}"
            print(f"| {name} | {title} | {mean} | {each} | {statistics.mean(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
