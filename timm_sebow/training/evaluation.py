"""A pass over a split: what became of each image, and the figures that follow from that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn

from ..core.costs import flop_counter
from ..core.hierarchy import SURE, Hierarchy, sure_node
from ..core.recall import judge_targets, recall_columns
from ..core.routed import hierarchy_of
from ..core.solver import KEEP_KNOWN
from ..core.targets import Target, targets_of, without_bias
from ..data.augmentation import Request
from ..data.batches import CPU, ImageSet
from ..data.chunks import Columns, stacked
from ..data.splits import Split
from ..input_config import InputConfig
from ..progress import progress_bar
from .runtime import Normalizer
from .tasks import Outcome, task_for

BATCH_SIZE = 32
BINS = 10
MOST_CONFUSIONS = 150


@dataclass(frozen=True)
class Pass:
    """How to go over a split: shared among an accelerator's processes, or with none, in this one alone."""

    images: ImageSet
    normalize: Normalizer
    accelerator: Accelerator | None
    batch_size: int
    title: str | None = None

    @classmethod
    def alone(cls, split: Split, config: InputConfig, device: torch.device = CPU, title: str | None = None) -> "Pass":
        """In this process, decoding the images as it goes."""
        return cls(ImageSet(split, config), Normalizer(config, device), None, BATCH_SIZE, title)

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The model's input and the labels of all these rows, in this process."""
        requests = [Request(part) for part in rows.split(self.batch_size) if len(part)]
        for pixels, labels in self.images.batches(requests, self.normalize.mean.device):
            yield self.normalize(pixels), labels

    @torch.no_grad()
    def collect(self, read: Callable[[Tensor, Tensor], Columns], rows: Tensor | None = None) -> Columns:
        """`read` of each batch's input and labels, joined in order. Each process reads its share, and gets them all."""
        accelerator = self.accelerator
        rows = torch.arange(len(self.images)) if rows is None else rows
        own = torch.arange(len(rows))
        if accelerator:
            own = own[accelerator.process_index :: accelerator.num_processes]
        parts = [part for part in own.split(self.batch_size) if len(part)]

        def chunks() -> Iterable[Columns]:
            with progress_bar(self.title or "", len(parts), shown=bool(self.title)) as bar:
                for part, batch in zip(parts, self.batches(rows[own]), strict=True):
                    yield read(*batch) | {"": part}
                    bar.update()

        shares = [stacked(chunks(), len(own))]
        if accelerator:
            shares = list(filter(None, gather_object(shares)))
        order = torch.cat([share.pop("") for share in shares]).argsort()
        return {name: torch.cat([share[name] for share in shares])[order] for name in shares[0]}


@dataclass(frozen=True)
class Predictions:
    """What became of n images, in the split's order. Unless a name says otherwise, under single-path inference.

    Every model has the columns `labels`, `predicted` and its `confidence`, the `likeliest` class and its
    `top_probability`, `loss`, and `rank_single_path` and `rank_multi_path`, the true class's place from 0. One with
    solvers has `taken`, one with a class tree `group_right` and `group_single`, and one with recall `targets`
    `target_leads` and `subjects`. A model's task may add more. Probabilities are without the targets' bias.
    """

    columns: Columns
    classes: int
    solvers: int = 0
    targets: Sequence[Target] = ()

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name]

    def class_traffic(self) -> list[list[int]]:
        """For each solver, the number of images of each class that it got."""
        pairs = self["taken"] * self.classes + self["labels"]
        return pairs.bincount(minlength=self.solvers * self.classes).view(self.solvers, -1).tolist()

    def class_reach(self) -> list[list[float]]:
        """For each node, the mean reach of each class's images."""
        sums = torch.zeros(self.classes, self["node_reach"].shape[1]).index_add(0, self["labels"], self["node_reach"])
        return (
            (sums.T / self["labels"].bincount(minlength=self.classes).clamp(min=1)).double().round(decimals=3).tolist()
        )

    def _share_in_top(self, places: int, path: str) -> float:
        return int((self[f"rank_{path}"] < places).sum()) / len(self["labels"])

    def figures(self) -> dict[str, Any]:
        """The keys of `final` that follow from the answers, as docs/formats.md gives them."""
        labels = self["labels"]
        right = self["rank_single_path"] == 0
        count = len(labels)
        seen = labels.bincount(minlength=self.classes).tolist()
        hits = labels[right].bincount(minlength=self.classes).tolist()
        per_class = [hit / total if total else None for hit, total in zip(hits, seen, strict=True)]
        present = [accuracy for accuracy in per_class if accuracy is not None]
        bins = (self["top_probability"].nan_to_num() * BINS).long().clamp(max=BINS - 1)
        sizes = bins.bincount(minlength=BINS)
        stated = bins.bincount(self["top_probability"].double(), BINS)
        earned = bins.bincount((self["likeliest"] == labels).double(), BINS)
        pairs, times = (labels * self.classes + self["predicted"])[~right].unique(return_counts=True)
        worst = times.argsort(descending=True, stable=True)[:MOST_CONFUSIONS].tolist()
        means = {name: column.double().mean(0).tolist() for name, column in self.columns.items()}
        traffic = (self["taken"].bincount(minlength=self.solvers).double() / count).tolist() if self.solvers else []
        figures = {
            "images": count,
            "loss": means["loss"],
            "accuracy_multi_path": self._share_in_top(1, "multi_path"),
            "accuracy_single_path": self._share_in_top(1, "single_path"),
            "top5_multi_path": self._share_in_top(5, "multi_path"),
            "top5_single_path": self._share_in_top(5, "single_path"),
            "balanced_accuracy": sum(present) / len(present),
            "per_class_accuracy": per_class,
            "per_class_images": seen,
            "calibration_error": round(float((stated - earned).abs().sum()) / count, 3),
            "reliability": [
                [size, round(sure / size, 2), hit / size]
                for size, sure, hit in zip(sizes.tolist(), stated.tolist(), earned.tolist(), strict=True)
                if size
            ],
            "confusions": [[*divmod(int(pairs[pair]), self.classes), int(times[pair])] for pair in worst],
            "leaf_traffic": traffic,
            "group_accuracy": means.get("group_right"),
            "group_single": means.get("group_single"),
            "unknown": means.get("unknown"),
            "recall": judge_targets(self.targets, self.columns) or None,
        }
        return {name: value for name, value in figures.items() if value is not None}


