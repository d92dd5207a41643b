"""Accuracy and routing statistics over a split."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ..data.batches import ImageSet, Request
from ..forest import DeepForest
from ..forest.layer import full_precision
from ..models import Trace
from ..models.network import mix
from .losses import trace_of
from .runtime import Normalizer


@dataclass(frozen=True)
class Evaluation:
    """Shares run from 0 to 1. Per-class figures are single-path, and None for a class with no images.

    A forest has no one set of leaves, so its `leaf_traffic` and `node_reach` are empty.
    """

    images: int
    loss: float
    accuracy_multi_path: float
    accuracy_single_path: float
    top5_multi_path: float
    top5_single_path: float
    per_class_accuracy: list[float | None]
    leaf_traffic: list[float] = field(default_factory=list)
    node_reach: list[float] = field(default_factory=list)


@torch.no_grad()
def evaluate(
    model: nn.Module,
    images: ImageSet,
    normalize: Normalizer,
    accelerator: Accelerator,
    batch_size: int,
    watch: Callable[[Trace, Tensor], None] | None = None,
) -> Evaluation:
    """One dense pass gives both kinds of inference. Each process takes its own rows, so none is counted twice.

    `watch` is called with each batch's trace and labels, for any model but a forest.
    """
    model.eval()
    rows = torch.arange(len(images))[accelerator.process_index :: accelerator.num_processes]
    # A process with no rows still needs sums of the right shapes, so it runs one image and counts none.
    counted = len(rows) > 0
    requests = [Request(part) for part in rows.split(batch_size)] if counted else [Request(torch.tensor([0]))]
    sums: Any = Counter()
    for pixels, labels in images.batches(requests):
        labels = labels.to(accelerator.device)
        if isinstance(model, DeepForest):
            outputs = _forest_outputs(model, normalize(pixels))
        else:
            trace = trace_of(model, normalize(pixels))
            outputs = {
                "multi_path": mix(trace.solver_reach, trace.solver_output),
                "single_path": trace.solver_output[torch.arange(len(labels)), trace.taken],
            }
            sums["leaf_traffic"] += trace.taken.bincount(minlength=trace.solver_output.shape[1])
            sums["node_reach"] += trace.node_reach.exp().sum(0)
            if watch and counted:
                watch(trace, labels)
        classes = outputs["multi_path"].shape[1]
        for path, output in outputs.items():
            sums[f"accuracy_{path}"] += (output.argmax(1) == labels).sum()
            sums[f"top5_{path}"] += (output.topk(min(5, classes)).indices == labels[:, None]).sum()
        sums["loss"] += F.nll_loss(outputs["multi_path"], labels, reduction="sum")
        sums["seen"] += labels.bincount(minlength=classes)
        sums["right"] += labels[outputs["single_path"].argmax(1) == labels].bincount(minlength=classes)

    totals = {name: accelerator.reduce(value * counted, "sum").cpu().double() for name, value in sums.items()}
    seen, right = totals.pop("seen").tolist(), totals.pop("right").tolist()
    count = int(sum(seen))
    return Evaluation(
        images=count,
        per_class_accuracy=[hits / total if total else None for hits, total in zip(right, seen, strict=True)],
        **{name: (total / count).tolist() for name, total in totals.items()},
    )


@torch.no_grad()
def evaluate_hedged(
    tree: Any, images: ImageSet, normalize: Normalizer, accelerator: Accelerator, batch_size: int
) -> dict[str, float]:
    """For a tree that follows second branches: its accuracy, and the mean MACs of what it really runs."""
    tree.eval()
    rows = torch.arange(len(images))[accelerator.process_index :: accelerator.num_processes]
    right = 0
    with FlopCounterMode(display=False) as counter:
        for pixels, labels in images.batches([Request(part) for part in rows.split(batch_size) if len(part)]):
            right += int((tree(normalize(pixels)).argmax(1).cpu() == labels).sum())
    sums = torch.tensor([right, counter.get_total_flops() // 2], device=accelerator.device)
    right, macs = accelerator.reduce(sums, "sum").tolist()
    return {"probability": tree.second_branch, "accuracy": right / len(images), "macs": round(macs / len(images))}


def _forest_outputs(model: DeepForest, images: Tensor) -> dict[str, Tensor]:
    """Log-probabilities [B, K] under soft and under hard routing, from one pass of the backbone."""
    pairs = list(zip(model.forests, model.forest_inputs(images), strict=True))
    with full_precision(images):
        trees = {
            "multi_path": [forest.mix(forest.reach(x)) for forest, x in pairs],
            "single_path": [forest.lookup(forest.descend(x)[0]) for forest, x in pairs],
        }
    return {path: torch.cat(each).mean(0).t().log() for path, each in trees.items()}
