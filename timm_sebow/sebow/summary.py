"""What `search` and `train` did, in words."""

import math
import re
from collections.abc import Iterator, Sequence

from ..runs.reports.results import Final, Metrics
from ..runs.reports.summary import SUMMARIES, RunSummary
from ..runs.saved.card import markdown_text, training_images
from .report import training_sections


class TrainingSummary(RunSummary):
    def estimate(self) -> tuple[Final | None, float | None]:
        return self.metrics.get("validation"), self.metrics.get("validation_error", {}).get("standard_error")

    def comparisons(self) -> Iterator[str]:
        metrics = self.metrics
        split = self.final["split"]
        if "baseline" in metrics:
            yield _against_chain(metrics)
        if "validation_error" in metrics and split == "validation" and not self.final.get("no_estimate"):
            sampling = metrics["validation_error"]
            yield (
                f"The validation images show {sampling['subjects']:,} subjects, so on new ones the balanced accuracy "
                f"may differ by {200 * sampling['standard_error']:.1f} points either way."
            )
        yield from super().comparisons()
        if metrics.get("probe"):
            probe = metrics["probe"]
            yield (
                f"A linear probe on the pretrained model gets {probe['accuracy'][split]:.2%} at {probe['macs']:,} MACs "
                f"({split}), and the tree {self.final['accuracy_single_path']:.2%}."
            )
        if metrics.get("before"):
            before, after = _before_and_after(metrics)
            yield f"Validation accuracy was {before:.1%} before, and is {after:.1%} after."

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        probe = self.metrics.get("probe")
        if probe and self.final["accuracy_single_path"] < probe["accuracy"][self.final["split"]]:
            yield "A linear probe on the pretrained model beats the tree, so `sebow fit` may serve you better."
        if self.metrics.get("before"):
            before, after = _before_and_after(self.metrics)
            if after < before:
                yield "Fine-tuning lowered the validation accuracy: try a lower --lr, or more images."

    def history(self) -> list[str]:
        paragraphs = [_training(self.metrics)]
        if self.metrics["settings"].get("distill"):
            paragraphs.append("The pretrained model was first fine-tuned on these images, and then taught the tree.")
        return paragraphs

    def pretrained_mothers(self) -> list[str]:
        settings = self.metrics["settings"]
        # A user's own checkpoint is named with its digest, and is none of timm's models.
        return [settings["mother"]] if settings.get("inherit") and "#" not in settings["mother"] else []

    def sections_html(self, names: Sequence[str]) -> str:
        return training_sections(self.metrics, names, _was_searched(self.metrics))


SUMMARIES.update(search=TrainingSummary, train=TrainingSummary)


def _was_searched(metrics: Metrics) -> bool:
    return "selection" in metrics and any(record["phase"] == "search" for record in metrics["curves"])


def _before_and_after(metrics: Metrics) -> tuple[float, float]:
    return metrics["before"]["accuracy_single_path"], metrics["curves"][-1]["accuracy_single_path"]


def _against_chain(metrics: Metrics) -> str:
    """A run's tree against its `--baseline`, in words."""
    tree = metrics["final"]
    chain = metrics["baseline"]["final"]
    tree_accuracy = tree["accuracy_single_path"]
    chain_accuracy = chain["accuracy_single_path"]
    gap = tree_accuracy - chain_accuracy
    variance = sum(accuracy * (1 - accuracy) for accuracy in (tree_accuracy, chain_accuracy)) / tree["images"]
    if abs(gap) > 2 * math.sqrt(variance):
        outcome = f"the {'tree' if gap > 0 else 'chain'} is better by {100 * abs(gap):.2f} points"
    else:
        outcome = f"{tree['images']:,} images cannot tell them apart"
    return (
        f"A chain trained in the same way gets {chain_accuracy:.2%} at {chain['macs_single_path']:,} MACs. The tree "
        f"gets {tree_accuracy:.2%} at {tree['macs_single_path']:,} along single paths, so {outcome}."
    )


def _training(metrics: Metrics) -> str:
    settings = metrics["settings"]
    epochs = settings["epochs"]
    if "narrowing" in metrics:  # Such a run, of release 0.5, chose its epochs as it went.
        epochs = len(metrics["curves"]) or len(metrics.get("teacher", ()))
    pretrained = any(re.fullmatch("pretrained.*=True", pair) for pair in settings.get("model_kwargs") or ())
    verb = "Fine-tuned" if pretrained or settings.get("init") or settings.get("inherit") else "Trained"
    how = f"{verb} with timm-sebow's `{settings['recipe']}` recipe for {epochs} epoch(s)"

    text = how if epochs else "Only its last linear layers were fitted"
    text += f", on {training_images(metrics)} at {settings['img_size']} pixels"
    if settings.get("cutout"):
        text += f", with Cutout of {settings['cutout']}"
    text += f" (seed {settings['seed']}, {markdown_text(str(metrics['hardware']['name']))})."
    if _was_searched(metrics):
        text += f" A search of {settings['search_epochs']} epoch(s) chose the topology."
    return text
