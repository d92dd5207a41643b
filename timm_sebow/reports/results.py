"""A model's final figures: as `metrics.json` holds them, and as people read them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate
from torch import nn

from ..models import LookTree
from ..models.costs import cost_figures
from .answers import Figures
from .imitation import imitation_sentences, imitation_table, imitation_warnings
from .looks import looks_sentences, looks_table, recall_sentences

Metrics = Mapping[str, Any]
"""Some or all of the keys of `metrics.json`."""
Final = dict[str, Any]
"""What `metrics.json` holds under `final`."""

# Top-5 accuracy says little with this many classes or fewer.
FEW_CLASSES = 10
UNEQUAL_GAP = 0.05
UNUSED_SHARE = 0.005
# On many images a smaller gap can be beyond chance, and still not matter.
LEAST_SHORTFALL = 0.02


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


def final_figures(model: nn.Module, input_size: Sequence[int], split: str, result: Figures) -> Final:
    """What `metrics.json` holds under `final`.

    Args:
        model: The model that was measured, whose costs are counted here.
        input_size: Channels, height and width.
        split: The name of the images that it was measured on.
        result: The figures of its answers.
    """
    figures = {name: value for name, value in vars(result).items() if name != "node_reach" and value is not None}
    final = {"split": split, **figures, **cost_figures(model, input_size, result.leaf_traffic)}
    if isinstance(model, LookTree):
        final["looks"] = len(model.looks)
    return final


def final_of(metrics: Metrics) -> Final:
    """A run's `final`. Up to release 0.5, only the rest of the file said that it was a look tree's."""
    final = metrics["final"]
    return {"looks": len(final["leaf_traffic"])} | final if "looks" in metrics else final


def has_branches(final: Final) -> bool:
    """Whether the figures are those of a model with several leaves, so that it has two kinds of inference."""
    return "looks" not in final and len(final["leaf_traffic"]) > 1


def was_searched(metrics: Metrics) -> bool:
    return "selection" in metrics and any(record["phase"] == "search" for record in metrics["curves"])


def score_name(final: Final) -> str:
    return "agreement with the teacher" if final.get("against_teacher") else "accuracy"


def figures_table(final: Final) -> Table:
    """Accuracy and cost: under both kinds of inference for a tree that branches, and else in one column."""
    if has_branches(final):
        headers = ["", "multi-path", "single-path"]
        paths = ["multi_path", "single_path"]
        params = [final["params"], final["params_single_path"]]
    else:
        headers = ["", "result"]
        paths = ["single_path"]
        params = [final["params"]]
    rows = [[score_name(final), *(f"{final[f'accuracy_{path}']:.2%}" for path in paths)]]
    has_top5 = "top5_single_path" in final and len(final.get("per_class_accuracy", ())) > FEW_CLASSES
    if has_top5 and not final.get("against_teacher"):
        rows.append(["top-5 accuracy", *(f"{final[f'top5_{path}']:.2%}" for path in paths)])
    rows.append(["parameters", *(f"{count:,}" for count in params)])
    rows.append(["MACs per image", *(f"{final[f'macs_{path}']:,}" for path in paths)])
    return Table(headers, rows)


def results_table(final: Final) -> str:
    """The figures as Markdown that reads well in a terminal too."""
    headers, rows = figures_table(final)
    alignment = ["left", *("right" for _ in headers[1:])]
    table = tabulate(rows, headers, "pipe", colalign=alignment, disable_numparse=True)
    heading = f"Results on {final['images']:,} images ({final['split']}):"
    return "\n".join([heading, "", table, "", *remarks(final)]).rstrip()


def remarks(final: Final) -> Iterator[str]:
    """The figures that stand below the table."""
    yield from copies_left_out(final)
    if final.get("against_teacher"):
        yield "In these figures, the teacher's answers stand for the labels."
    traffic = ", ".join(f"{share:.1%}" for share in final["leaf_traffic"])
    if has_branches(final):
        yield f"Traffic per leaf: {traffic}."
    elif len(final["leaf_traffic"]) > 1:
        yield f"Images that each look answers, cheapest first: {traffic}."
    if "second_branch" in final:
        yield "With second branches over {probability:g}: {accuracy:.2%} at {macs:,} MACs.".format(
            **final["second_branch"]
        )
    if "balanced_accuracy" in final:
        yield "Balanced accuracy: {balanced_accuracy:.2%}. Calibration error: {calibration_error:.3f}.".format(**final)
    if "group_accuracy" in final:
        yield (
            f"Allowed to name a group of classes when unsure, it is right for {final['group_accuracy']:.1%} of the "
            f"images, and names a single class for {final['group_single']:.1%}."
        )
    if "unknown" in final:
        yield "It calls {unknown:.1%} of the images unknown.".format(**final)


def copies_left_out(final: Final) -> list[str]:
    """What was done about images that repeat the training images, or look as if they did."""
    lines = []
    copies = final.get("copies_left_out")
    if copies:
        images = "image(s)" if final["split"] == "all" else f"{final['split']} image(s)"
        lines.append(f"{copies:,} {images} were left out of these figures, as copies of training images.")
    if "look_alikes" in final:
        count = final["look_alikes"]["images"]
        without = final["look_alikes"]["accuracy_without"]
        line = f"{count:,} of the {final['images']:,} images look like training images, and may show the same subjects."
        lines.append(line if without is None else f"{line} Without them, the {score_name(final)} is {without:.2%}.")
    return lines


def shortfall(metrics: Metrics) -> list[str]:
    """A warning, to be read first, if the model does far worse on other images than its run estimated."""
    if "imitation" in metrics:
        return imitation_warnings(metrics)
    estimate = metrics.get("cross_validation" if "looks" in metrics else "validation")
    if "final" not in metrics or estimate is None:
        return []
    final = metrics["final"]
    measured = _accuracy_by_class(final)
    estimated = _accuracy_by_class(estimate)
    # A test split may lack some classes, and those may be the easy ones.
    classes = sorted(measured.keys() & estimated.keys())
    if not classes:
        return []
    found = sum(measured[label] for label in classes) / len(classes)
    expected = sum(estimated[label] for label in classes) / len(classes)
    found_error = _balanced_error(found, [final["per_class_images"][label] for label in classes])
    by_subject = metrics.get("looks") or metrics.get("validation_error")
    if by_subject:
        expected_error = by_subject["standard_error"] * math.sqrt(len(estimated) / len(classes))
    else:
        expected_error = _balanced_error(expected, [estimate["per_class_images"][label] for label in classes])
    if expected - found <= max(LEAST_SHORTFALL, 2 * math.hypot(found_error, expected_error)):
        return []
    return [
        f"On {final['images']:,} images ({final['split']}) its balanced accuracy is {found:.1%}, far short of the "
        f"{expected:.1%} that was estimated on held-out images. Expect the lower figure: the two sets may come "
        "from different sources, or the training images may show the same subjects several times."
    ]


def _accuracy_by_class(final: Final) -> dict[int, float]:
    return {label: accuracy for label, accuracy in enumerate(final["per_class_accuracy"]) if accuracy is not None}


def _balanced_error(accuracy: float, class_sizes: Sequence[int]) -> float:
    """The standard error of a balanced accuracy, with two more right and two more wrong (Agresti and Coull)."""
    effective_count = len(class_sizes) ** 2 / sum(1 / size for size in class_sizes)
    share = (accuracy * effective_count + 2) / (effective_count + 4)
    return math.sqrt(share * (1 - share) / (effective_count + 4))


def verdict(metrics: Metrics) -> list[str]:
    """How good the model is, and beside what."""
    if "final" not in metrics:
        return []
    final = metrics["final"]
    verb = "agrees with its teacher on" if final.get("against_teacher") else "is right for"
    score = (
        f"It {verb} {final['accuracy_single_path']:.1%} of {final['images']:,} images ({final['split']}), at "
        f"{final['macs_single_path'] / 1e6:,.1f} million MACs an image."
    )
    return [score, *comparisons(metrics)]


def comparison(metrics: Metrics) -> str | None:
    """A run's tree against its `--baseline`, in words."""
    if "baseline" not in metrics:
        return None
    tree = metrics["final"]
    chain = metrics["baseline"]["final"]
    ours = tree["accuracy_single_path"]
    theirs = chain["accuracy_single_path"]
    error = math.sqrt((ours * (1 - ours) + theirs * (1 - theirs)) / tree["images"])
    if abs(ours - theirs) > 2 * error:
        outcome = f"the {'tree' if ours > theirs else 'chain'} is better by {100 * abs(ours - theirs):.2f} points"
    else:
        outcome = f"{tree['images']:,} images cannot tell them apart"
    return (
        f"A chain trained in the same way gets {theirs:.2%} at {chain['macs_single_path']:,} MACs, and the tree's "
        f"single path {ours:.2%} at {tree['macs_single_path']:,}: {outcome}."
    )


