"""Does searched wiring beat random wiring and a chain, where there are many classes to specialise in?

    python recipes/wiring.py --data CALTECH

ResNet-18 up to its third stage is frozen, and its maps are cached. The two blocks after it are the sections to wire,
inherited at one width, so every path costs the same. Every variant trains for as many epochs in all. Repeat the command
to resume.
"""

import copy
import random
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
import torch.nn.functional as F
import tyro
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor, nn

from timm_sebow import Topology
from timm_sebow.config.shared import MachineConfig
from timm_sebow.data.augmentation import Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.pictures import data_config
from timm_sebow.data.sources import load_data
from timm_sebow.files import read_json, write_json
from timm_sebow.heads.probes import fit_probe
from timm_sebow.machine import keep_freed_memory
from timm_sebow.mothers import inherit, pretrained_mother
from timm_sebow.mothers.inheritance import _ranking
from timm_sebow.training import recipes
from timm_sebow.training.loop import Trainer
from timm_sebow.training.runtime import Normalizer, place, runtime
from timm_sebow.wiring.random_wiring import random_tree
from timm_sebow.wiring.selection import select
from timm_sebow.wiring.transfer import in_supernet, transfer

MOTHER, CUTS = "resnet18.a1_in1k", ["layer3.1", "layer4.0", "forward_features"]
LEARNERS = [1, 2, 4]
VARIANTS = ("chain", "random", "searched", "fast receivers", "no annealing", "class groups", "class groups, no search")
SAMPLE, VALIDATION_SHARE = 512, 0.1
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Settings:
    """Compare ways to wire the last two blocks of a ResNet-18."""

    data: str
    output: Path = Path("runs/wiring")
    img_size: int = 112
    width: int = 128
    search_epochs: int = 3
    epochs: int = 5
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    variants: tuple[str, ...] = VARIANTS
    threads: int | None = None


@dataclass
class CachedSet:
    """In place of images: the trunk's maps of them [views, n, C, H, W], as they are and mirrored.

    `features` are the whole mother's, so that its probe can teach the `last` batch without running it again.
    """

    maps: Tensor
    features: Tensor
    labels: Tensor
    last: Any = None

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, requests: Iterable[Request], device: Any = CPU) -> Iterator[tuple[Tensor, Tensor]]:
        for rows, augmentation, epoch, _ in requests:
            self.last = (rows + epoch) % 2 * bool(augmentation), rows
            yield self.maps[self.last], self.labels[rows]


def without_trunk(model: Any) -> Any:
    for name in ("conv1", "bn1", "act1", "maxpool", *(f"layer{s}.{b}" for s in (1, 2, 3) for b in (0, 1))):
        model.set_submodule(name, nn.Identity())
    return model


@torch.no_grad()
def cached(settings: Settings, mother: Any) -> dict[str, CachedSet]:
    path = settings.output / "maps.pt"
    if not path.exists():
        config = data_config(mother) | {"input_size": [3, settings.img_size, settings.img_size], "crop_pct": 0.875}
        normalize, saved = Normalizer(config, CPU), {}
        trunk = place(nn.Sequential(*list(mother.children())[:7]), CPU)
        for name, images in open_sets(load_data(settings.data), config, None, False).items():
            parts = [normalize(x) for x, _ in images.batches(map(Request, torch.arange(len(images)).split(32)))]
            flips = [(), (3,)] if name == "train" else [()]
            saved[name] = torch.stack([torch.cat([trunk(x.flip(f)) for x in parts]) for f in flips]), images.labels
        torch.save(saved, path)
    tail, sets = place(without_trunk(mother), CPU), {}
    for name, (maps, labels) in torch.load(path).items():
        features = [torch.cat([tail(x) for x in view.split(64)]) for view in maps]
        sets[name] = CachedSet(maps, torch.stack(features), labels)
    return sets


