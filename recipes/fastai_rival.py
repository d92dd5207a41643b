"""fastai's `fine_tune` on MobileNetV3, as a third rival of `fit`: `python recipes/fastai_rival.py DATA`.

It needs `pip install fastai`. DATA is that of `photo_sets.py`, and the rival is told the same about each set.
"""

import time
from pathlib import Path

import tyro
from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, set_seed, vision_learner
from photo_sets import KNOWN, SETS

from timm_sebow.benchmark.fitting import rivals_on
from timm_sebow.benchmark.settings import BenchmarkConfig
from timm_sebow.data.sources import load_data
from timm_sebow.machine import keep_freed_memory

MODEL = "mobilenetv3_large_100.ra_in1k"
SIZE = 128
# After one epoch of the head alone, which makes ten, as the plain fine-tune has.
EPOCHS = 9


def main(data: Path, /, sets: tuple[str, ...] = SETS, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Print the test accuracy of each set and seed. All but the batch size and the epochs are fastai's defaults."""
    keep_freed_memory()
    for name in sets:
        photos = load_data(str(data / name))
        rivals = rivals_on(photos, BenchmarkConfig(**KNOWN.get(name, {})))
        train, test = ([Path(file["path"]) for file in split.images["image"]] for split in (rivals.train, rivals.test))
        for seed in seeds:
            set_seed(seed)
            start = time.perf_counter()
            loaders = ImageDataLoaders.from_lists(
                data / name,
                train,
                rivals.train.labels.tolist(),
                valid_pct=0,
                item_tfms=Resize(SIZE, "squish" if rivals.whole else "crop"),
                batch_tfms=aug_transforms(do_flip=rivals.flip),
                bs=32,
                num_workers=0,
            )
            learner = vision_learner(loaders, MODEL)
            with learner.no_bar(), learner.no_logging():
                learner.fine_tune(EPOCHS)
                seconds = time.perf_counter() - start
                probabilities, _ = learner.get_preds(dl=loaders.test_dl(test))
            accuracy = (probabilities.argmax(1).numpy() == rivals.test.labels).mean()
            print(f"{name}, seed {seed}: {accuracy:.1%} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
