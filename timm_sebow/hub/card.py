"""The `README.md` of a saved model, from its measured results."""

import json
import re
from collections.abc import Sequence
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from timm.models import get_pretrained_cfg
from torch import nn

from ..data.pictures import STEPS
from ..forest import DeepForest
from ..models import LookTree, Network, Tree
from ..progress import printable
from ..reports.looks import looks_table
from ..reports.overview import describe
from ..reports.results import comparisons, results_table, was_searched

PICTURE = "tree.svg"
_BULKY = ("class_traffic", "channels", "hierarchy")
_LOCAL = "local-dir:path/to/this/folder"
_USE = """## Use

The model needs the timm-sebow package, whose import registers it with timm.

```python
import timm_sebow
import timm

model = timm.create_model("{source}", pretrained=True{inference}).eval()
print(timm_sebow.predict(model, "photo.jpg")[0].label)
{explain}```

`predict` prepares the photo as training did. To feed the model yourself, with the values of its `pretrained_cfg`:

{steps}"""
_LOOKS = (
    "A look tree shows an image to a cheap pretrained model first, and to a stronger one only if that is unsure. The "
    "picture shows the top of its tree of classes."
)
_TREE = (
    "A neural tree sends each image down one path, and runs only the nodes on it. The method is SeBoW (Chen et al., "
    '"Self-born Wiring for Neural Trees", ICCV 2021).'
)
_FOREST = "The picture shows the first levels of one of the trees, with the classes that its leaves have counted."
_LEGEND = "Boxes give their share of the validation images, and the classes of which a third or more pass through."
_EXITS = (
    "An image leaves at an exit if that solver is sure enough of it. Past an exit, a class's share is of its images "
    "that remain."
)


def write_card(
    model: nn.Module, class_names: Sequence[str] | None, metrics: dict[str, Any] | None = None, source: str = _LOCAL
) -> str:
    """`metrics` is the run's `metrics.json`. Without it, the card states no results.

    Users' names appear escaped, or as JSON strings in a code block, so nothing in them can become markup.
    """
    title, routed = describe(model), hasattr(model, "set_inference")
    metadata = ModelCardData(library_name="timm", pipeline_tag="image-classification", tags=["timm", "timm-sebow"])
    parts = [f"# {title}"]
    if isinstance(model, Tree) and not model.topology.is_chain:
        parts += [_TREE, f"![{title}]({PICTURE})", *[_LEGEND] * bool(model.class_traffic)]
        parts += [_EXITS] * bool(model.exit_margins())
    elif isinstance(model, LookTree):
        parts += [_LOOKS, f"![{title}]({PICTURE})", _mothers(metadata, [look.mother for look in model.looks])]
    elif isinstance(model, Network | DeepForest):
        parts += [f"![{title}]({PICTURE})", *[_FOREST] * isinstance(model, DeepForest)]
    if metrics:
        add_results(metadata, title, metrics)
        parts += [
            "## Results",
            results_table(metrics["final"]),
            *comparisons(metrics),
            *([looks_table(metrics["looks"]), _fitting(metrics)] if "looks" in metrics else [_training(metrics)]),
        ]
        if metrics["settings"].get("inherit"):
            parts.append(_lineage(metadata, metrics["settings"]))
        parts += [_credit(credit)] if (credit := metrics["data"]["credit"]) else []
    else:
        parts.append("No results were measured for these weights.")

    use = {
        "source": source,
        "inference": ', inference="single_path"' * routed,
        "explain": 'print(timm_sebow.explain(model, "photo.jpg"))\n' * routed,
        "steps": "\n".join(f"{number}. {_text(step)}" for number, step in enumerate(STEPS, start=1)),
    }
    facts = {"classes": class_names} | getattr(model, "model_args", dict)()
    entries = (f'  "{key}": {_json(value)}' for key, value in facts.items() if key not in _BULKY)
    parts += [_USE.format(**use), "## Classes and architecture", "```json\n{\n" + ",\n".join(entries) + "\n}\n```"]
    return f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(parts) + "\n"


