"""A model's final figures: as `metrics.json` holds them, and as people read them."""

import math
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


def comparison(metrics: dict[str, Any]) -> str | None:
    """A run's tree against its `--baseline`, in words."""
    if "baseline" not in metrics:
        return None
    tree, chain = metrics["final"], metrics["baseline"]["final"]
    ours, theirs = tree["accuracy_single_path"], chain["accuracy_single_path"]
    error = math.sqrt((ours * (1 - ours) + theirs * (1 - theirs)) / tree["images"])
    verdict = (
        f"the {'tree' if ours > theirs else 'chain'} is better by {100 * abs(ours - theirs):.2f} points"
        if abs(ours - theirs) > 2 * error
        else f"{tree['images']:,} images cannot tell them apart"
    )
    return (
        f"A chain trained in the same way gets {theirs:.2%} at {chain['macs_single_path']:,} MACs, and the tree's "
        f"single path {ours:.2%} at {tree['macs_single_path']:,}: {verdict}."
    )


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
    if traffic:
        lines += ["", f"Traffic per leaf: {traffic}."]
    if hedged := final.get("second_branch"):
        lines.append("With second branches over {probability:g}: {accuracy:.2%} at {macs:,} MACs.".format(**hedged))
    return "\n".join([heading, "", *lines])