def comparisons(metrics: Metrics) -> list[str]:
    """The model beside all else that its run measured."""
    sentences = list(filter(None, [comparison(metrics)]))
    if "validation_error" in metrics and metrics["final"]["split"] == "validation":
        sampling = metrics["validation_error"]
        sentences.append(
            f"The validation images show {sampling['subjects']:,} subjects, so on new ones the balanced accuracy may "
            f"differ by {200 * sampling['standard_error']:.1f} points either way."
        )
    if metrics.get("looks"):
        sentences += looks_sentences(metrics["looks"])
    if "imitation" in metrics:
        sentences += imitation_sentences(metrics)
    sentences += recall_sentences(metrics.get("recall", ()))
    if metrics.get("probe"):
        probe = metrics["probe"]
        split = metrics["final"]["split"]
        sentences.append(
            f"A linear probe on its mother gets {probe['accuracy'][split]:.2%} at {probe['macs']:,} MACs ({split}), "
            f"and the tree {metrics['final']['accuracy_single_path']:.2%}."
        )
    if metrics.get("before"):
        before, after = _before_and_after(metrics)
        sentences.append(f"Validation accuracy was {before:.1%} before, and is {after:.1%} after.")
    return sentences


def _before_and_after(metrics: Metrics) -> tuple[float, float]:
    return metrics["before"]["accuracy_single_path"], metrics["curves"][-1]["accuracy_single_path"]


