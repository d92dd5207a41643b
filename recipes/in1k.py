"""Wire `sebow_look_tree.in1k`, and write its config, card, picture and record.

    python recipes/in1k.py acuity-dataset/ILSVRC2012_VAL_SET --cache runs/in1k-logits.safetensors

The folder is that of https://github.com/VeriSilicon/acuity-dataset: 1,300 of ImageNet's validation images. A random
half sets the temperatures and the threshold, and the other half measures the result. With no folder, it only writes
the card and the picture again, from the record.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import timm
import torch
import tyro
from safetensors.torch import load_file, save_file
from torch import Tensor

from timm_sebow import draw
from timm_sebow.core.calibration import best_inverse_temperature
from timm_sebow.core.costs import measure
from timm_sebow.core.imagenet import CLASSES, imagenet_names
from timm_sebow.core.shipped import CARDS
from timm_sebow.data.pictures import Preprocessing, data_config
from timm_sebow.data.sources import CREDITS
from timm_sebow.files import read_json, write_json
from timm_sebow.looks.backbones import Look
from timm_sebow.looks.cascade import route
from timm_sebow.looks.distillation import head_hierarchy
from timm_sebow.looks.in1k import CONFIG, NAME
from timm_sebow.looks.model import LookTree
from timm_sebow.runs.reports.results import final_figures
from timm_sebow.runs.saved.card import PICTURE, write_card
from timm_sebow.training.evaluation import Predictions, outcome_columns
from timm_sebow.training.tasks import Outcome

MOTHERS = ("mobilenetv3_large_100.ra_in1k", "resnet50.a1_in1k")
FEWER_MACS = 3
MADE = """\
**This is a look tree, and not the ImageNet tree of the SeBoW paper.** Nothing was trained. It joins timm's `{cheap}`
and `{costly}`, each with its own classifier, and they download as timm's models always do. The package holds only the
threshold, a temperature that calibrates each model, and groups of classes that were found from the models' weights.

The figures rest on few images: {images:,} of ImageNet's 50,000 validation images, which were scaled to 227 pixels
beforehand and are easier than the whole set. Half of them set the temperatures and the threshold of {threshold:g}.
That is the highest threshold at which the tree needs less than a third of the MACs of `{costly}`, with two standard
errors to spare. The other half gave the results above. On that half, `{costly}` alone gets {accuracy:.2%} at {macs:,}
MACs, and the difference between the two has a standard error of {error:.1f} points. Harder images go on to the second
look more often, and so cost more.

```
python recipes/in1k.py acuity-dataset/ILSVRC2012_VAL_SET
```"""


def listed(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "dataset.txt", names=["file", "label"])


@torch.no_grad()
def cached_logits(folder: Path, cache: Path) -> dict[str, Tensor]:
    """Under each mother's name, its logits [n, 1000], on images that are prepared as for the last."""
    if cache.exists():
        return load_file(cache)
    models = [timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last) for name in MOTHERS]
    prepare = Preprocessing(data_config(models[-1]))
    files = listed(folder)["file"]
    batches = []
    for start in range(0, len(files), 8):
        images = torch.stack([prepare(folder / file) for file in files[start : start + 8]])
        batches.append([model(images.contiguous(memory_format=torch.channels_last)) for model in models])
    columns = dict(zip(MOTHERS, map(torch.cat, zip(*batches, strict=True)), strict=True))
    cache.parent.mkdir(parents=True, exist_ok=True)
    save_file(columns, cache)
    return columns


def highest_threshold(cheap: Tensor, path_macs: Tensor, budget: float) -> float:
    """From the first look's logits [n, K], and the cost of an image that each look answers."""
    sureness = cheap.softmax(1).amax(1)

    def keeps_budget(threshold: float) -> bool:
        macs = path_macs[(sureness <= threshold).long()]
        return bool(macs.mean() + 2 * macs.std() / math.sqrt(len(macs)) <= budget)

    return max(filter(keeps_budget, (step / 100 for step in range(100))))


def wire(folder: Path, cache: Path) -> None:
    """Write the config and the record."""
    table = listed(folder)
    labels = torch.tensor(table["label"])
    columns = cached_logits(folder, cache)
    choosing, measuring = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).chunk(2)
    models = [timm.create_model(name, pretrained=True).eval() for name in MOTHERS]
    inputs = timm.data.resolve_model_data_config(models[-1])
    resnet_macs = measure(models[-1], inputs["input_size"])[0].macs

    looks = [replace(Look.resolve(name), classes=CLASSES).to_json() for name in MOTHERS]
    tree = LookTree(looks, head_hierarchy(models, CLASSES).to_json(), hold=1.0, inference="single_path")
    factors = [round(best_inverse_temperature(columns[name][choosing], labels[choosing]), 3) for name in MOTHERS]
    logits = [factor * columns[name] for factor, name in zip(factors, MOTHERS, strict=True)]
    path_macs = torch.tensor([path.macs for path in measure(tree, inputs["input_size"])[1]]).double()
    tree.set_threshold(highest_threshold(logits[0][choosing], path_macs, resnet_macs / FEWER_MACS))

    output, taken = route([own[measuring] for own in logits], tree.layout, tree.threshold, tree.hold)
    predictions = Predictions(
        outcome_columns(Outcome(output, output, taken), labels[measuring], tree.hierarchy), CLASSES, 2
    )
    final = final_figures(tree, inputs["input_size"], "validation", predictions.figures())
    final = {key: value for key, value in final.items() if key not in ("confusions", "balanced_accuracy")}
    answers = logits[-1][measuring].argmax(1)
    right = (answers == labels[measuring]).double()
    gains = (predictions["predicted"] == labels[measuring]).double() - right
    resnet = {
        "accuracy": float(right.mean()),
        "macs": resnet_macs,
        "agreement": float((predictions["predicted"] == answers).double().mean()),
        "error": 100 * float(gains.std()) / math.sqrt(len(gains)),
    }

    tree.shares = final["leaf_traffic"]
    config = {
        "pretrained_cfg": inputs | {"pool_size": (1, 1), "num_classes": CLASSES, "license": "apache-2.0"},
        "inverse_temperatures": factors,
        "model_args": tree.model_args() | {"inference": "single_path"},
    }
    write_json(CONFIG, config)
    kept = {key: value for key, value in final.items() if not key.startswith("per_class")}
    (CARDS / NAME).mkdir(exist_ok=True)
    write_json(CARDS / NAME / "record.json", {"final": kept, "resnet": resnet})


def write_shipped_card() -> None:
    """From the config and the record alone."""
    tree: Any = timm.create_model(NAME)
    record = read_json(CARDS / NAME / "record.json")
    # The record leaves out each class's accuracy, as most have one image or none.
    final = record["final"] | {"per_class_accuracy": [None] * CLASSES}
    images = 2 * final["images"]
    made = MADE.format(cheap=MOTHERS[0], costly=MOTHERS[1], images=images, threshold=tree.threshold, **record["resnet"])
    data = {"name": "ILSVRC/imagenet-1k", "credit": CREDITS["ILSVRC/imagenet-1k"]}
    card = write_card(tree, imagenet_names(), {"final": final, "data": data}, NAME, f"`{NAME}`", made)
    (CARDS / NAME / "README.md").write_text(card, encoding="utf-8")
    (CARDS / NAME / PICTURE).write_text(draw(tree), encoding="utf-8")


def main(folder: Path | None = None, /, cache: Path = Path("runs/in1k-logits.safetensors")) -> None:
    if folder:
        wire(folder, cache)
    write_shipped_card()


if __name__ == "__main__":
    tyro.cli(main)
