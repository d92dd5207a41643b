"""From cached features to a look tree. The features are read in chunks, so memory does not grow with the images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.splits import Data
from ..heads.class_tree import found_hierarchy
from ..heads.novelty import held_out_likeness, remember
from ..models.cascade import route
from ..models.hierarchy import Hierarchy
from .cache import FeatureCache
from .choice import THRESHOLDS, Option, Wiring, options, path_macs
from .extraction import Candidate
from .moments import Judges, Moments, Probe, class_weights, even_sample
from .mothers import look_tree

CHUNK = 1024
MOST_JUDGES = 5000


@dataclass
class Solving:
    """Every candidate's features stand side by side, each centred and of unit length."""

    candidates: Sequence[Candidate]
    data: Data
    cache: FeatureCache

    def __post_init__(self) -> None:
        self.classes, self.labels = len(self.data.class_names), torch.tensor(self.data.splits["train"].labels)
        self.widths = [each.viewer.width for each in self.candidates]
        self.weights = class_weights(self.labels, self.classes)
        chunks = torch.arange(len(self.labels)).split(CHUNK)
        weighted = (self.weights[self.labels[rows]] @ self._raw("train", rows) for rows in chunks)
        self.centre = sum(weighted, torch.zeros(sum(self.widths))) / self.weights[self.labels].sum()
        self.moments = Moments(sum(self.widths), self.weights)
        self.directions = torch.zeros(self.classes, sum(self.widths))  # Each class's sum, not centred.
        for rows in chunks:
            raw = self._raw("train", rows)
            self.moments.add(self._unit(raw - self.centre), self.labels[rows])
            self.directions.index_add_(0, self.labels[rows], self._unit(raw))
        self.judges = self._judges()
        self.penalties: dict[int, Tensor] = {}
        self.logits: dict[Wiring, Tensor] = {}

    def _raw(self, split: str, rows: Tensor) -> Tensor:
        digests = [self.data.splits[split].digests[row] for row in rows.tolist()]
        return torch.cat([self.cache.get(each.key, digests) for each in self.candidates], 1)

    def _unit(self, x: Tensor) -> Tensor:
        return torch.cat(list(map(F.normalize, x.split(self.widths, 1))), 1)

    def features(self, split: str, rows: Tensor) -> Tensor:
        return self._unit(self._raw(split, rows) - self.centre)

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows of the training split, and their features."""
        return ((rows, self.features("train", rows)) for rows in torch.arange(len(self.labels)).split(CHUNK))

    def _judges(self) -> Judges:
        """Training images, each left out in turn, and any validation images. Every class counts alike."""
        splits = [name for name in ("train", "validation") if name in self.data.splits]
        everyone = torch.cat([torch.tensor(self.data.splits[name].labels) for name in splits])
        rows = even_sample(everyone, MOST_JUDGES)
        labels, trained = everyone[rows], rows < len(self.labels)
        parts = {"train": rows[trained], "validation": rows[~trained] - len(self.labels)}
        self.judged = [(name, part) for name in splits for part in parts[name].split(CHUNK) if len(part)]
        x = torch.cat([self.features(*each) for each in self.judged])
        often = (everyone.bincount() / labels.bincount(minlength=len(everyone.bincount())).clamp(min=1))[labels]
        return Judges(x, labels, class_weights(labels, self.classes)[labels], self.weights[labels] * trained, often)

    def columns(self, wiring: Wiring) -> Tensor:
        starts = [0, *accumulate(self.widths)]
        return torch.cat([torch.arange(starts[index], starts[index + 1]) for index in wiring])

    def _probe(self, wiring: Wiring) -> tuple[Probe, Tensor]:
        """A look's penalty is chosen for it alone, and holds in every solver that reads it."""
        if wiring[-1] not in self.penalties:
            probe, logits = self.moments.best_probe(self.columns(wiring), self.judges)
            self.penalties[wiring[-1]] = probe.penalties
            return probe, logits
        return self.moments.probe(
            self.columns(wiring), torch.cat([self.penalties[each] for each in wiring]), self.judges
        )

    def found_hierarchy(self) -> Hierarchy:
        """From the features of the look that tells the classes apart best."""
        alone = [(index,) for index in range(len(self.candidates))]
        best = max(alone, key=lambda each: self.judges.mean(self._logits(each).argmax(1) == self.judges.labels))
        return found_hierarchy(self.moments.sums[:, self.columns(best)])

    def _logits(self, wiring: Wiring) -> Tensor:
        for index in wiring[1:]:
            self._logits((index,))
        if wiring not in self.logits:
            self.logits[wiring] = self._probe(wiring)[1]
        return self.logits[wiring]

    def options(self, wiring: Wiring, hierarchy: Hierarchy, thresholds: Sequence[float] = THRESHOLDS) -> list[Option]:
        logits = [self._logits(wiring[:end]) for end in range(1, len(wiring) + 1)]
        macs = path_macs([self.candidates[index] for index in wiring], self.classes)
        return list(options(wiring, logits, macs, hierarchy.layout, self.judges, thresholds))

    @torch.no_grad()
    def build(self, chosen: Option, hierarchy: Hierarchy) -> tuple[Any, list[Probe]]:
        own = [self.candidates[index] for index in chosen.wiring]
        settings = {"threshold": chosen.threshold, "hierarchy": hierarchy.to_json(), "inference": "single_path"}
        tree = look_tree([each.look for each in own], self.classes, [each.viewer for each in own], **settings).cpu()
        columns = self.columns(chosen.wiring)
        tree.centre.copy_(self.centre[columns])
        probes, logits = zip(*(self._probe(chosen.wiring[:end]) for end in range(1, len(own) + 1)), strict=True)
        for solver, probe in zip(tree.solvers, probes, strict=True):
            solver.weight.copy_(probe.weight)
            solver.bias.zero_()

        judges, inputs = self.judges, [self.columns((index,)) for index in chosen.wiring]
        views, sums = (
            torch.cat([self._unit(self._raw(*each)) for each in self.judged]),
            [self.directions[:, each] for each in inputs],
        )
        likeness = [
            held_out_likeness(views[:, each], judges.labels, judges.trained, total)
            for each, total in zip(inputs, sums, strict=True)
        ]
        _, taken = route(list(logits), tree.layout, tree.threshold, tree.hold)
        remember(tree.solvers, [torch.zeros(len(each)) for each in inputs], sums, torch.stack(likeness, 1), taken)
        return tree, list(probes)

    def left_out(self, wiring: Wiring, probes: Sequence[Probe]) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """Rows of the training split, and each solver's logits as if it had been fitted without that image."""
        columns = self.columns(wiring)
        for rows, x in self.chunks():
            labels = self.labels[rows]
            inputs = (x[:, columns[: probe.weight.shape[1]]] for probe in probes)
            yield (
                rows,
                [
                    probe.held_out(each, labels, self.weights[labels])
                    for probe, each in zip(probes, inputs, strict=True)
                ],
            )
