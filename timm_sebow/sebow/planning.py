"""From the flags of `search` and `train` to a plan: every default is chosen and every value checked here."""

from dataclasses import replace

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models import get_pretrained_cfg
from torch import nn

from ..core.checkpoint import Checkpoint
from ..core.labels import stated_names
from ..core.mothers import check_registered, is_ours
from ..core.recall import recall_targets
from ..core.routed import RoutedModel
from ..core.targets import drop_calibration
from ..core.topology import Topology
from ..data.decoding import find_pixel_range
from ..data.pictures import data_config
from ..data.splits import Data
from ..errors import InputError, as_input_error, summary
from ..runs.saved.loading import as_model
from ..runs.saved.rebuilding import check_rebuilds, why_not_rebuilt
from ..runs.settings import typed_as
from ..training.step import check_divisible
from . import defaults
from .budget import costliest_tree, spend, usual_budget
from .exits import with_exits
from .mothers.blueprint import SMALL_IMAGE
from .network import Network
from .plan import SearchPlan, TrainingPlan, TrainPlan
from .recall import check_takes_bias
from .recipes import resolve_recipe
from .settings import SearchConfig, TrainConfig, TrainingConfig
from .sizes import default_img_size, is_sized, may_have_exits, sees_whole_image, tree_spec, typical_side
from .spec import TreeSpec
from .starting import own_module
from .tree import Tree
from .widening import widen

# What timm's models raise when an argument or an input size does not suit them.
_MODEL_ERRORS = (AssertionError, RuntimeError, TypeError, ValueError)


def plan_search(config: SearchConfig, data: Data, parts: int) -> SearchPlan:
    receiver = config.receiver or defaults.RECEIVER[config.recipe]
    spec, learners, exit_budget = _search_space(config, data, receiver)
    search_width = _search_width(config, spec)
    sections = config.sections
    if sections is None and spec.width and len(spec.width) > 1:
        sections = len(spec.width)
    supernet = replace(spec, width=search_width).supernet(learners, sections, receiver).resolved()
    meta_model = supernet.meta_model()
    search_recipe = resolve_recipe(config, data, meta_model, spec.img_size, config.search_epochs, search=True)
    chosen = {
        "mother": spec.mother,
        "width": spec.width,
        "search_width": search_width,
        "search_epochs": search_recipe.epochs,
        "sections": len(meta_model.counts),
        "learners": meta_model.counts,
        "receiver": receiver,
    }

    # No selected tree is larger than the supernet, so a batch that suits it suits them all.
    shared = _shared_plan(config, data, meta_model, spec.img_size, chosen, exit_budget)
    chain = Topology.chain(len(meta_model.counts))
    plan = SearchPlan(
        **vars(shared),
        spec=spec.shaped(chain).resolved(),
        supernet=supernet,
        search_recipe=replace(search_recipe, crops=shared.recipe.crops),
    )
    if config.max_params is not None:
        smallest = plan.shaped(chain).params()
        if smallest > config.max_params:
            raise InputError(
                f"Even a chain of this width has {smallest:,} parameters, more than --max-params "
                f"{config.max_params:,}: lower --width."
            )
    check_divisible(plan.recipe.batch_size, parts)
    return plan


def plan_train(config: TrainConfig, data: Data, parts: int) -> TrainPlan:
    if config.init is not None:
        plan = _plan_tuning(config, data)
    elif isinstance(config.model, nn.Module):
        plan = _plan_module(config, data)
    elif config.model:
        plan = _plan_named(config, data, config.model)
    else:
        plan = _plan_tree(config, data)
    check_divisible(plan.recipe.batch_size, parts)
    return plan


