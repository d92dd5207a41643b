"""A run's settings with every default chosen and every value checked, before any long work starts."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models import get_pretrained_cfg
from torch import nn

from ..data.batches import fits_in_memory
from ..data.decoding import typical_size
from ..data.splits import Data
from ..errors import InputError, summary
from ..forest import DeepForest
from ..hub.loading import load_model
from ..models import Network, Tree
from ..models.labels import stated_names
from ..mothers import SMALL_IMAGE, check_registered
from ..reports.costs import count_params
from ..topology import Topology
from ..training import recipes
from ..training.recipes import Recipe
from ..training.widening import widen
from .settings import RunSettings, SearchSettings, TrainSettings


@dataclass(frozen=True)
class Plan:
    """
    Args:
        settings: Each flag's value, chosen or given.
        config: timm's data config for the model.
        model: `timm.create_model`'s arguments for the model to train. A search adds the topology.
        supernet: The same for the supernet.
    """

    settings: dict[str, Any]
    config: dict[str, Any]
    model: dict[str, Any]
    recipe: Recipe
    supernet: dict[str, Any] | None = None
    search_recipe: Recipe | None = None

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Plan":
        parsed: dict[str, Any] = {name: Recipe(**value[name]) for name in ("recipe", "search_recipe") if value[name]}
        return cls(**value | parsed)

    def excess(self, topology: Topology) -> str | None:
        """Why a search may not keep this tree, if it may not."""
        # The information term gives each leaf classes of its own, so further leaves would get no traffic.
        if self.recipe.information and len(topology.solvers) > self.model["num_classes"]:
            return "more leaves than classes"
        budget = self.settings["max_params"]
        if budget and count_params(timm.create_model(**self.model, topology=topology, device="meta")) > budget:
            return "more parameters than --max-params"
        return None


def plan_search(settings: SearchSettings, data: Data) -> Plan:
    img_size = settings.img_size or default_img_size(data, settings.recipe)
    recipe = _recipe(settings, data, img_size, settings.epochs)
    model = _tree_args(settings, data, img_size)
    budget = settings.param_budget()
    receiver = settings.receiver or recipes.RECEIVER[settings.recipe]
    width = model["width"]
    narrow = [min(each, max(16, each // 24 * 8)) for each in width] if settings.recipe == "fast" else width
    search_width = list(settings.search_width or narrow)
    supernet = model | {
        "model_name": "sebow_supernet",
        "width": search_width,
        "receiver": receiver,
        "learners": list(settings.learners) if settings.learners else None,
        "sections": len(width) if settings.sections is None and len(width) > 1 else settings.sections,
    }
    sketch = timm.create_model(**supernet, device="meta")
    supernet |= sketch.model_args()
    search = _recipe(settings, data, img_size, settings.search_epochs, search=True)
    chosen = {
        "mother": model["mother"],
        "width": width,
        "search_width": search_width,
        "search_epochs": search.epochs,
        "sections": len(sketch.counts),
        "learners": sketch.counts,
        "receiver": receiver,
        "max_params": budget,
    }
    chain = timm.create_model(**model, topology=Topology.chain(len(sketch.counts)), device="meta")
    smallest = count_params(chain)
    if budget is not None and smallest > budget:
        raise InputError(
            f"Even a chain of this width has {smallest:,} parameters, more than --max-params {budget:,}: lower --width."
        )
    model |= {name: value for name, value in chain.model_args().items() if name != "topology"}
    plan = _plan(settings, data, sketch, model, recipe, img_size, chosen)
    return replace(plan, supernet=supernet, search_recipe=search)


def plan_training(settings: TrainSettings, data: Data) -> Plan:
    if settings.init is not None:
        return _plan_fine_tuning(settings, settings.init, data)
    if settings.model is not None:
        return _plan_named_model(settings, settings.model, data)
    img_size = settings.img_size or default_img_size(data, settings.recipe)
    recipe = _recipe(settings, data, img_size, settings.epochs)
    shape = {name: _json(name, getattr(settings, name)) for name in ("topology", "exits")}
    model = _tree_args(settings, data, img_size) | shape
    sketch = timm.create_model(**model, device="meta")
    chosen = {name: model[name] for name in ("mother", "width")}
    chosen |= {"topology": sketch.topology.parents, "exits": sketch.topology.exits}
    return _plan(settings, data, sketch, model | sketch.model_args(), recipe, img_size, chosen)


def _plan_named_model(settings: TrainSettings, tagged: str, data: Data) -> Plan:
    name = check_registered("model", tagged)
    model = settings.model_arguments() | {"model_name": tagged, "num_classes": len(data.class_names)}
    pretrained = model.get("pretrained") or model.get("pretrained_backbone")
    try:
        own_size = resolve_model_data_config(timm.create_model(**model))["input_size"][-1] if pretrained else None
        img_size = settings.img_size or own_size or default_img_size(data, settings.recipe)
        ours = timm.models.model_entrypoint(name).__module__.startswith("timm_sebow.")
        if ours or getattr(get_pretrained_cfg(tagged), "fixed_input_size", False):
            model["img_size"] = img_size
        sketch = timm.create_model(**model).eval()
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot build {name}: {summary(error)}.") from error
    try:
        with torch.no_grad():
            shape = sketch(torch.zeros(1, 3, img_size, img_size)).shape
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} does not run on {img_size}-pixel images ({summary(error)}): change --img-size."
        ) from error
    if shape != (1, len(data.class_names)):
        raise InputError(f"{name} is not a classifier.")

    recipe = _recipe(settings, data, img_size, settings.epochs)
    if pretrained:
        recipe = recipes.for_pretrained(recipe, settings.epochs, settings.lr)
    elif not isinstance(sketch, Network):  # Not every architecture takes a smaller input than it was built for.
        recipe = replace(recipe, small_images=0.0)
    return _plan(settings, data, sketch, model | (sketch.model_args() if ours else {}), recipe, img_size, {})


def _plan_fine_tuning(settings: TrainSettings, source: str, data: Data) -> Plan:
    model = load_model(source)
    if not isinstance(model, Tree | DeepForest) or model.in_chans != 3:
        raise InputError(f"--init takes a trained tree or deep forest for RGB images, and {source} is not one.")
    img_size = settings.img_size or resolve_model_data_config(model)["input_size"][-1]
    recipe = _recipe(settings, data, img_size, settings.epochs)
    if isinstance(model, Tree):
        recipe = replace(recipe, small_images=0.0, as_chain=0.0, lr=settings.lr or recipe.lr / 4)
        if settings.width:
            widen(model, settings.width)
    elif settings.width:
        raise InputError("--width widens a tree, and --init names a deep forest.")
    else:
        recipe = recipes.for_pretrained(recipe, settings.epochs, settings.lr)
    return _plan(settings, data, model, {"img_size": img_size}, recipe, img_size, {})


def create_model(plan: Plan, class_names: list[str], **extra: Any) -> nn.Module:
    """The model to train, with new weights or those of `--init`."""
    if not plan.settings.get("init"):
        return timm.create_model(**plan.model | extra)
    tree: Any = load_model(plan.settings["init"], **plan.model)
    if plan.settings["width"]:
        tree = widen(tree, plan.settings["width"])
    if stated_names(tree) != class_names:
        tree.reset_classifier(len(class_names))
    return tree


def default_img_size(data: Data, recipe: str) -> int:
    """The images' own size, within limits: from scratch, few images cannot teach what large ones would add."""
    count = len(data.splits["train"])
    limit = 224 if recipe == "paper" or count >= 100_000 else 128 if count >= 20_000 else SMALL_IMAGE
    return max(16, min(limit, typical_size(data.splits["train"])))


