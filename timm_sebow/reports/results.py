"""A model's final figures: as `metrics.json` holds them, and as people read them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from torch import nn

from .costs import cost_figures

if TYPE_CHECKING:
    from ..training.evaluation import Evaluation


def final_figures(model: nn.Module, input_size: Sequence[int], split: str, result: "Evaluation") -> dict[str, Any]:
    figures = {name: value for name, value in asdict(result).items() if name != "node_reach"}
    return {"split": split, **figures, **cost_figures(model, input_size, result.leaf_traffic)}


def results_table(final: dict[str, Any]) -> str:
    """Markdown that reads well in a terminal too."""
    rows = [
        ("", "multi-path", "single-path"),
        ("accuracy", f"{final['accuracy_multi_path']:.2%}", f"{final['accuracy_single_path']:.2%}"),
        ("top-5 accuracy", f"{final['top5_multi_path']:.2%}", f"{final['top5_single_path']:.2%}"),
        ("parameters", f"{final['params']:,}", f"{final['params_single_path']:,}"),
        ("MACs per image", f"{final['macs_multi_path']:,}", f"{final['macs_single_path']:,}"),
    ]
    lines = [f"| {name:<14} | {multi:>14} | {single:>14} |" for name, multi, single in rows]
    lines.insert(1, f"|{'-' * 16}|{'-' * 15}:|{'-' * 15}:|")
    traffic = ", ".join(f"{share:.1%}" for share in final["leaf_traffic"])
    heading = f"Results on {final['images']:,} images ({final['split']}):"
    return "\n".join([heading, "", *lines, *(["", f"Traffic per leaf: {traffic}."] if traffic else [])])