def _search_space(config: SearchConfig, data: Data, receiver: str) -> tuple[TreeSpec, list[int] | None, int | None]:
    """The tree at its width, the supernet's learners per section, and the budget that exits are to keep."""
    spec = tree_spec(config, data)
    learners = list(config.learners) if config.learners else None
    exits = may_have_exits(config, data, spec)
    plain = spec.learner == "plain"
    many = len(data.splits["train"]) >= defaults.MANY_IMAGES
    has_usual_budget = exits and plain and many and not is_sized(config)
    if config.max_macs is None and not has_usual_budget:
        return spec, learners, None

    spec = _for_budget(config, spec)
    counts = spec.supernet(learners, config.sections, receiver).meta_model().counts
    if exits and plain and not learners and len(counts) > 3:
        counts = [1, *counts[:-1]]  # A later first split gives the exits more to learn from.
        learners = counts
    costliest = costliest_tree(counts)
    if config.max_macs is None:
        spec = replace(spec, width=[defaults.FIRST_WIDTH * part for part in defaults.GROWTH[: len(counts)]])
        width, exit_budget = spend(spec, costliest, usual_budget(spec, costliest), given=True, exits=exits)
    else:
        width, exit_budget = spend(spec, costliest, config.max_macs, given=bool(config.width), exits=exits)
    return replace(spec, width=width), learners, exit_budget


def _for_budget(config: TrainingConfig, spec: TreeSpec) -> TreeSpec:
    """The paper's senders would spend much of a small budget."""
    return replace(spec, sender="pooled") if config.recipe == "fast" and not config.sender else spec