def _recipe(settings: RunSettings, data: Data, img_size: int, epochs: int | None, search: bool = False) -> Recipe:
    count = len(data.splits["train"])
    recipe = recipes.choose(settings.recipe, count, img_size, search, epochs, settings.batch_size, settings.lr)
    return recipe if search else replace(recipe, cutout=settings.cutout or 0)


def _tree_args(settings: RunSettings, data: Data, img_size: int) -> dict[str, Any]:
    wide = settings.recipe == "paper" or len(data.splits["train"]) >= 10_000
    return {
        "model_name": "sebow_tree",
        "mother": settings.mother or "vgg13",
        "width": list(settings.width or [96 if wide else 48]),
        "img_size": img_size,
        "num_classes": len(data.class_names),
    }


def _plan(
    settings: RunSettings,
    data: Data,
    sketch: nn.Module,
    model: dict[str, Any],
    recipe: Recipe,
    img_size: int,
    chosen: dict[str, Any],
) -> Plan:
    # In memory, training sees the whole centre square. Streamed, it sees random crops, which look larger.
    whole = fits_in_memory(data, img_size, img_size) or img_size <= SMALL_IMAGE
    config = resolve_model_data_config(sketch) | {
        "input_size": [3, img_size, img_size],
        "crop_pct": 1.0 if whole else 0.875,
        "crop_mode": "center",
    }
    chosen = chosen | {
        "epochs": recipe.epochs,
        "batch_size": recipe.batch_size,
        "lr": recipe.lr,
        "img_size": img_size,
        "flip": settings.flip or ("yes" if data.flip else "no"),
    }
    return Plan(settings.requested() | chosen, config, model, recipe)


def _json(name: str, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"--{name} must be a list of lists in quotes, such as '[[0],[0,0]]', not {text[:60]!r}."
        ) from error
