"""Accuracy against MACs and against latency, for trees, chains and their mother."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import timm
import torch
from accelerate import Accelerator
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from ..core.costs import measure
from ..core.topology import Topology
from ..data.augmentation import Request
from ..data.batches import open_sets
from ..data.sources import load_data
from ..input_config import InputConfig
from ..progress import say
from ..runs.saved.loading import load_model
from ..serving.deploy import deploy
from ..training.runtime import Normalizer
from .contestants import MOTHER, VGG13, Contestant, train_contestants
from .settings import BenchmarkConfig
from .timing import seconds, take_turns
from .tradeoff_report import BATCH_SIZES, Row, chain_cost_ratio, plot, table


def measure_tradeoff(settings: BenchmarkConfig, accelerator: Accelerator) -> list[dict[str, Any]]:
    groups: dict[tuple[str, int | None], list[Contestant]] = defaultdict(list)
    for contestant in train_contestants(settings):
        groups[contestant.kind, contestant.budget].append(contestant)

    # Of each kind and budget, the first seed's model is timed.
    models = {key: load_model(str(group[0].folder)) for key, group in groups.items()}
    first = next(iter(models.values()))
    config = resolve_model_data_config(first)
    if not settings.train_mother:
        shape = {"topology": Topology.chain(len(VGG13)), "width": VGG13, "img_size": config["input_size"][-1]}
        models[MOTHER, None] = timm.create_model("sebow_tree", num_classes=first.num_classes, **shape)
    precision = "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
    deployed = [deploy(model.to(accelerator.device), precision=precision) for model in models.values()]
    images = _images(settings, config, accelerator.device)
    times = [
        take_turns([partial(_milliseconds, model, images.split(size)) for model in deployed], settings.rounds)
        for size in BATCH_SIZES
    ]
    rows = []
    for index, ((kind, budget), model) in enumerate(models.items()):
        finals = [contestant.final for contestant in groups[kind, budget]]
        macs = [final["macs_single_path"] for final in finals] or [measure(model, config["input_size"])[0].macs]
        accuracies = [final["accuracy_single_path"] for final in finals]
        milliseconds = [statistics.median(by_model[index]) for by_model in times]
        rows.append(Row(kind, budget, list(model.blueprint.width), statistics.mean(macs), accuracies, milliseconds))

    text = table(rows)
    (settings.tradeoff_folder / "tradeoff.md").write_text(text + "\n", encoding="utf-8")
    plot(rows, settings.tradeoff_folder / "tradeoff.png")
    say(f"\n{text}\n\nThis table and its plot are tradeoff.md and tradeoff.png in {settings.tradeoff_folder}.")
    return [row._asdict() | {"chain_cost_ratio": chain_cost_ratio(row, rows)} for row in rows]


def _images(settings: BenchmarkConfig, config: InputConfig, device: torch.device) -> Tensor:
    """Held-out ones, as an image's path, and so its time, depends on what it shows."""
    data = load_data(settings.data).for_training(settings.seeds[0])
    held_out = open_sets(data, config, 0, progress=False, checked=True)["validation"]
    order = torch.randperm(len(held_out), generator=torch.Generator().manual_seed(0))
    ((pixels, _),) = held_out.batches([Request(order[torch.arange(max(BATCH_SIZES)) % len(order)])])
    return Normalizer(config, device)(pixels)


@torch.no_grad()
def _milliseconds(model: nn.Module, batches: Sequence[Tensor]) -> float:
    return 1000 * seconds(lambda: [model(batch) for batch in batches], batches[0].device) / len(batches)
