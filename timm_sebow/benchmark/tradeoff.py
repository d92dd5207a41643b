"""SeBoW's trees against chains and random trees of the same budgets: accuracy against MACs and against time."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from ..api import search, train
from ..core.topology import Topology
from ..data.splits import Data
from ..progress import say
from ..runs.folder import RunFolder
from ..runs.saved.loading import load_model
from ..sebow.random_wiring import random_counts, random_tree
from ..serving.deploy import deploy
from ..training.runtime import chosen_device
from .settings import BenchmarkConfig
from .timing import Ratio, images_to_time, inputs_for, milliseconds, take_turns

TREE = "searched tree"
CHAIN = "chain"
BATCH_SIZE = 256
# The columns of times, and the batch size of each.
TIMES = {"ms an image, alone": 1, f"ms an image, in a batch of {BATCH_SIZE}": BATCH_SIZE}
MACS = "million MACs"


class Run(NamedTuple):
    """One trained model. Its figures are those of single-path inference."""

    model: str
    budget: int
    folder: Path
    percent: float
    million_macs: float

    @classmethod
    def of(cls, model: str, budget: int, folder: Path, metrics: dict[str, Any]) -> "Run":
        final = metrics["final"]
        return cls(model, budget, folder, 100 * final["accuracy_single_path"], final["macs_single_path"] / 1e6)


def trees_against_chains(config: BenchmarkConfig, data: Data, scratch: Path) -> Iterator[Ratio]:
    """Every model gets every seed, as one seed can move a short run by a point. Finished runs are only read."""
    folder = config.folder or Path("runs/tradeoff")
    budgets = sorted(set(config.budgets))
    runs = [run for budget in budgets for seed in config.seeds for run in _train_models(config, folder, budget, seed)]
    groups = pd.DataFrame(runs).groupby(["model", "budget"], sort=False)
    table = groups["percent"].agg(accuracy="mean", lowest="min", highest="max")
    table[MACS] = groups["million_macs"].mean()

    device = chosen_device(config)
    models = [deploy(load_model(path).to(device), precision=config.precision) for path in groups["folder"].first()]
    images = inputs_for(models[0], images_to_time(data, BATCH_SIZE)).to(device)
    for column, size in TIMES.items():
        times = take_turns([partial(milliseconds, model, images, size) for model in models], config.rounds)
        table[column] = [median(rounds) for rounds in times]

    text = table.reset_index().to_markdown(index=False, floatfmt=".2f")
    (folder / "tradeoff.md").write_text(text + "\n", encoding="utf-8")
    _plot(table).savefig(folder / "tradeoff.png", dpi=100)
    say(f"\n{text}\n\nThis table and its plot are tradeoff.md and tradeoff.png in {folder}.")
    for budget in budgets:
        trees, chains = (groups.get_group((model, budget))["percent"].tolist() for model in (TREE, CHAIN))
        yield Ratio(f"accuracy at {budget:,} MACs, the searched tree over the chain", "%", trees, chains)


def _train_models(config: BenchmarkConfig, parent: Path, budget: int, seed: int) -> Iterator[Run]:
    """A searched tree and its chain. At the smallest budget, also two trees of its width that no search chose."""
    shared = {name: getattr(config, name) for name in ("data", "epochs", "precision", "threads", "device")}
    shared |= {"seed": seed, "batch_size": BATCH_SIZE, "max_macs": budget}
    folder = RunFolder(parent / f"tree-{budget}-seed{seed}")
    metrics = search(**shared, output=folder.path, search_epochs=max(1, config.epochs // 3), baseline=True).metrics
    yield Run.of(TREE, budget, folder.tree, metrics)
    if "baseline" in metrics:
        yield Run.of(CHAIN, budget, folder.baseline, metrics["baseline"])
    else:  # The tree is a chain itself.
        yield Run.of(CHAIN, budget, folder.tree, metrics)
    if budget > min(config.budgets):
        return

    record = folder.earlier_run()
    assert record
    counts = record.plan["settings"]["learners"]
    generator = random.Random(seed)
    topologies = {
        "randomly wired tree": random_tree(random_counts(counts, generator), generator),
        "chain with exits": Topology.chain(len(counts)),
    }
    for model, topology in topologies.items():
        output = parent / f"{model.replace(' ', '-')}-{budget}-seed{seed}"
        result = train(**shared, output=output, topology=topology.parents, width=record.plan["spec"]["width"])
        yield Run.of(model, budget, output, result.metrics)


def _plot(table: pd.DataFrame) -> Figure:
    """A panel for each kind of cost. The bars span the seeds."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    costs = [MACS, *TIMES]
    for cost, axes in zip(costs, figure.subplots(1, len(costs), sharey=True), strict=True):
        for model, rows in table.groupby("model", sort=False):
            spans = [(rows["accuracy"] - rows[end]).abs() for end in ("lowest", "highest")]
            axes.errorbar(rows[cost], rows["accuracy"], spans, fmt="o-", markersize=4, label=model)
        axes.set_xlabel(cost)
    figure.axes[0].set_ylabel("single-path accuracy (%)")
    figure.axes[0].legend(frameon=False, loc="lower right")
    return figure
