"""A run's settings with every default chosen and every value checked, before any long work starts."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models import get_pretrained_cfg

from ..config.training import SearchConfig, TrainConfig, TrainingConfig
from ..data.decoding import find_pixel_range, typical_size
from ..data.pictures import data_config
from ..data.splits import Data
from ..errors import InputError, summary
from ..forest import DeepForest
from ..heads.exits import with_exits
from ..hub.loading import as_model
from ..models import Tree
from ..models.spec import TreeSpec
from ..mothers import SMALL_IMAGE, check_registered, is_ours
from ..topology import Topology
from ..training import recipes
from ..training.recipes import Recipe
from ..training.widening import widen
from .budget import GROWTH, dearest_tree, spend, usual_budget
from .defaults import FIRST_WIDTH, Narrowing, default_img_size, may_have_exits, narrowing, resolve_recipe, tree_spec


@dataclass(frozen=True)
class Plan:
    """
    Args:
        settings: Each flag's value, chosen or given.
        config: The model's data config.
        spec: The tree to train, unless it is `--model` or `--init`. A search adds the topology.
        model: For those two, `timm.create_model`'s arguments.
        learners: How far copied learners are narrowed, in words.
        exit_budget: The mean MACs that the tree's exits are to keep, if it is to have any.
        from_probe: Whether the model starts from a linear probe on its pretrained features.
        narrowing: How the run finds the width, if it does. `spec` and `supernet` then have the mother's own.
    """

    settings: dict[str, Any]
    config: dict[str, Any]
    recipe: Recipe
    spec: TreeSpec | None = None
    model: dict[str, Any] | None = None
    supernet: TreeSpec | None = None
    search_recipe: Recipe | None = None
    learners: str | None = None
    exit_budget: int | None = None
    from_probe: bool = False
    narrowing: Narrowing = None

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Plan":
        parsed: dict[str, Any] = {name: Recipe(**value[name]) for name in ("recipe", "search_recipe") if value[name]}
        parsed |= {name: TreeSpec.from_json(value[name]) for name in ("spec", "supernet") if value.get(name)}
        return cls(**value | parsed)

    def shaped(self, topology: Topology) -> TreeSpec:
        """The tree of a selected topology."""
        assert self.spec
        return with_exits(self.spec, topology) if self.exit_budget else self.spec.shaped(topology)

    def excess(self, topology: Topology) -> str | None:
        """Why a search may not keep this tree, if it may not."""
        spec, budget = self.shaped(topology), self.settings["max_params"]
        # The information term gives each leaf classes of its own, so further leaves would get no traffic.
        if self.recipe.information and len(topology.solvers) > spec.num_classes:
            return "more leaves than classes"
        return "more parameters than --max-params" if budget and spec.params() > budget else None


def plan_run(config: SearchConfig | TrainConfig, data: Data, processes: int = 1) -> Plan:
    if isinstance(config, SearchConfig):
        plan = _plan_search(config, data)
    else:
        plan = (_plan_tuning if config.init is not None else _plan_named if config.model else _plan_tree)(config, data)
    if plan.recipe.batch_size < 2 * processes:
        raise InputError(f"{processes} processes need a --batch-size of two images or more for each.")
    return plan


def _plan_search(config: SearchConfig, data: Data) -> Plan:
    spec, learners = tree_spec(config, data), config.learners and list(config.learners)
    receiver = config.receiver or recipes.RECEIVER[config.recipe]
    exits, exit_budget, macs = may_have_exits(config, data, spec), None, config.max_macs
    if narrowing(config) == "gradual":
        learners = [1] * len(replace(spec, sections=config.sections).sketch().counts)
    many = len(data.splits["train"]) >= recipes.MANY_IMAGES and spec.learner == "plain"
    if macs is not None or (exits and many and not config.width and config.max_params is None):
        spec = replace(spec, sender="pooled" if config.recipe == "fast" else None)
        counts = spec.supernet(learners, config.sections, receiver).sketch().counts
        # A later first split gives the exits more to learn from.
        if exits and spec.learner == "plain" and not learners and len(counts) > 3:
            counts = learners = [1, *counts[:-1]]
        if macs is None:
            spec = replace(spec, width=[FIRST_WIDTH * part for part in GROWTH[: len(counts)]])
        limit = usual_budget(spec, dearest_tree(counts)) if macs is None else macs
        width, exit_budget = spend(spec, dearest_tree(counts), limit, macs is None or bool(config.width), exits)
        spec = replace(spec, width=width)

    search_width = list(config.search_width) if config.search_width else spec.width
    if not config.search_width and config.recipe == "fast" and spec.learner == "plain":
        search_width = [min(each, max(16, each // 24 * 8)) for each in spec.width or ()]
    sections = len(spec.width or ()) if config.sections is None and len(spec.width or ()) > 1 else config.sections
    supernet = replace(spec, width=search_width).supernet(learners, sections, receiver).resolved()
    sketch = supernet.sketch()
    search = resolve_recipe(config, data, sketch, spec.img_size, config.search_epochs, search=True)
    chosen = {
        "mother": spec.mother,
        "width": spec.width,
        "search_width": search_width,
        "search_epochs": search.epochs,
        "sections": len(sketch.counts),
        "learners": sketch.counts,
        "receiver": receiver,
    }
    line = Topology.chain(len(sketch.counts))
    chain = spec.shaped(line).resolved()
    # No selected tree is larger than the supernet, so a batch that suits it suits them all.
    plan = replace(_plan(config, data, sketch, spec.img_size, chosen), spec=chain, exit_budget=exit_budget)
    if config.max_params is not None and (smallest := plan.shaped(line).params()) > config.max_params:
        raise InputError(
            f"Even a chain of this width has {smallest:,} parameters, more than --max-params {config.max_params:,}: "
            "lower --width."
        )
    search = replace(search, crops=plan.recipe.crops)
    return replace(plan, supernet=supernet, search_recipe=search, learners=describe_learners(chain.sketch()))


def _plan_tree(config: TrainConfig, data: Data) -> Plan:
    spec, exit_budget = replace(tree_spec(config, data), topology=config.topology, exits=config.exits), None
    if config.max_macs is not None:
        spec = replace(spec, sender="pooled" if config.recipe == "fast" else None)
        topology = spec.sketch().topology
        exits = may_have_exits(config, data, spec) and not topology.exits
        width, exit_budget = spend(spec, topology, config.max_macs, config.width is not None, exits)
        spec = replace(with_exits(spec, topology) if exit_budget else spec, width=width)
    sketch = spec.sketch()
    chosen = {"mother": spec.mother, "width": spec.width, "topology": sketch.topology.parents}
    plan = _plan(
        config, data, sketch, spec.img_size, chosen | {"exits": None if exit_budget else sketch.topology.exits}
    )
    return replace(plan, spec=spec.resolved(), learners=describe_learners(sketch), exit_budget=exit_budget)


def describe_learners(sketch: Any) -> str | None:
    if not (copy := sketch.blueprint.copy):
        return None
    more = f", from the image shrunk to {copy.shrink_to} pixels" if copy.shrink_to else ""
    more += f", for a solver that reads a {copy.grid}×{copy.grid} grid" if copy.grid else ""
    return (
        f"copies of {copy.mother} up to {', '.join(copy.cuts)}, which put out {list(copy.width())} of its "
        f"{list(replace(copy, channels=()).width())} channels{more}. A path needs {copy.work():.0%} of its MACs."
    )


def _plan_named(config: TrainConfig, data: Data) -> Plan:
    tagged = str(config.model)
    name = check_registered("model", tagged)
    model = (config.model_kwargs or {}) | {"model_name": tagged, "num_classes": len(data.class_names)}
    pretrained = bool(model.get("pretrained") or model.get("pretrained_backbone"))
    try:
        own_size = resolve_model_data_config(timm.create_model(**model))["input_size"][-1] if pretrained else None
        img_size = config.img_size or own_size or default_img_size(data, config.recipe)
        ours = is_ours(name)
        if ours or getattr(get_pretrained_cfg(tagged), "fixed_input_size", False):
            model["img_size"] = img_size
        sketch = timm.create_model(**model).eval()
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot build {name}: {summary(error)}.") from error
    plan = _plan(config, data, sketch, img_size, {}, pretrained)
    try:
        with torch.no_grad():
            shape = sketch(torch.zeros(1, *plan.config["input_size"])).shape
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} does not run on {img_size}-pixel images ({summary(error)}): change --img-size."
        ) from error
    if shape != (1, len(data.class_names)):
        raise InputError(f"{name} is not a classifier.")
    return replace(plan, model=model | (sketch.model_args() if ours else {}), from_probe=pretrained)


def _plan_tuning(config: TrainConfig, data: Data) -> Plan:
    model = as_model(config.init, copy=True)
    if not isinstance(model, Tree | DeepForest):
        raise InputError(
            "--init takes a trained tree or deep forest. To add images to a look tree, use `sebow fit --reuse`."
        )
    img_size = config.img_size or resolve_model_data_config(model)["input_size"][-1]
    if config.width:
        if not isinstance(model, Tree):
            raise InputError("--width widens a tree, and --init names a deep forest.")
        widen(model, config.width)
    return replace(_plan(config, data, model, img_size, {}), model={"img_size": img_size})


def _plan(
    config: TrainingConfig, data: Data, sketch: Any, img_size: int, chosen: dict[str, Any], pretrained: bool = False
) -> Plan:
    recipe = resolve_recipe(config, data, sketch, img_size, config.epochs, pretrained=pretrained)
    recipe = replace(recipe, crops=typical_size(data.splits["train"]) > SMALL_IMAGE)
    own = data_config(sketch)
    # Random crops make things look larger than in the whole centre square, so a photo's is cropped a little too.
    inputs = own | {"input_size": [own["input_size"][0], img_size, img_size], "crop_mode": "center"}
    inputs |= {"crop_pct": 0.875 if recipe.crops else 1.0}
    inputs |= {"pixel_range": own["pixel_range"] or find_pixel_range(data.splits["train"])}
    settings = config.requested()
    settings |= {"epochs": recipe.epochs, "batch_size": recipe.batch_size, "lr": recipe.lr, "img_size": img_size}
    settings |= {"flip": settings["flip"] or ("yes" if data.flip else "no")}
    return Plan(settings | chosen, inputs, recipe, from_probe=config.inherit, narrowing=narrowing(config))