def _search_width(config: SearchConfig, spec: TreeSpec) -> list[int] | None:
    if config.search_width:
        return list(config.search_width)
    if not spec.width:
        return None
    if config.recipe == "fast" and spec.learner == "plain":
        return [min(filters, max(16, filters // 24 * 8)) for filters in spec.width]
    return list(spec.width)


def _plan_tree(config: TrainConfig, data: Data) -> TrainPlan:
    spec = replace(tree_spec(config, data), topology=config.topology, exits=config.exits)
    exit_budget = None
    if config.max_macs is not None:
        spec = _for_budget(config, spec)
        topology = spec.meta_model().topology
        exits = may_have_exits(config, data, spec) and not topology.exits
        width, exit_budget = spend(spec, topology, config.max_macs, given=config.width is not None, exits=exits)
        spec = replace(with_exits(spec, topology) if exit_budget else spec, width=width)
    meta_model = spec.meta_model()
    chosen = {
        "mother": spec.mother,
        "width": spec.width,
        "topology": meta_model.topology.parents,
        "exits": None if exit_budget else meta_model.topology.exits,
    }
    shared = _shared_plan(config, data, meta_model, spec.img_size, chosen, exit_budget)
    return TrainPlan(**vars(shared), spec=spec.resolved())


def _plan_named(config: TrainConfig, data: Data, tagged: str) -> TrainPlan:
    name = check_registered("model", tagged)
    arguments = (config.model_kwargs or {}) | {"model_name": tagged, "num_classes": len(data.class_names)}
    with as_input_error(f"Cannot build {name}", *_MODEL_ERRORS):
        if config.img_size:
            img_size = config.img_size
        elif config.pretrained:
            img_size = resolve_model_data_config(timm.create_model(**arguments))["input_size"][-1]
        else:
            img_size = default_img_size(config, data)
        if is_ours(name) or getattr(get_pretrained_cfg(tagged), "fixed_input_size", False):
            arguments["img_size"] = img_size
        model = timm.create_model(**arguments).eval()

    shared = _plan_classifier(config, data, model, name, img_size)
    if is_ours(name):
        arguments |= model.model_args()
    return TrainPlan(**vars(shared), model=arguments)


def _plan_module(config: TrainConfig, data: Data) -> TrainPlan:
    model = own_module(config.model, len(data.class_names))
    built_for = model.pretrained_cfg.get("input_size") if config.pretrained else None
    img_size = config.img_size or (built_for[-1] if built_for else default_img_size(config, data))
    shared = _plan_classifier(config, data, model, type(model).__name__, img_size)
    reason = why_not_rebuilt(model)
    if reason and config.push_to_hub:
        raise InputError(f"This model cannot be published, as {reason}.")
    return TrainPlan(**vars(shared))


def _plan_classifier(config: TrainConfig, data: Data, model: nn.Module, name: str, img_size: int) -> TrainingPlan:
    shared = _shared_plan(config, data, model, img_size, {})
    try:
        with torch.no_grad():
            shape = model(torch.zeros(1, *shared.config["input_size"])).shape
    except (*_MODEL_ERRORS, AttributeError) as error:
        raise InputError(
            f"{name} does not run on {img_size}-pixel images ({summary(error)}): change --img-size."
        ) from error
    if shape != (1, len(data.class_names)):
        raise InputError(f"{name} is not a classifier of {len(data.class_names)} classes: it gives {list(shape[1:])}.")
    if config.recall:
        check_takes_bias(model)
    return shared


def _plan_tuning(config: TrainConfig, data: Data) -> TrainPlan:
    model = as_model(config.init, copy=True).to("cpu", torch.float32)
    if not isinstance(model, RoutedModel) or model.is_cascade:
        raise InputError(
            "--init takes a trained tree or deep forest. To add images to a look tree, use `sebow fit --reuse`."
        )
    check_rebuilds(model)
    drop_calibration(model)
    img_size = config.img_size or resolve_model_data_config(model)["input_size"][-1]
    if config.width:
        if not isinstance(model, Tree):
            raise InputError("--width widens a tree, and --init names a deep forest.")
        widen(model, config.width)
    if config.recall:
        check_takes_bias(model)
    own_crop = config.crop is None and stated_names(model) == data.class_names
    shared = _shared_plan(config, data, model, img_size, {}, own_crop=own_crop)
    return TrainPlan(**vars(shared), model={"img_size": img_size})


def _shared_plan(
    config: TrainingConfig,
    data: Data,
    meta_model: nn.Module,
    img_size: int,
    chosen: dict[str, object],
    exit_budget: int | None = None,
    own_crop: bool = False,
) -> TrainingPlan:
    """
    Args:
        chosen: The flags that the caller has settled.
        own_crop: Whether the model goes on seeing the part of an image that it was trained on.
    """
    recall_targets(config.recall, data.class_names)
    if (config.loss or config.loss_weights()) and not isinstance(meta_model, Network):
        raise InputError("Your own loss, and the weights of the loss's terms, are for SeBoW's trees.")
    inputs = data_config(meta_model)
    if isinstance(config.mother, Checkpoint):
        own = config.mother.config
        inputs |= {"mean": own["mean"], "std": own["std"], "interpolation": own["interpolation"]}
        inputs["pixel_range"] = own["pixel_range"]
        chosen = {**chosen, "mother": config.mother.name}
    whole = inputs["crop_mode"] == "squash" if own_crop else sees_whole_image(config)
    # Small images are shifted, which moves their edges out of sight. A pretrained model learns as well without that.
    crops = typical_side(data, whole) > SMALL_IMAGE or (whole and config.pretrained)
    exits = bool(exit_budget or (isinstance(meta_model, Tree) and meta_model.topology.exits))
    recipe = replace(resolve_recipe(config, data, meta_model, img_size, config.epochs, exits=exits), crops=crops)

    inputs["input_size"] = [inputs["input_size"][0], img_size, img_size]
    inputs["pixel_range"] = inputs["pixel_range"] or find_pixel_range(data.splits["train"])
    if not own_crop:
        inputs["crop_mode"] = "squash" if whole else "center"
        inputs["crop_pct"] = defaults.CENTRE_CROP if crops and not whole else 1.0

    flip = False if config.flip is None and not data.flip else config.flip
    settings = config.requested() | {
        "epochs": recipe.epochs,
        "batch_size": recipe.batch_size,
        "lr": recipe.lr,
        "img_size": img_size,
        "crop": "whole" if whole else "centre",
        "flip": typed_as("flip", flip),
        "balance": typed_as("balance", recipe.balance),
    }
    return TrainingPlan(
        settings={**settings, **chosen}, config=inputs, recipe=recipe, flip=flip, exit_budget=exit_budget
    )