class Measured(NamedTuple):
    """A model's answers for a split, in its order. `name` is the word before "images" in a report, such as test."""

    name: str
    split: Split
    predictions: Predictions


def outcome_columns(
    outcome: Outcome, labels: Tensor, hierarchy: Hierarchy | None, targets: Sequence[Target] = ()
) -> Columns:
    rows = torch.arange(len(labels), device=labels.device)
    output = without_bias(outcome.single_path, targets)
    columns = recall_columns(outcome.single_path, targets)
    columns |= {
        "labels": labels,
        "confidence": output[rows, columns["predicted"]].exp(),
        "top_probability": output.amax(1).exp(),
        "loss": -without_bias(outcome.multi_path, targets)[rows, labels],
    }
    for path in ("multi_path", "single_path"):
        scores = getattr(outcome, path)
        order = scores.argsort(dim=1, descending=True, stable=True)  # In bf16 many scores tie, and only one may win.
        columns[f"rank_{path}"] = (order == labels[:, None]).int().argmax(1)
    if hierarchy:
        _, inside = sure_node(output, hierarchy.layout, SURE)
        columns |= {"group_right": inside[rows, labels], "group_single": inside.sum(1) == 1}
    columns |= outcome.columns
    optional = {"taken": outcome.taken, "unknown": outcome.unknown}
    return columns | {name: column for name, column in optional.items() if column is not None}


def predict_split(
    model: nn.Module, over: Pass, keep_known: float = KEEP_KNOWN, with_output: bool = False
) -> Predictions:
    """
    Args:
        keep_known: The share of ordinary images that is not called unknown.
        with_output: Whether to add the column `output` [n, K], the single-path log-probabilities.
    """
    task = task_for(model).eval()
    hierarchy = hierarchy_of(model)
    targets = targets_of(model)

    def read(images: Tensor, labels: Tensor) -> Columns:
        outcome = task.outcome(images, labels, keep_known)
        sizes = torch.tensor([outcome.single_path.shape[1], outcome.solvers]).expand(len(labels), 2)
        columns = outcome_columns(outcome, labels, hierarchy, targets) | {"sizes": sizes}
        if with_output:
            columns["output"] = outcome.single_path
        return columns

    columns = over.collect(read)
    classes, solvers = columns.pop("sizes")[0].tolist()
    return Predictions(columns | {"subjects": over.images.subjects}, classes, solvers, targets)


def evaluate_hedged(tree: Any, over: Pass) -> dict[str, float]:
    """For a tree that follows second branches: its accuracy, and the mean MACs of what it really runs."""

    def read(images: Tensor, labels: Tensor) -> Columns:
        with flop_counter() as counter:
            right = tree.eval()(images).argmax(1) == labels
        return {"right": right, "macs": torch.full((len(labels),), counter.get_total_flops() / 2 / len(labels))}

    means = {name: float(column.double().mean()) for name, column in over.collect(read).items()}
    return {"probability": tree.second_branch, "accuracy": means["right"], "macs": round(means["macs"])}
