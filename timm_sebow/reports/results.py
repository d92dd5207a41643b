"""A model's final figures: as `metrics.json` holds them, and as people read them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from torch import nn

from ..models.costs import cost_figures
from .looks import looks_sentences, looks_table

if TYPE_CHECKING:
    from ..training.evaluation import Evaluation

# Top-5 accuracy says little with fewer classes.
TOP5_CLASSES = 10
UNEQUAL_GAP = 0.05


def final_figures(model: nn.Module, input_size: Sequence[int], split: str, result: "Evaluation") -> dict[str, Any]:
    figures = {name: value for name, value in asdict(result).items() if name != "node_reach" and value is not None}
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
        *[("top-5 accuracy", f"{final['top5_multi_path']:.2%}", f"{final['top5_single_path']:.2%}")] * has_top5(final),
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
    return "\n".join([heading, "", *lines, *([""] * (not traffic)), *_trust(final)]).rstrip()


def was_searched(metrics: dict[str, Any]) -> bool:
    return "selection" in metrics and any(record["phase"] == "search" for record in metrics["curves"])


def has_top5(final: dict[str, Any]) -> bool:
    return len(final.get("per_class_accuracy", ())) >= TOP5_CLASSES


def _trust(final: dict[str, Any]) -> Iterator[str]:
    if "balanced_accuracy" in final:
        yield "Balanced accuracy: {balanced_accuracy:.2%}. Calibration error: {calibration_error:.3f}.".format(**final)
    if "group_accuracy" in final:
        yield "Its group is right for {group_accuracy:.1%} of the images, and one class for {group_single:.1%}.".format(
            **final
        )
    if "unknown" in final:
        yield "It calls {unknown:.1%} of the images unknown.".format(**final)


def verdict(metrics: dict[str, Any]) -> list[str]:
    """How good the model is, and beside what."""
    if "final" not in metrics:
        return []
    final = metrics["final"]
    sentences = [
        f"It is right for {final['accuracy_single_path']:.1%} of {final['images']:,} images ({final['split']}), at "
        f"{final['macs_single_path'] / 1e6:,.1f} million MACs an image."
    ]
    return [*sentences, *comparisons(metrics)]


def comparisons(metrics: dict[str, Any]) -> list[str]:
    sentences = list(filter(None, [comparison(metrics)]))
    if looks := metrics.get("looks"):
        sentences += looks_sentences(looks)
    if probe := metrics.get("probe"):
        split = metrics["final"]["split"]
        sentences.append(
            f"A linear probe on its mother gets {probe['accuracy'][split]:.2%} at {probe['macs']:,} MACs ({split}), "
            f"and the tree {metrics['final']['accuracy_single_path']:.2%}."
        )
    if before := metrics.get("before"):
        after = metrics["curves"][-1]["accuracy_single_path"]
        sentences.append(
            f"Validation accuracy was {before['accuracy_single_path']:.1%} before, and is {after:.1%} after."
        )
    return sentences


def cautions(metrics: dict[str, Any]) -> Iterator[str]:
    """What a user should not overlook in a run's figures."""
    if "final" not in metrics:
        return
    final = metrics["final"]
    accuracy, classes = final["accuracy_single_path"], sum(each is not None for each in final["per_class_accuracy"])
    balanced = final.get("balanced_accuracy", accuracy)
    if classes > 1 and balanced < 1 / classes + min(0.1, 1 / classes):
        yield f"The model is near chance, which is {1 / classes:.1%}: it has learned next to nothing."
    if accuracy - balanced > UNEQUAL_GAP:
        yield f"Its accuracy of {accuracy:.1%} rests on the large classes: the balanced accuracy is {balanced:.1%}."
    if "looks" not in metrics and (unused := sum(share < 0.005 for share in final["leaf_traffic"])):
        yield f"{unused} of the {len(final['leaf_traffic'])} leaves get next to no images, so they are unused weight."
    if (probe := metrics.get("probe")) and accuracy < probe["accuracy"][final["split"]]:
        yield "The tree is less accurate than a linear probe on its mother: `sebow fit` may serve you better."
    if (before := metrics.get("before")) and metrics["curves"][-1]["accuracy_single_path"] < before[
        "accuracy_single_path"
    ]:
        yield "Fine-tuning lowered the validation accuracy: try a lower --lr, or more images."


def run_summary(metrics: dict[str, Any]) -> str:
    tried = [looks_table(metrics["looks"])] if "looks" in metrics else []
    return "\n\n".join(filter(None, [*tried, results_table(metrics["final"]), "\n".join(comparisons(metrics))]))
