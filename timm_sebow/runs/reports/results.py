"""A model's final figures: as `metrics.json` holds them, and as people read them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tabulate import tabulate
from torch import nn

from ...core.costs import cost_figures
from ...core.routed import RoutedModel
from .recall import recall_rows

Metrics = Mapping[str, Any]
"""Some or all of the keys of `metrics.json`."""
Final = dict[str, Any]
"""What `metrics.json` holds under `final`."""

# Top-5 accuracy says little with this many classes or fewer.
FEW_CLASSES = 10


def final_figures(model: nn.Module, input_size: Sequence[int], split: str, figures: Final) -> Final:
    """What `metrics.json` holds under `final`: the figures of the model's answers on this split, and its costs."""
    final = {"split": split, **figures, **cost_figures(model, input_size, figures["leaf_traffic"])}
    if isinstance(model, RoutedModel) and model.is_cascade:
        final["cascade"] = True
    return final


def has_branches(final: Final) -> bool:
    """Whether the figures are of a model with several leaves and two kinds of inference. An ONNX file has one kind."""
    return "params" in final and not final.get("cascade") and len(final["leaf_traffic"]) > 1


def score_name(final: Final) -> str:
    return "agreement with the teacher" if final.get("against_teacher") else "accuracy"


def figures_table(final: Final) -> list[list[str]]:
    """Headers, then accuracy and cost: under both kinds of inference for a tree that branches, or in one column."""
    headers = ["", "multi-path", "single-path"] if has_branches(final) else ["", "result"]
    paths = ["multi_path", "single_path"] if has_branches(final) else ["single_path"]
    rows = [[score_name(final), *(f"{final[f'accuracy_{path}']:.2%}" for path in paths)]]
    has_top5 = "top5_single_path" in final and len(final.get("per_class_accuracy", ())) > FEW_CLASSES
    if has_top5 and not final.get("against_teacher"):
        rows.append(["top-5 accuracy", *(f"{final[f'top5_{path}']:.2%}" for path in paths)])
    # A target holds for the single path alone.
    rows += [[title, *("" for _ in paths[1:]), share] for title, share in recall_rows(final)]
    if final.get("no_estimate"):
        rows = [[score_name(final), *("not known" for _ in paths)]]
    if "params" in final:
        params = ["params", "params_single_path"] if has_branches(final) else ["params"]
        rows.append(["parameters", *(f"{final[key]:,}" for key in params)])
        rows.append(["MACs per image", *(f"{final[f'macs_{path}']:,}" for path in paths)])
    return [headers, *rows]


def results_table(final: Final) -> str:
    """The figures as Markdown that reads well in a terminal too."""
    headers, *rows = figures_table(final)
    alignment = ["left", *("right" for _ in headers[1:])]
    table = tabulate(rows, headers, "pipe", colalign=alignment, disable_numparse=True)
    heading = f"Results on {final['images']:,} images ({final['split']}):"
    return "\n".join([heading, "", table, "", *remarks(final)]).rstrip()


def remarks(final: Final) -> Iterator[str]:
    """The figures that stand below the table."""
    if final.get("no_estimate"):
        return
    yield from copies_left_out(final)
    if final.get("against_teacher"):
        yield "In these figures, the teacher's answers stand for the labels."
    traffic = ", ".join(f"{share:.1%}" for share in final["leaf_traffic"])
    if has_branches(final):
        yield f"Share of the images per leaf: {traffic}."
    elif len(final["leaf_traffic"]) > 1:
        title = "Images that each look answers, cheapest first" if "params" in final else "Images on each route"
        yield f"{title}: {traffic}."
    if "second_branch" in final:
        yield "With second branches over {probability:g}: {accuracy:.2%} at {macs:,} MACs.".format(
            **final["second_branch"]
        )
    if "balanced_accuracy" in final:
        yield "Balanced accuracy: {balanced_accuracy:.2%}. Calibration error: {calibration_error:.3f}.".format(**final)
    if "group_accuracy" in final:
        yield (
            f"The group of classes that it is sure of holds the true class for {final['group_accuracy']:.1%} of the "
            f"images. For {final['group_single']:.1%}, that group is a single class."
        )
    if "unknown" in final:
        yield "It calls {unknown:.1%} of the images unknown.".format(**final)


def seen_subjects(final: Final) -> list[str]:
    """A warning if the figures are of subjects that the model has learned from."""
    if final.get("no_estimate"):
        return [
            "There is no estimate of the accuracy. In most classes or in each, the images look like one clip or one "
            "subject, and a score on those says nothing of new subjects. For an estimate, add a second clip or subject "
            "to each class, or a test split. If the images do show different subjects, say so with --subject-column."
        ]
    if "shared_subjects" not in final:
        return []
    shared = final["shared_subjects"]
    count = f"{shared['images']:,} of the {final['images']:,}"
    if shared["images"] == final["images"]:
        count = f"All {final['images']:,}"
    split = "" if final["split"] == "all" else f"{final['split']} "
    sentences = [
        f"{count} {split}images {'show' if shared['stated'] else 'seem to show'} a training subject, such as the same "
        f"clip, part or patient, so expect less {score_name(final)} on new subjects."
    ]
    if shared["accuracy_without"] is not None:
        sentences.append(f"On the other {final['images'] - shared['images']:,} it is {shared['accuracy_without']:.1%}.")
    sentences.append("For a fair figure, keep each subject's images in one split.")
    if not shared["stated"]:
        sentences.append("If the images only look alike, state their subjects with --subject-column.")
    return [" ".join(sentences)]


def copies_left_out(final: Final) -> list[str]:
    """What was done about images that repeat the training images, or look as if they did."""
    lines = []
    copies = final.get("copies_left_out")
    if copies:
        images = "image(s)" if final["split"] == "all" else f"{final['split']} image(s)"
        lines.append(f"{copies:,} {images} were left out of these figures, as copies of training images.")
    if "look_alikes" in final and "shared_subjects" not in final:
        count = final["look_alikes"]["images"]
        without = final["look_alikes"]["accuracy_without"]
        line = f"{count:,} of the {final['images']:,} images look like training images, and may show the same subjects."
        lines.append(line if without is None else f"{line} Without them, the {score_name(final)} is {without:.2%}.")
    return lines