def add_results(metadata: ModelCardData, name: str, metrics: dict[str, Any]) -> None:
    """The Hub's `model-index`."""
    final, data = metrics["final"], printable(metrics["data"]["name"])
    metadata.model_name = name
    metadata.eval_results = [
        EvalResult(
            task_type="image-classification",
            dataset_type=data,
            dataset_name=data,
            dataset_split=final["split"],
            metric_type="accuracy",
            metric_name=f"Accuracy, {path.replace('_', '-')}",
            metric_value=round(final[f"accuracy_{path}"], 4),
        )
        for path in ("single_path", "multi_path")
    ]


def for_repository(card: Any, repo_id: str, license: str | None, data_credit: str | None) -> ModelCard:
    """A card, perhaps edited by its owner, with the repository's name and what the owner has stated."""
    text = re.sub(r'(?<=timm\.create_model\(")[^"\n]*', f"hf-hub:{repo_id}", card.text, count=1)
    if data_credit and _credit(data_credit) not in text:
        text += f"\n{_credit(data_credit)}\n"
    if card.data.eval_results:
        card.data.model_name = repo_id.split("/")[-1]
    card.data.license = license or card.data.license
    return ModelCard(f"---\n{card.data.to_yaml()}\n---\n{text}")


def _training(metrics: dict[str, Any]) -> str:
    settings, hardware = metrics["settings"], metrics["hardware"]
    pretrained = any(re.fullmatch("pretrained.*=True", pair) for pair in settings.get("model_kwargs") or ())
    start = "Fine-tuned" if pretrained or settings.get("init") or settings.get("inherit") else "Trained"
    searched = f" A search of {settings['search_epochs']} epoch(s) chose the topology." if was_searched(metrics) else ""
    cutout = f", with Cutout of {side}" if (side := settings.get("cutout")) else ""
    epochs = len(metrics["curves"]) if "narrowing" in metrics else settings["epochs"]
    epochs = epochs or len(metrics.get("teacher", ()))  # The tree is then its fine-tuned mother.
    how = f"{start} with timm-sebow's `{settings['recipe']}` recipe for {epochs} epoch(s)"
    return (
        f"{how if epochs else 'Only its solvers were fitted'}, on "
        f"{metrics['images']['train']:,} images of {_text(metrics['data']['name'])} at {settings['img_size']} pixels"
        f"{cutout} (seed {settings['seed']}, {_text(str(hardware['name']))}).{searched}"
    )


def _fitting(metrics: dict[str, Any]) -> str:
    return (
        f"Its solvers were fitted on {metrics['images']['train']:,} images of {_text(metrics['data']['name'])}, and "
        f"the times are of {_text(str(metrics['hardware']['name']))}."
    )


def _mothers(metadata: ModelCardData, names: Sequence[str]) -> str:
    cfgs: dict[str, Any] = {name: get_pretrained_cfg(name) for name in names}
    metadata.base_model = [cfg.hf_hub_id for cfg in cfgs.values() if getattr(cfg, "hf_hub_id", None)] or None
    credits = (f"`{name}` (licence: {getattr(cfg, 'license', None) or 'not stated'})" for name, cfg in cfgs.items())
    return f"It holds the weights of timm's {' and '.join(credits)}."


def _lineage(metadata: ModelCardData, settings: dict[str, Any]) -> str:
    cfg: Any = get_pretrained_cfg(settings["mother"])
    name = ".".join(filter(None, [settings["mother"].partition(".")[0], cfg.tag]))
    metadata.base_model = cfg.hf_hub_id
    taught = " It was fine-tuned on the same images first, and taught the tree." if settings.get("distill") else ""
    return f"The learners began with the weights of timm's `{name}` (licence: {cfg.license or 'not stated'}).{taught}"


def _credit(credit: str) -> str:
    return f"Data credit: {_text(credit)}"


def _text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]~|$]", r"\\\g<0>", printable(text)).replace("&", "&amp;").replace("<", "&lt;")


def _json(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False))
