"""Inherited trees beside their mothers: as linear probes, fine-tuned, and in onnxruntime.

    python recipes/inheritance.py --data FLOWERS --fine-tune resnet18.a1_in1k

Finished runs are kept, so the script can be stopped and resumed. The times want a quiet machine.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tyro

import timm_sebow
from timm_sebow.benchmark.exports import answers
from timm_sebow.benchmark.fitting import sample
from timm_sebow.benchmark.timing import Ratio, milliseconds, take_turns
from timm_sebow.data.sources import load_data
from timm_sebow.deployment.graphs import session
from timm_sebow.machine import keep_freed_memory
from timm_sebow.models.costs import count_params
from timm_sebow.mothers import pretrained_mother

MOTHERS = ("resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k", "vit_small_patch14_dinov2.lvd142m")
TIMED, ROUNDS = 96, 5


@dataclass(frozen=True)
class Settings:
    """Search with --inherit and its defaults, for each mother."""

    data: str
    mothers: tuple[str, ...] = MOTHERS
    img_size: int = 112
    output: Path = Path("runs/inheritance")
    epochs: int | None = None
    fine_tune: tuple[str, ...] = ()
    """The mothers to fine-tune whole as well."""


def time_share(tree: Any, mother: Any, data: str) -> float:
    """Of the mother's, for one test image at a time."""
    mother.pretrained_cfg = mother.pretrained_cfg | {"input_size": tree.pretrained_cfg["input_size"]}
    images, sides = sample(tree, load_data(data).splits["test"], TIMED).contiguous(), []
    with TemporaryDirectory() as scratch:
        for model, path in zip((tree, mother), (Path(scratch, f"{name}.onnx") for name in "ab"), strict=True):
            timm_sebow.export(model, path)
            sides.append(partial(milliseconds, partial(answers, session(path.read_bytes())), images, 1))
    ours, theirs = take_turns(sides, ROUNDS)
    return Ratio("", "ms", ours, theirs).to_json()["ratio"]


def main(settings: Settings) -> None:
    print("| mother | its probe | fine-tuned | the tree | MACs | time | parameters |\n" + "|---" * 7 + "|")
    for name in settings.mothers:
        shared: dict[str, Any] = {"data": settings.data, "img_size": settings.img_size, "epochs": settings.epochs}
        result = timm_sebow.search(**shared, mother=name, inherit=True, output=settings.output / name)
        final, probe, tuned = result.metrics["final"], result.metrics["probe"], "–"
        if name in settings.fine_tune:
            output = settings.output / f"{name}-whole"
            whole = timm_sebow.train(**shared, model=name, model_kwargs={"pretrained": True}, output=output)
            tuned = f"{whole.metrics['final']['accuracy_single_path']:.1%}"
        mother = pretrained_mother(name, settings.img_size, num_classes=len(result.metrics["class_names"]))
        time = time_share(result.model, mother, settings.data)
        print(
            f"| {name} | {probe['accuracy'][final['split']]:.1%} | {tuned} | {final['accuracy_single_path']:.1%} "
            f"| {final['macs_single_path'] / probe['macs']:.0%} | {time:.0%} "
            f"| {final['params'] / count_params(mother):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    keep_freed_memory()
    main(tyro.cli(Settings))
