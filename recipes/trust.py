"""How well trees know strangers and wrong labels, on Caltech-101 and flower photos.

    python recipes/trust.py CALTECH FLOWERS runs/caltech101 runs/flowers

The data are folders with `train/` and `test/`, and the runs are fits on them, whose features are used again.
"""

import csv
import random
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import tyro
from torch import nn

import timm_sebow

FLOWER_CLASSES = ("lotus", "sunflower", "water_lilly")
SWAPPED = 0.05


def photos(folder: Path) -> list[tuple[Path, str]]:
    return [(path, path.parent.name) for path in sorted(folder.glob("*/*"))]


def flagged(model: nn.Module | Path | str, pairs: list[tuple[Path, str]]) -> float:
    return mean(bool(answer.unknown) for answer in timm_sebow.predict(model, [path for path, _ in pairs]))


def main(
    caltech: Path, flowers: Path, caltech_run: Path, flowers_run: Path, /, looks: tuple[str, ...] | None = None
) -> None:
    """Print the share of strangers that are called unknown, and of swapped labels that are among the suspects."""
    generator = random.Random(0)
    tested = photos(caltech / "test")
    strangers = [pair for pair in tested if pair[1] not in FLOWER_CLASSES]
    print(
        f"The flowers tree calls {flagged(flowers_run, strangers):.1%} of Caltech's other photos unknown.", flush=True
    )

    classes = sorted({label for _, label in tested})
    left_out = set(generator.sample(classes, len(classes) // 5))
    rest = [pair for pair in photos(caltech / "train") if pair[1] not in left_out]
    tree = timm_sebow.fit(rest, looks=looks, reuse=caltech_run).model
    new = flagged(tree, [pair for pair in tested if pair[1] in left_out])
    known = flagged(tree, [pair for pair in tested if pair[1] not in left_out])
    print(
        f"Without a fifth of Caltech's classes, a tree calls {new:.1%} of those unknown, and {known:.1%} of the rest."
    )

    train = dict(photos(flowers / "train"))
    swapped = generator.sample(list(train), round(SWAPPED * len(train)))
    names = sorted(set(train.values()))
    train |= {path: generator.choice([name for name in names if name != train[path]]) for path in swapped}
    with TemporaryDirectory() as scratch:
        timm_sebow.fit(list(train.items()), looks=looks, reuse=flowers_run, output=scratch)
        with Path(scratch, "suspects.csv").open(encoding="utf-8-sig", newline="") as file:
            suspects = [row["file"] for row in csv.DictReader(file)][: len(train) // 10]
    found = mean(str(path.absolute()) in suspects for path in swapped)
    print(f"Of {len(swapped)} swapped labels, {found:.1%} are among the top tenth of suspects.")
    cifar = "sebow_a_vgg13"
    print(f"{cifar} calls {flagged(cifar, photos(flowers / 'test')):.1%} of the flower photos unknown.")


if __name__ == "__main__":
    tyro.cli(main)
