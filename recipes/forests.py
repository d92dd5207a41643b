"""The back-propagation forest's defaults beside scikit-learn's ensembles: `python recipes/forests.py FOLDER`."""

import statistics
import time
from pathlib import Path
from typing import Any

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


def main(folder: Path, /, names: tuple[str, ...] = ("letter", "usps"), seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Print each model's test error, as the mean and the standard deviation over the seeds, and its CPU time to fit.

    Args:
        folder: Holds a folder for each data set, with train.csv and test.csv, gzipped or not, and a column `label`.
        names: The data sets.
        seeds: One fit of each model for each.
    """
    splits = {name: (read(folder / name, "train"), read(folder / name, "test")) for name in names}
    print("| data | model | error, % | each seed | CPU seconds |\n|---|---|---|---|---|")
    for name, (train, test) in splits.items():
        for title in models(name, 0):
            errors, seconds = [], []
            for seed in seeds:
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