def cautions(metrics: Metrics) -> Iterator[str]:
    """What a user should not overlook in a run's figures."""
    if "final" not in metrics:
        return
    final = final_of(metrics)
    accuracy = final["accuracy_single_path"]
    balanced = final.get("balanced_accuracy") or accuracy
    classes = len(_accuracy_by_class(final))
    near_chance = classes > 1 and balanced < 1 / classes + min(0.1, 1 / classes)
    if near_chance and not shortfall(metrics):  # With a shortfall, it has learned, but from other images than these.
        yield f"The model is near chance, which is {1 / classes:.1%}: it has learned next to nothing."
    if accuracy - balanced > UNEQUAL_GAP:
        yield f"Its accuracy of {accuracy:.1%} rests on the large classes: the balanced accuracy is {balanced:.1%}."
    unused = sum(share < UNUSED_SHARE for share in final["leaf_traffic"])
    if unused and has_branches(final):
        yield f"{unused} of the {len(final['leaf_traffic'])} leaves get next to no images, so they are unused weight."
    if metrics.get("probe") and accuracy < metrics["probe"]["accuracy"][final["split"]]:
        yield "The tree is less accurate than a linear probe on its mother: `sebow fit` may serve you better."
    if metrics.get("before"):
        before, after = _before_and_after(metrics)
        if after < before:
            yield "Fine-tuning lowered the validation accuracy: try a lower --lr, or more images."


def run_summary(metrics: Metrics) -> str:
    """What a command prints when its run ends."""
    paragraphs = shortfall(metrics)
    if "looks" in metrics:
        paragraphs.append(looks_table(metrics["looks"]))
    if "imitation" in metrics:
        paragraphs.append(imitation_table(metrics["imitation"]))
    paragraphs += [results_table(final_of(metrics)), "\n".join(comparisons(metrics))]
    return "\n\n".join(filter(None, paragraphs))
