"""The `README.md` of a saved model: what it is, how it scores, how to use it, and how it was made."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from timm.models import get_pretrained_cfg
from torch import nn

from ...data.pictures import STEPS
from ...progress import printable
from ..reports.overview import Overview, overview_of
from ..reports.results import Metrics, has_branches, results_table, score_name
from ..reports.summary import summary_of

PICTURE = "tree.svg"
MOST_CLASSES = 100
_TEMPLATE = Path(__file__).with_name("card_template.md")
_LOCAL = "local-dir:path/to/this/folder"
# The Hub rejects a card whose `dataset.type` is not of this form.
_DATASET_ID = re.compile(r"(?:[\w-]+/)?[\w.-]+", re.ASCII)


def write_card(
    model: nn.Module,
    class_names: Sequence[str] | None,
    metrics: Metrics | None = None,
    source: str = _LOCAL,
    title: str | None = None,
    made: str | None = None,
) -> str:
    """A model's card. Users' names appear escaped, or as JSON in a code block, so none can become markup.

    Args:
        metrics: Its run's `metrics.json`. Without it, the card states no results.
        source: What `timm.create_model` loads it by.
        title, made: Markdown, in place of the heading and of the sentence on its run.
    """
    metadata = ModelCardData(library_name="timm", pipeline_tag="image-classification", tags=["timm", "timm-sebow"])
    overview = overview_of(model)
    about = _about(overview)
    results = []
    history = [made] if made else []
    mothers = list(overview.pretrained_mothers)
    if metrics:
        summary = summary_of(metrics)
        add_results(metadata, overview.summary if source == _LOCAL else source, metrics)
        about = [*(f"**{warning}**" for warning in summary.warnings()), *about]
        results = [results_table(summary.final), *summary.comparisons(), *summary.tables()]
        history = history or summary.history()
        mothers += summary.pretrained_mothers()
    if mothers:
        history.append(_lineage(metadata, mothers))
    if metrics and metrics["data"]["credit"]:
        history.append(_credit(metrics["data"]["credit"]))

    listed = class_names is not None and len(class_names) <= MOST_CLASSES
    card = ModelCard.from_template(
        metadata,
        str(_TEMPLATE),
        title=title or _title(overview, metrics),
        about=list(filter(None, about)),
        results=results,
        source=source,
        routed=hasattr(model, "set_inference"),
        steps=[markdown_text(step) for step in STEPS],
        classes=printable(json.dumps(class_names, ensure_ascii=False)) if listed else None,
        made=history,
    )
    return card.content


def add_results(metadata: ModelCardData, name: str, metrics: Metrics) -> None:
    """Put a run's accuracy into a card's `model-index`, under this name."""
    final = summary_of(metrics).final
    if final.get("no_estimate"):
        return
    data = printable(metrics["data"]["name"])
    titles = {"single_path": score_name(final).capitalize()}
    if has_branches(final):
        titles = {"single_path": "Accuracy, single-path", "multi_path": "Accuracy, multi-path"}
    metadata.model_name = name
    metadata.eval_results = [
        EvalResult(
            task_type="image-classification",
            dataset_type=_dataset_type(data),
            dataset_name=data,
            dataset_split=final["split"],
            metric_type="agreement" if final.get("against_teacher") else "accuracy",
            metric_name=title,
            metric_value=round(final[f"accuracy_{path}"], 4),
        )
        for path, title in titles.items()
    ]


def for_repository(card: ModelCard, repo_id: str, license: str | None, data_credit: str | None) -> ModelCard:
    """A card as it is published. It may be from an older release, or edited by its owner."""
    text = re.sub(r'(?<=timm\.create_model\(")[^"\n]*', f"hf-hub:{repo_id}", card.text, count=1)
    if data_credit and _credit(data_credit) not in text:
        text += f"\n{_credit(data_credit)}\n"
    for result in card.data.get("eval_results") or ():
        result.dataset_type = _dataset_type(str(result.dataset_type))
        card.data["model_name"] = repo_id.split("/")[-1]
    if license:
        card.data["license"] = license
    return ModelCard(f"---\n{card.data.to_yaml()}\n---\n{text}")


def _dataset_type(name: str) -> str:
    """The data's name if it can be an id, and else the Hub's word for a folder of images."""
    return name if _DATASET_ID.fullmatch(name) else "imagefolder"


def _title(overview: Overview, metrics: Metrics | None) -> str:
    return f"{overview.title} for {markdown_text(metrics['data']['name'])}" if metrics else overview.title


def _about(overview: Overview) -> list[str]:
    if not overview.draw:
        return list(overview.introduction)
    caption = [*overview.caption, "The shares are of held-out images."] if overview.counts_images else overview.caption
    return [*overview.introduction, f"![{overview.summary}]({PICTURE})", " ".join(caption)]


def training_images(metrics: Metrics) -> str:
    return f"{metrics['images']['train']:,} images of {markdown_text(metrics['data']['name'])}"


def _lineage(metadata: ModelCardData, mothers: Sequence[str]) -> str:
    """Credit the timm models whose weights the model started from, in words and as its `base_model`."""
    credits = []
    hub_ids = []
    for mother in mothers:
        cfg = get_pretrained_cfg(mother)
        name = ".".join(filter(None, [mother.partition(".")[0], getattr(cfg, "tag", None)]))
        credits.append(f"`{name}` (licence: {getattr(cfg, 'license', None) or 'not stated'})")
        if getattr(cfg, "hf_hub_id", None):
            hub_ids.append(cfg.hf_hub_id)
    metadata.base_model = hub_ids[0] if len(hub_ids) == 1 else hub_ids or None
    return f"It started from the weights of timm's {' and '.join(credits)}."


def _credit(credit: str) -> str:
    return f"Data credit: {markdown_text(credit)}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]~|$]", r"\\\g<0>", printable(text)).replace("&", "&amp;").replace("<", "&lt;")
