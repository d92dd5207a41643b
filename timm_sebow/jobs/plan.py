"""A run's settings with every default chosen and every value checked, before any long work starts."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models import get_pretrained_cfg
from torch import nn

from ..data.batches import fits_in_memory
from ..data.splits import Data
from ..errors import InputError, summary
from ..forest import DeepForest
from ..hub.loading import load_model
from ..models import Network, Tree
from ..models.labels import stated_names
from ..mothers import SMALL_IMAGE, check_registered
from ..reports.costs import count_params
from ..search.exits import with_exits
from ..topology import Topology
from ..training import recipes
from ..training.recipes import Recipe
from ..training.widening import widen
from .budget import GROWTH, dearest_tree, spend, usual_budget
from .defaults import FIRST_WIDTH, choose_recipe, default_img_size, may_have_exits, network_recipe, tree_args
from .settings import RunSettings, SearchSettings, TrainSettings


@dataclass(frozen=True)
class Plan:
    """
    Args:
        settings: Each flag's value, chosen or given.
        config: timm's data config for the model.
        model: `timm.create_model`'s arguments for the model to train. A search adds the topology.
        supernet: The same for the supernet.
        learners: How far copied learners are narrowed, in words.
        exit_budget: The mean MACs that the tree's exits are to keep, if it is to have any.
    """

    settings: dict[str, Any]
    config: dict[str, Any]
    model: dict[str, Any]
    recipe: Recipe
    supernet: dict[str, Any] | None = None
    search_recipe: Recipe | None = None
    learners: str | None = None
    exit_budget: int | None = None

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Plan":
        parsed: dict[str, Any] = {name: Recipe(**value[name]) for name in ("recipe", "search_recipe") if value[name]}
        return cls(**value | parsed)

    def shape(self, topology: Topology) -> dict[str, Any]:
        """What a selected topology adds to `model`."""
        return with_exits(topology) if self.exit_budget else {"topology": topology.parents}

    def excess(self, topology: Topology) -> str | None:
        """Why a search may not keep this tree, if it may not."""
        # The information term gives each leaf classes of its own, so further leaves would get no traffic.
        if self.recipe.information and len(topology.solvers) > self.model["num_classes"]:
            return "more leaves than classes"
        budget = self.settings["max_params"]
        if budget and count_params(timm.create_model(**self.model | self.shape(topology), device="meta")) > budget:
            return "more parameters than --max-params"
        return None


def plan_search(settings: SearchSettings, data: Data) -> Plan:
    model = tree_args(settings, data)
    budget, macs = settings.budget("max_params"), settings.budget("max_macs")
    shape = {
        "model_name": "sebow_supernet",
        "learners": list(settings.learners) if settings.learners else None,
        "sections": settings.sections,
    }
    exits, exit_budget = may_have_exits(settings, data, model), None
    many = len(data.splits["train"]) >= recipes.MANY_IMAGES
    if macs is not None or (exits and many and not settings.width and budget is None):
        if settings.recipe == "fast":
            model["sender"] = "pooled"
        space: Any = timm.create_model(**model | shape, device="meta")
        counts = space.counts
        if (
            exits and not settings.learners and len(counts) > 3
        ):  # A later first split gives the exits more to learn from.
            counts = shape["learners"] = [1, *counts[:-1]]
        if macs is None:
            model["width"] = [FIRST_WIDTH * part for part in GROWTH[: len(counts)]]
        limit = usual_budget(model, dearest_tree(counts)) if macs is None else macs
        given = macs is None or settings.width is not None
        model["width"], exit_budget = spend(model, dearest_tree(counts), limit, given, exits)
    receiver = settings.receiver or recipes.RECEIVER[settings.recipe]
    img_size, width = model["img_size"], model["width"]
    search_width = list(settings.search_width) if settings.search_width else width
    if not settings.search_width and settings.recipe == "fast" and model["learner"] == "plain":
        search_width = [min(each, max(16, each // 24 * 8)) for each in width]
    supernet = model | shape | {"width": search_width, "receiver": receiver}
    if settings.sections is None and len(width or ()) > 1:
        supernet["sections"] = len(width)
    sketch = timm.create_model(**supernet, device="meta")
    supernet |= sketch.model_args()
    search = network_recipe(settings, data, sketch, img_size, settings.search_epochs, search=True)
    # No selected tree is larger than the supernet, so a batch that suits it suits them all.
    recipe = network_recipe(settings, data, sketch, img_size, settings.epochs)
    chosen = {
        "mother": model["mother"],
        "width": width,
        "search_width": search_width,
        "search_epochs": search.epochs,
        "sections": len(sketch.counts),
        "learners": sketch.counts,
        "receiver": receiver,
        "max_params": budget,
        "max_macs": macs,
    }
    line = Topology.chain(len(sketch.counts))
    chain = timm.create_model(**model, topology=line, device="meta")
    smallest = count_params(timm.create_model(**model | with_exits(line), device="meta") if exit_budget else chain)
    if budget is not None and smallest > budget:
        raise InputError(
            f"Even a chain of this width has {smallest:,} parameters, more than --max-params {budget:,}: lower --width."
        )
    model |= {name: value for name, value in chain.model_args().items() if name != "topology"}
    plan = _plan(settings, data, sketch, model, recipe, img_size, chosen)
    return replace(plan, supernet=supernet, search_recipe=search, learners=_learners(chain), exit_budget=exit_budget)


def plan_training(settings: TrainSettings, data: Data) -> Plan:
    if settings.init is not None:
        return _plan_fine_tuning(settings, settings.init, data)
    if settings.model is not None:
        return _plan_named_model(settings, settings.model, data)
    shape = {name: _json(name, getattr(settings, name)) for name in ("topology", "exits")}
    model = tree_args(settings, data) | shape
    img_size = model["img_size"]
    macs, exit_budget = settings.budget("max_macs"), None
    if macs is not None:
        model |= {"sender": "pooled"} if settings.recipe == "fast" else {}
        topology = cast(Tree, timm.create_model(**model, device="meta")).topology
        exits = may_have_exits(settings, data, model) and not topology.exits
        model["width"], exit_budget = spend(model, topology, macs, settings.width is not None, exits)
        model |= with_exits(topology) if exit_budget else {}
    sketch = timm.create_model(**model, device="meta")
    recipe = network_recipe(settings, data, sketch, img_size, settings.epochs)
    chosen = {name: model[name] for name in ("mother", "width")} | {"max_macs": macs}
    chosen |= {"topology": sketch.topology.parents, "exits": None if exit_budget else sketch.topology.exits}
    plan = _plan(settings, data, sketch, model | sketch.model_args(), recipe, img_size, chosen)
    return replace(plan, learners=_learners(sketch), exit_budget=exit_budget)


def _learners(sketch: Any) -> str | None:
    if not (copy := sketch.blueprint.copy):
        return None
    return (
        f"copies of {copy.mother} up to {', '.join(copy.cuts)}, which put out {list(copy.width())} of her "
        f"{list(replace(copy, channels=()).width())} channels. A path needs {copy.work():.0%} of her MACs."
    )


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

    recipe = choose_recipe(settings, data, img_size, settings.epochs)
    if pretrained:
        recipe = recipes.for_pretrained(recipe, sketch, len(data.splits["train"]), settings.epochs, settings.lr)
        recipe = replace(recipe, as_chain=0.0)
    elif not isinstance(sketch, Network):  # Not every architecture takes a smaller input than it was built for.
        recipe = replace(recipe, small_images=0.0)
    return _plan(settings, data, sketch, model | (sketch.model_args() if ours else {}), recipe, img_size, {})


def _plan_fine_tuning(settings: TrainSettings, source: str, data: Data) -> Plan:
    model = load_model(source)
    if not isinstance(model, Tree | DeepForest) or model.in_chans != 3:
        raise InputError(f"--init takes a trained tree or deep forest for RGB images, and {source} is not one.")
    img_size = settings.img_size or resolve_model_data_config(model)["input_size"][-1]
    recipe = choose_recipe(settings, data, img_size, settings.epochs)
    if settings.width:
        if not isinstance(model, Tree):
            raise InputError("--width widens a tree, and --init names a deep forest.")
        widen(model, settings.width)
    if isinstance(model, Tree) and not model.blueprint.copy:
        recipe = replace(recipe, small_images=0.0, lr=settings.lr or recipe.lr / 4)
    else:
        recipe = recipes.for_pretrained(recipe, model, len(data.splits["train"]), settings.epochs, settings.lr)
    return _plan(settings, data, model, {"img_size": img_size}, replace(recipe, as_chain=0.0), img_size, {})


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
