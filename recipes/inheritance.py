"""Inherited trees beside their mothers' linear probes.

    python recipes/inheritance.py --data FLOWERS

Finished runs are kept, so the script can be stopped and resumed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

import timm_sebow
from timm_sebow.machine import keep_freed_memory

MOTHERS = ("resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k", "vit_small_patch14_dinov2.lvd142m")


@dataclass(frozen=True)
class Settings:
    """Search with --inherit and its defaults, for each mother."""

    data: str
    mothers: tuple[str, ...] = MOTHERS
    img_size: int = 112
    output: Path = Path("runs/inheritance")
    epochs: int | None = None
    fine_tune: bool = False
    """Also fine-tune each mother whole."""


def main(settings: Settings) -> None:
    print("| mother | its probe | fine-tuned | the tree | share of the MACs | training time |\n" + "|---" * 6 + "|")
    for mother in settings.mothers:
        shared: dict[str, Any] = {"data": settings.data, "img_size": settings.img_size, "epochs": settings.epochs}
        metrics = timm_sebow.search(**shared, mother=mother, inherit=True, output=settings.output / mother).metrics
        final, probe, tuned = metrics["final"], metrics["probe"], "–"
        if settings.fine_tune:
            output = settings.output / f"{mother}-whole"
            whole = timm_sebow.train(**shared, model=mother, model_kwargs={"pretrained": True}, output=output)
            tuned = f"{whole.metrics['final']['accuracy_single_path']:.1%}"
        print(
            f"| {mother} | {probe['accuracy'][final['split']]:.1%} | {tuned} | {final['accuracy_single_path']:.1%} "
            f"| {final['macs_single_path'] / probe['macs']:.0%} "
            f"| {sum(record['seconds'] for record in metrics['curves']):.0f} s |",
            flush=True,
        )


if __name__ == "__main__":
    keep_freed_memory()
    main(tyro.cli(Settings))