class Study:
    """One seed, which also draws the validation split."""

    def __init__(self, settings: Settings, seed: int, sets: dict[str, Any], mother: Any, accelerator: Any) -> None:
        self.settings, self.seed, self.mother = settings, seed, mother
        whole, self.classes = sets["train"], int(sets["train"].labels.max()) + 1
        order = torch.randperm(len(whole), generator=torch.Generator().manual_seed(seed))
        held, rest = order.tensor_split([round(VALIDATION_SHARE * len(order))])
        sets = sets | {
            n: CachedSet(whole.maps[:, r], whole.features[:, r], whole.labels[r])
            for n, r in (("train", rest), ("validation", held))
        }
        self.maps, self.labels = sets["train"].maps[0], sets["train"].labels
        config = {"input_size": list(self.maps.shape[1:]), "mean": [0.0], "std": [1 / 255]}
        self.trainer = Trainer(accelerator, sets, config, True, seed, settings.output / f"seed{seed}", 600)
        train = sets["train"]
        probe = fit_probe(train.features[0], self.labels, self.classes)
        self.trainer.teacher = lambda _: F.linear(train.features[train.last], *probe.linear())
        self.groups = torch.tensor(cut_tree(linkage(F.normalize(probe.sums), "ward"), LEARNERS[1:])).T

    def recipe(self, model: Any, epochs: int, search: bool = False) -> recipes.Recipe:
        recipe = recipes.choose("fast", len(self.maps), self.settings.img_size, search)
        recipe = recipes.for_pretrained(recipe, model.learners, len(self.maps), epochs, None)
        return replace(recipe, distill=recipes.DISTILL)

    def new(self, name: str, **shape: Any) -> Any:
        torch.manual_seed(self.seed)
        shape |= {"cuts": CUTS, "width": [self.maps.shape[1], *[self.settings.width] * 2], "num_classes": self.classes}
        model = timm.create_model(name, mother=MOTHER, learner="copied", img_size=self.settings.img_size, **shape)
        without_trunk(model.learners[0][0])
        return model

    @torch.no_grad()
    def inherited(self, name: str, **shape: Any) -> Any:
        model = self.new(name, **shape)
        inherit(model, self.mother, self.maps[:SAMPLE])
        return self.probed(model)

    @torch.no_grad()
    def probed(self, model: Any) -> Any:
        pooled = zip(*(place(model, CPU).eval().trace(x).pooled for x in self.maps.split(64)), strict=True)
        for solver, parts in zip(model.solvers.values(), pooled, strict=True):
            weights = fit_probe(torch.cat(parts), self.labels, self.classes).linear()
            solver.load_state_dict(dict(zip(("weight", "bias"), weights, strict=True)))
        return model

    @torch.no_grad()
    def grouped(self, model: Any, children: Any) -> Any:
        """Each learner is narrowed on the images of its own classes, and each sender starts as a probe for those."""
        of_image, chain = self.groups[:, self.labels], self.new("sebow_tree", topology=Topology.chain(len(CUTS)))
        first: dict[Any, Tensor] = {}

        def ranking(bundle: Any, *rest: Any) -> Tensor:
            """Receivers mix siblings' maps, so the channels between the sections are ranked once, on all classes."""
            order = _ranking(bundle, *rest)
            return first.setdefault(bundle, order) if bundle.is_output else order

        with patch("timm_sebow.mothers.inheritance._ranking", ranking):
            inherit(chain, self.mother, self.maps[:SAMPLE])
            for section, groups in enumerate(of_image, start=1):
                for group, learner in enumerate(model.learners[section]):
                    inherit(chain, self.mother, self.maps[groups == group][:SAMPLE])
                    learner.load_state_dict(chain.learners[section][0].state_dict())
        model.eval()
        for key, sender in model.senders.items():
            section, index = map(int, key.split("_"))
            source = model.learners[section][index]
            pooled = torch.cat([source(x).mean((2, 3)) for x in self.maps.split(64)])
            sender.features.running_mean.copy_(pooled.mean(0))
            sender.features.running_var.copy_(pooled.var(0))
            weight, bias = fit_probe(sender.features(pooled), of_image[section], LEARNERS[section + 1]).linear()
            rows = children((section, index))
            sender.fc.load_state_dict({"weight": weight[rows], "bias": bias[rows]})
        return self.probed(model)

    def searched(self, variant: str) -> tuple[Any, float]:
        """The selected tree, and the mean of the receivers' largest weights."""
        if variant == "class groups":
            supernet = self.new("sebow_supernet", learners=LEARNERS)
            self.grouped(supernet, lambda node: list(range(LEARNERS[node[0] + 1])))
        else:
            supernet = self.inherited("sebow_supernet", learners=LEARNERS)
        # Under Adam, logits that count ten times as much learn ten times as fast.
        scale, temperature = 10 if variant == "fast receivers" else 1, recipes.temperature
        schedule = (lambda *_: 1.0) if variant == "no annealing" else (lambda *step: temperature(*step) / scale)
        recipe = self.recipe(supernet, self.settings.search_epochs, search=True)
        with patch("timm_sebow.training.tasks.temperature", schedule):
            last = self.trainer.fit(f"{variant} search", supernet, recipe)[-1]
        selection = select([last["node_reach"][a:b] for a, b in pairwise(supernet.starts[1:])], last["wiring"])
        tree = self.new("sebow_tree", topology=selection.topology)
        transfer(supernet, tree, in_supernet(selection.decisions))
        return tree, float((scale * supernet.receivers[2].logits.detach()).softmax(1).amax(1).mean())

    def run(self, variant: str) -> dict[str, Any]:
        epochs, preference = self.settings.search_epochs + self.settings.epochs, None
        if variant == "chain":
            tree = self.inherited("sebow_tree", topology=Topology.chain(len(CUTS)))
        elif variant == "random":
            tree = self.inherited("sebow_tree", topology=random_tree(LEARNERS, random.Random(self.seed)))
        elif variant == "class groups, no search":
            parents = [int(self.groups[0, self.groups[1] == leaf][0]) for leaf in range(LEARNERS[2])]
            tree = self.new("sebow_tree", topology=[[0] * LEARNERS[1], parents])
            self.grouped(tree, lambda node: [index for _, index in tree.topology.children(node)])
        else:
            (tree, preference), epochs = self.searched(variant), self.settings.epochs
        self.trainer.fit(variant, tree, recipe := self.recipe(tree, epochs))
        results = {split: self.trainer.evaluate(tree, split, recipe) for split in ("validation", "test")}
        return {split: result.accuracy_single_path for split, result in results.items()} | {
            "multi_path": results["test"].accuracy_multi_path,
            "topology": tree.topology.parents,
            "preference": preference,
        }


