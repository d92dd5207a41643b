"""Inherited trees beside their mothers, as linear probes and fine-tuned.

    python recipes/inheritance.py --data FLOWERS --fine-tune resnet18.a1_in1k

Finished runs are kept, so the script can be stopped and resumed.
"""

from dataclasses import dataclass
from pathlib import Path

import tyro

import timm_sebow
from timm_sebow.machine import keep_freed_memory

MOTHERS = ("resnet18.a1_in1k", "mobilenetv3_large_100.ra_in1k", "vit_small_patch14_dinov2.lvd142m")


@dataclass(frozen=True)
class Settings:
    """Search with --inherit, for each mother."""

    data: str
    mothers: tuple[str, ...] = MOTHERS
    img_size: int = 112
    output: Path = Path("runs/inheritance")
    epochs: int | None = None
    search_epochs: int | None = None
    fine_tune: tuple[str, ...] = ()
    """The mothers to fine-tune whole as well."""


def fine_tuned_accuracy(settings: Settings, mother: str) -> float:
    result = timm_sebow.train(
        settings.data,
        model=mother,
        model_kwargs={"pretrained": True},
        img_size=settings.img_size,
        epochs=settings.epochs,
        output=settings.output / f"{mother}-whole",
    )
    return result.metrics["final"]["accuracy_single_path"]


def main(settings: Settings) -> None:
    print("| mother | its probe | fine-tuned | the tree | leaves | MACs, of the mother's |\n" + "|---" * 6 + "|")
    for mother in settings.mothers:
        metrics = timm_sebow.search(
            settings.data,
            mother=mother,
            inherit=True,
            img_size=settings.img_size,
            epochs=settings.epochs,
            search_epochs=settings.search_epochs,
            output=settings.output / mother,
        ).metrics
        final = metrics["final"]
        probe = metrics["probe"]
        tuned = f"{fine_tuned_accuracy(settings, mother):.1%}" if mother in settings.fine_tune else "–"
        leaves = len(final["leaf_traffic"])
        print(
            f"| {mother} | {probe['accuracy'][final['split']]:.1%} | {tuned} | {final['accuracy_single_path']:.1%} "
            f"| {leaves} | {final['macs_single_path'] / probe['macs']:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    keep_freed_memory()
    main(tyro.cli(Settings))
