"""The paper's ablations: searched against random wiring (Table 6, Figure 2), and a search without a router (Table 7).

    python recipes/ablations.py --data cifar10
    python recipes/ablations.py --data cifar100 --recipe paper --width 144 --table 6

As in the paper, every tree trains from scratch on the mixture loss. Without `--recipe paper`, the optimiser and the
schedule are `fast`'s, for three epochs. Repeat the command to resume.
"""

import logging
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import timm
import torch
import tyro
from accelerate import Accelerator
from matplotlib.figure import Figure
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from timm_sebow import Topology
from timm_sebow.config.shared import MachineConfig
from timm_sebow.core.costs import count_params
from timm_sebow.data.batches import open_sets
from timm_sebow.data.sources import load_data
from timm_sebow.files import read_json, write_json
from timm_sebow.sebow import defaults, recipes
from timm_sebow.sebow.network import node_key
from timm_sebow.sebow.random_wiring import random_counts, random_tree
from timm_sebow.sebow.selection import select_by_reach
from timm_sebow.sebow.supernet import Supernet
from timm_sebow.sebow.tree import Tree
from timm_sebow.training.loop import Trainer, derive_seed
from timm_sebow.training.runtime import runtime

TABLES = {
    6: ("searched", "random, same counts", "random counts", "chain"),
    7: ("searched", "no receivers", "no senders"),
}
VARIANTS = tuple(dict.fromkeys(TABLES[6] + TABLES[7]))
FAST_EPOCHS = 3
FAST_BATCH_SIZE = 256


@dataclass(frozen=True)
class Settings:
    """Compare searched trees with random ones, and with searches that lack senders or receivers."""

    data: str = "cifar10"
    output: Path = Path("runs/ablations")
    width: int = 16
    img_size: int = 32
    search_epochs: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seeds: tuple[int, ...] = (0, 1, 2)
    recipe: Literal["fast", "paper"] = "fast"
    table: Literal[6, 7] | None = None
    """Default: the rows of both."""
    only: tuple[str, ...] = ()
    """Just these rows, such as chain, so that several processes can share the work."""

    @property
    def variants(self) -> tuple[str, ...]:
        return self.only or (TABLES[self.table] if self.table else VARIANTS)


class EvenSender(nn.Module):
    """In place of a sender: every choice is as likely as the others, for every image."""

    def __init__(self, choices: int) -> None:
        super().__init__()
        self.choices = choices

    def forward(self, x: Tensor) -> Tensor:
        return torch.zeros(len(x), self.choices, device=x.device).log_softmax(1)


class FlowSupernet(Supernet):
    """With no receivers: a learner mixes its inputs by the probability with which each sends it the image."""

    def train(self, mode: bool = True) -> "FlowSupernet":
        self.flows: dict[int, Any] = dict.fromkeys(range(len(self.counts) - 1), 0)
        return super().train(mode)

    def _maps(self, x: Tensor) -> list[Tensor]:
        sources = [self.learners[0][0](x)]
        maps = sources
        reach = torch.zeros(len(x), 1, device=x.device)
        self.sent: list[Tensor] = []
        for section, learners in enumerate(self.learners[1:]):
            sent = [self.senders[node_key((section, index))](source) for index, source in enumerate(sources)]
            flow = reach.unsqueeze(2) + torch.stack(sent, 1)  # [B, sources, learners]
            reach = flow.logsumexp(1)
            stacked = torch.stack([source.permute(0, 2, 3, 1) for source in sources], 1)
            inputs = torch.einsum("bsl,bshwc->lbhwc", flow.softmax(1).to(stacked.dtype), stacked)
            sources = [learner(own.permute(0, 3, 1, 2)) for learner, own in zip(learners, inputs, strict=True)]
            maps = maps + sources
            self.sent += sent
            self.flows[section] += flow.detach().exp().sum(0)
        return maps

    def _choices(self, maps: list[Tensor]) -> list[Tensor]:
        return self.sent

    def wiring(self) -> list[list[list[float]]]:
        """Each learner's share of its traffic from each source, over the last evaluation."""
        return [(flow / flow.sum(0).clamp(min=1e-30)).T.tolist() for flow in self.flows.values()]


def remove_senders(model: Any) -> None:
    for key, sender in model.senders.items():
        model.senders[key] = EvenSender(sender.fc.out_features)


def phase_recipes(settings: Settings, images: int) -> tuple[recipes.Recipe, recipes.Recipe]:
    """For the search, and for the trees."""
    choose = partial(recipes.choose, settings.recipe, images, settings.img_size)
    if settings.recipe == "paper":
        search = choose(True, settings.search_epochs, settings.batch_size)
        return search, choose(False, settings.epochs, settings.batch_size)
    # The search's recipe has the mixture loss and no chain phase, so the trees take it too.
    batch_size = settings.batch_size or FAST_BATCH_SIZE
    search = choose(True, settings.search_epochs or FAST_EPOCHS, batch_size)
    return search, choose(True, settings.epochs or FAST_EPOCHS, batch_size)