def table(results: dict[str, list[dict[str, Any]]]) -> str:
    def mean(values: list[float]) -> str:
        error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0
        return f"{100 * statistics.mean(values):.1f} ± {100 * error:.1f}"

    lines = ["| wiring | leaves | largest receiver weight | validation | test | test, multi-path |", "|---" * 6 + "|"]
    for variant, rows in results.items():
        leaves = statistics.mean(len(row["topology"][-1]) for row in rows)
        weight = f"{statistics.mean(row['preference'] for row in rows):.2f}" if rows[0]["preference"] else "–"
        means = " | ".join(mean([row[key] for row in rows]) for key in ("validation", "test", "multi_path"))
        lines.append(f"| {variant} | {leaves:.1f} | {weight} | {means} |")
    return "\n".join(lines)


def main(settings: Settings) -> None:
    record = settings.output / "settings.json"
    stated = {name: getattr(settings, name) for name in ("data", "img_size", "width", "search_epochs", "epochs")}
    if record.exists() and read_json(record) != stated:
        raise SystemExit(f"{settings.output} holds a study with other settings: choose another --output.")
    write_json(record, stated)
    results: dict[str, list[dict[str, Any]]] = {variant: [] for variant in settings.variants}
    with runtime(MachineConfig(threads=settings.threads, device="cpu")) as accelerator:
        mother = pretrained_mother(MOTHER, settings.img_size)
        sets = cached(settings, copy.deepcopy(mother))
        tail = place(without_trunk(mother), CPU)
        for seed in settings.seeds:
            study = None
            for variant in settings.variants:
                if not (path := settings.output / f"seed{seed}" / f"{variant}.json").exists():
                    study = study or Study(settings, seed, sets, tail, accelerator)
                    write_json(path, study.run(variant))
                results[variant].append(read_json(path))
    print(table(results))


if __name__ == "__main__":
    keep_freed_memory()
    main(tyro.cli(Settings))
