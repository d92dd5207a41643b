"""The models of the trade-off, each trained by `search` or `train` into a run folder of its own."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..api import start_run
from ..core.topology import Topology
from ..runs.folder import RunFolder
from ..runs.reports.results import Final
from ..sebow.budget import best_chain
from ..sebow.random_wiring import random_counts, random_tree
from ..sebow.settings import SearchConfig, TrainConfig
from ..sebow.spec import TreeSpec
from .settings import BenchmarkConfig

TREE = "searched tree"
CHAIN = "chain"
MOTHER = "VGG-13"
RANDOM = "randomly wired tree"
EXITS = "chain with exits"
VGG13 = (64, 128, 256, 512, 512)
# One more chain, this much dearer than the last budget, shows what a chain needs to match the last tree.
BEYOND = 1.5
BATCH_SIZE = 256


class Contestant(NamedTuple):
    kind: str
    budget: int | None
    folder: Path
    final: Final


def train_contestants(settings: BenchmarkConfig) -> Iterator[Contestant]:
    """Finished runs are only read. Trees and chains get every seed, as one seed can move a short run by a point."""
    budgets = sorted(set(settings.budgets))
    for budget in budgets:
        for seed in settings.seeds:
            tree, chain, plan = _search(settings, budget, seed)
            yield from (tree, chain)
            if budget == budgets[0]:
                yield from _controls(settings, budget, seed, plan)
    dearer = round(BEYOND * budgets[-1])
    width = best_chain(TreeSpec.from_json(plan["spec"]), dearer).width or ()
    for seed in settings.seeds:
        yield _train(settings, CHAIN, dearer, seed, Topology.chain(len(width)), width)
    if settings.train_mother:
        yield _train(settings, MOTHER, None, settings.seeds[0], Topology.chain(len(VGG13)), VGG13)


def _search(settings: BenchmarkConfig, budget: int, seed: int) -> tuple[Contestant, Contestant, dict[str, Any]]:
    folder = RunFolder(settings.tradeoff_folder / f"tree-{budget}-seed{seed}")
    shared = _shared(settings, folder, seed)
    search_epochs = max(1, settings.epochs // 3)
    metrics = start_run(SearchConfig(**shared, search_epochs=search_epochs, max_macs=budget, baseline=True)).metrics
    tree = Contestant(TREE, budget, folder.tree, metrics["final"])
    chain = tree._replace(kind=CHAIN)  # A tree that is a chain itself has no baseline.
    if "baseline" in metrics:
        chain = chain._replace(folder=folder.baseline, final=metrics["baseline"]["final"])
    record = folder.earlier_run()
    assert record
    return tree, chain, record.plan


def _controls(settings: BenchmarkConfig, budget: int, seed: int, plan: dict[str, Any]) -> Iterator[Contestant]:
    """The searched tree's width and budget, with a topology that no search chose."""
    counts = plan["settings"]["learners"]
    generator = random.Random(seed)
    drawn = random_tree(random_counts(counts, generator), generator)
    for kind, topology in ((RANDOM, drawn), (EXITS, Topology.chain(len(counts)))):
        yield _train(settings, kind, budget, seed, topology, plan["spec"]["width"], max_macs=budget)


def _train(
    settings: BenchmarkConfig,
    kind: str,
    budget: int | None,
    seed: int,
    topology: Topology,
    width: Sequence[int],
    max_macs: int | None = None,
) -> Contestant:
    folder = RunFolder(settings.tradeoff_folder / f"{kind.replace(' ', '-')}-{budget or 'whole'}-seed{seed}")
    shared = _shared(settings, folder, seed)
    metrics = start_run(TrainConfig(**shared, topology=topology.parents, width=tuple(width), max_macs=max_macs)).metrics
    return Contestant(kind, budget, folder.tree, metrics["final"])


def _shared(settings: BenchmarkConfig, folder: RunFolder, seed: int) -> dict[str, Any]:
    given = {name: getattr(settings, name) for name in ("data", "epochs", "precision", "threads")}
    return given | {"output": folder.path, "seed": seed, "batch_size": BATCH_SIZE}
