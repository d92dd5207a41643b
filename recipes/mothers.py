"""Take the smallest model of every timm family through a supernet, a training step, selection, saving and loading.

    python recipes/mothers.py --output runs/mothers.json

Families that are in the output already are skipped, so the sweep can be stopped and resumed.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
import tyro
from torch.nn.modules.module import register_module_parameter_registration_hook

from timm_sebow.errors import InputError
from timm_sebow.files import read_json, write_json
from timm_sebow.runs.saved.loading import load_model
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.sebow.losses import routed_loss
from timm_sebow.sebow.recipes import choose
from timm_sebow.sebow.selection import select_by_reach
from timm_sebow.sebow.sizes import workable_size
from timm_sebow.sebow.transfer import in_supernet, transfer

CLASSES = ["a", "b", "c", "d"]


@dataclass(frozen=True)
class Settings:
    """Try a mother of each family."""

    output: Path = Path("runs/mothers.json")
    """The outcomes so far."""


def smallest(family: str) -> str | None:
    """By parameters. timm's toy models for tests do not count."""
    best = None
    fewest = math.inf
    count = 0

    def give_up_early(module: torch.nn.Module, name: str, parameter: torch.Tensor) -> None:
        nonlocal count
        count += parameter.numel()
        if count >= fewest:
            raise OverflowError

    with register_module_parameter_registration_hook(give_up_early):
        for name in timm.list_models(module=family, exclude_filters="test_*")[::-1]:
            count = 0
            with suppress(OverflowError):
                with torch.device("meta"):
                    timm.create_model(name, num_classes=0)
                best = name
                fewest = count
    return best


def round_trip(mother: str, img_size: int) -> Any:
    """Returns the loaded tree. Raises if anything on the way is not as it should be."""
    shared = {"mother": mother, "learner": "copied", "img_size": img_size, "num_classes": len(CLASSES)}
    images = torch.randn(2, 3, img_size, img_size)
    labels = torch.tensor([0, 1])
    supernet = timm.create_model("sebow_supernet", **shared)
    trace = supernet.trace(images)
    routed_loss(trace, labels, choose("paper", 2, img_size)).backward()
    for learners in supernet.learners:
        assert all(any(weight.grad is not None for weight in learner.parameters()) for learner in learners)
    torch.nn.utils.clip_grad_norm_(supernet.parameters(), 1.0, error_if_nonfinite=True)
    torch.optim.SGD(supernet.parameters(), lr=0.01).step()

    reach = trace.node_reach.exp().mean(0).tolist()
    selection = select_by_reach([reach[start:stop] for start, stop in pairwise(supernet.starts[1:])], supernet.wiring())
    tree = timm.create_model("sebow_tree", **shared, topology=selection.topology, inference="single_path").eval()
    transfer(supernet, tree, in_supernet(selection.decisions))
    with TemporaryDirectory() as folder, torch.no_grad():
        save_model(tree, Path(folder, "tree"), CLASSES, {}, "")
        loaded = load_model(folder, inference="single_path").eval()
        torch.testing.assert_close(loaded(images), tree(images))
    return loaded


def outcome(mother: str) -> dict[str, Any]:
    try:
        size = workable_size(mother, 64)
        copy = round_trip(mother, size).blueprint.copy
    except Exception as error:
        kind = "refused" if isinstance(error, InputError) else f"failed with {type(error).__name__}"
        return {"mother": mother, "error": f"{kind}: {error}"}
    return {"mother": mother, "img_size": size, "sections": len(copy.cuts), "work": round(copy.work(), 3)}


def main(settings: Settings) -> None:
    results = read_json(settings.output) if settings.output.exists() else {}
    for family in timm.list_modules():
        if family in results or family in ("sebow", "dndf", "look_entry"):
            continue
        mother = smallest(family)
        if mother:
            torch.manual_seed(0)
            start = time.perf_counter()
            results[family] = outcome(mother) | {"seconds": round(time.perf_counter() - start)}
            write_json(settings.output, results)
            print(family, results[family], flush=True)

    works = {row["mother"]: row["work"] for row in results.values() if "work" in row}
    print(
        f"\n{len(works)} of {len(results)} families work ({len(works) / len(results):.0%}). A path's share of its MACs:"
    )
    for title, low, high in (("half or less", 0, 0.5), ("more than half", 0.5, 0.999), ("all", 0.999, 1)):
        names = [name for name, work in works.items() if low < work <= high]
        print(f"- {title} ({len(names)}): {', '.join(names)}")
    for row in results.values():
        if "error" in row:
            print(f"- {row['mother']}, {row['error']}")


if __name__ == "__main__":
    main(tyro.cli(Settings))