def run_seed(settings: Settings, seed: int, accelerator: Accelerator) -> Iterator[dict[str, Any]]:
    data = load_data(settings.data).for_training(seed)
    classes = len(data.class_names)
    images = len(data.splits["train"])
    meta_model = timm.create_model(
        "sebow_supernet", width=settings.width, img_size=settings.img_size, num_classes=classes
    )
    config = resolve_model_data_config(meta_model) | {"crop_pct": 1.0}
    sets = open_sets(data, config, None, progress=False)
    trainer = Trainer(accelerator, sets, config, data.flip, seed, settings.output / f"seed{seed}", 60)
    search, retrain = phase_recipes(settings, images)

    def searched(variant: str) -> Topology:
        torch.manual_seed(derive_seed(seed, "supernet weights"))
        kind = FlowSupernet if variant == "no receivers" else Supernet
        supernet = kind(meta_model.blueprint, receiver=defaults.RECEIVER[settings.recipe], num_classes=classes)
        if variant == "no senders":
            remove_senders(supernet)
        last = trainer.fit(f"{variant} search", supernet, search)[-1]
        return select_by_reach(
            [last["node_reach"][a:b] for a, b in pairwise(supernet.starts[1:])], last["wiring"]
        ).topology

    def topology_of(variant: str) -> Topology:
        generator = random.Random(derive_seed(seed, variant))
        if variant == "chain":
            return Topology.chain(len(meta_model.counts))
        if variant == "random counts":
            return random_tree(random_counts(meta_model.counts, generator), generator)
        if variant == "random, same counts":
            return random_tree(searched("searched").counts, generator)
        return searched(variant)

    for variant in settings.variants:
        topology = topology_of(variant)
        torch.manual_seed(derive_seed(seed, "weights"))
        tree = Tree(meta_model.blueprint, topology, num_classes=classes)
        if variant == "no senders":
            remove_senders(tree)
        curve = trainer.fit(variant, tree, retrain)
        result = trainer.evaluate(tree, "test" if "test" in sets else "validation", retrain)
        yield {
            "variant": variant,
            "seed": seed,
            "topology": tree.topology.parents,
            "counts": tree.topology.counts,
            "params": count_params(tree),
            "multi_path": result["accuracy_multi_path"],
            "single_path": None if variant == "no senders" else result["accuracy_single_path"],
            "curve": [record["accuracy_multi_path"] for record in curve],
        }


def by_variant(results: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in results:
        rows[row["variant"]].append(row)
    return rows


def table(results: list[dict[str, Any]]) -> str:
    def spread(values: list[Any]) -> str:
        if None in values:
            return "–"
        return f"{100 * statistics.mean(values):.2f} ({100 * min(values):.2f} to {100 * max(values):.2f})"

    lines = ["| wiring | nodes per section, by seed | parameters | multi-path | single-path |", "|---" * 5 + "|"]
    for variant, rows in by_variant(results).items():
        counts = " ".join("{" + ",".join(map(str, row["counts"])) + "}" for row in rows)
        accuracies = " | ".join(spread([row[path] for row in rows]) for path in ("multi_path", "single_path"))
        lines.append(f"| {variant} | {counts} | {statistics.mean(row['params'] for row in rows):,.0f} | {accuracies} |")
    return "\n".join(lines)


def plot(results: list[dict[str, Any]], path: Path) -> None:
    """The paper's Figure 2, as means over the seeds."""
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "validation accuracy, multi-path (%)"})
    for variant, rows in by_variant(results).items():
        mean = 100 * torch.tensor([row["curve"] for row in rows]).mean(0)
        axes.plot(range(1, len(mean) + 1), mean, ".-", label=variant)
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main(settings: Settings) -> None:
    if not set(settings.only) <= set(VARIANTS):
        raise SystemExit(f"The rows are {VARIANTS}.")
    record = settings.output / "settings.json"
    stated = {name: value for name, value in vars(settings).items() if name not in ("output", "seeds", "table", "only")}
    if record.exists() and read_json(record) != stated:
        raise SystemExit(f"{settings.output} holds ablations with other settings: choose another --output.")
    write_json(record, stated)
    with runtime(MachineConfig()) as accelerator:
        results = [row for seed in settings.seeds for row in run_seed(settings, seed, accelerator)]
    write_json(settings.output / "results.json", results)
    plot(results, settings.output / "curves.png")
    print(table(results))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main(tyro.cli(Settings))
