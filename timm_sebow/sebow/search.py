"""SeBoW: train a supernet, select a tree from it, and train that tree."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from torch import nn

from ..core.costs import cost_figures
from ..core.recall import recall_targets
from ..core.topology import Topology
from ..progress import say
from ..runs.inputs import read_labelled
from ..runs.job import Job, Made
from ..runs.reports.results import final_figures
from ..runs.run import Method
from ..runs.saved.card import write_card
from ..runs.saved.loading import load_model
from ..runs.saved.saving import save_model
from ..training.loop import Trainer, seed_for
from .budget import equal_chain
from .inheriting import start_from_mother
from .plan import SearchPlan
from .planning import plan_search
from .probing import start_from_probe
from .recall import meet_recall
from .selection import Decision, Reach, Selection, Wiring, select_by_reach, select_tree
from .settings import SearchConfig
from .spec import TreeSpec
from .starting import hold_out_validation, resume, with_own_mother
from .steps import Json, decided_once, start_for_tree, train_tree
from .supernet import Supernet
from .transfer import in_supernet, transfer
from .tree import Tree

SearchJob = Job[SearchConfig, SearchPlan]


def search(job: SearchJob) -> Made:
    """A step whose outcome is stored or checkpointed is not done again, so a rerun resumes."""
    plan = job.plan
    trainer, mother, teacher = start_for_tree(job, plan.spec)
    if job.config.baseline:
        trainer.expect("baseline", plan.spec.meta_model(), plan.recipe)

    searched = _search_supernet(job, trainer, mother, teacher)
    spec = plan.shaped(Topology(searched["topology"], searched["exits"]))
    tree = _selected_tree(job, trainer, spec, searched)
    made = train_tree(job, trainer, tree, spec, mother, teacher)

    if job.config.baseline:
        _train_baseline(job, trainer, made.model, mother, teacher)
    return made


def _search_supernet(job: SearchJob, trainer: Trainer, mother: nn.Module | None, teacher: nn.Module | None) -> Json:
    """The outcome is stored, so that a resumed run cannot select another tree."""
    is_done = job.folder.selection.exists()
    searched = decided_once(job, job.folder.selection, partial(_train_and_select, job, trainer, mother, teacher))
    searched.setdefault("exits", [])  # Older runs lack them.
    if is_done:
        say(f"search: done already, with the topology {searched['topology']}.")
        trainer.logged_epochs += job.plan.search_recipe.epochs
    job.metrics["search_recipe"] = asdict(job.plan.search_recipe)
    job.metrics["curves"] = searched.pop("curve")
    job.metrics["selection"] = searched
    return searched


def _train_and_select(job: SearchJob, trainer: Trainer, mother: nn.Module | None, teacher: nn.Module | None) -> Json:
    """What `selection.json` holds. A user's rule gives no `decisions`."""
    plan = job.plan
    recipe = plan.search_recipe
    seed_for(trainer.seed, "supernet weights")
    supernet = plan.supernet.create()
    if mother is not None:
        start_from_mother(trainer, supernet, mother, plan.recipe)
    curve = trainer.fit("search", supernet, recipe, teacher=teacher)

    selection = _select(job.config, trainer, plan, supernet)
    say(selection.describe(exits=bool(plan.exit_budget)))

    predictions = trainer.predict_split(supernet, "validation", recipe)
    final = final_figures(supernet, plan.config["input_size"], "validation", predictions.figures())
    settings = job.metrics["settings"] | {"epochs": recipe.epochs}
    _save_beside(job, supernet, job.folder.supernet, {"settings": settings, "final": final})
    return {
        "topology": selection.topology.parents,
        "decisions": [asdict(decision) for decision in selection.decisions],
        "curve": curve,
        "class_reach": predictions.class_reach(),
        "exits": selection.topology.exits,
    }


def _select(config: SearchConfig, trainer: Trainer, plan: SearchPlan, supernet: Supernet) -> Selection:
    """Every process reads all the validation images, and so selects the same tree."""
    decisions: list[Decision] = []

    def within_limits(reach: Reach, wiring: Wiring) -> Topology:
        selection = select_by_reach(reach, wiring, partial(_excess, plan, config.max_params))
        decisions.extend(selection.decisions)
        return selection.topology

    recipe = plan.search_recipe
    batches = trainer.over("validation", recipe).batches(torch.arange(len(trainer.sets["validation"])))
    tree = select_tree(supernet, batches, config.select or within_limits, recipe.balance)
    return Selection(tree.topology, decisions)


def _excess(plan: SearchPlan, max_params: int | None, topology: Topology) -> str | None:
    """Why a search may not keep this tree, if it may not."""
    # The information term gives each leaf classes of its own, so further leaves would get no traffic.
    if plan.recipe.information and len(topology.solvers) > plan.spec.num_classes:
        return "more leaves than classes"
    if max_params and plan.shaped(topology).params() > max_params:
        return "more parameters than --max-params"
    return None


def _selected_tree(job: SearchJob, trainer: Trainer, spec: TreeSpec, searched: Json) -> Tree:
    """With new weights, as in the paper. An inherited tree takes the supernet's."""
    seed_for(trainer.seed, "weights")
    tree = spec.create()
    if not job.config.inherit:
        return tree
    transfer(load_model(job.folder.supernet), tree, in_supernet([Decision(**each) for each in searched["decisions"]]))
    start_from_probe(trainer, tree, job.plan.recipe, only_exits=True)
    return tree


def _train_baseline(
    job: SearchJob, trainer: Trainer, tree: Tree, mother: nn.Module | None, teacher: nn.Module | None
) -> None:
    """The chain that costs what the tree does, trained as the tree was."""
    plan = job.plan
    if tree.topology.is_chain:
        say("baseline: there is none to train, as the tree is a chain itself.")
        return
    input_size = plan.config["input_size"]

    def chain_of_equal_cost() -> dict[str, object]:
        traffic = trainer.evaluate(tree, "validation", plan.recipe)["leaf_traffic"]
        return asdict(equal_chain(plan.spec, cost_figures(tree, input_size, traffic)["macs_single_path"]))

    arguments = decided_once(job, job.folder.baseline_args, chain_of_equal_cost)
    seed_for(trainer.seed, "baseline weights")
    chain = TreeSpec.from_json(asdict(plan.spec) | arguments).create()
    if mother is not None:
        start_from_mother(trainer, chain, mother, plan.recipe)
    curve = trainer.fit("baseline", chain, plan.recipe, teacher=teacher)
    targets = recall_targets(job.config.recall, job.data.class_names)
    if targets:
        meet_recall(trainer, chain, targets, plan.recipe)

    split = trainer.final_split
    final = final_figures(chain, input_size, split, trainer.evaluate(chain, split, plan.recipe))
    _save_beside(job, chain, job.folder.baseline, {"final": final})
    job.metrics["baseline"] = {"width": list(chain.blueprint.width), "curves": curve, "final": final}


def _save_beside(job: SearchJob, model: nn.Module, path: Path, own_metrics: dict[str, object]) -> None:
    """A model that is not the run's result, with a card of its own."""
    if not job.accelerator.is_main_process or path.exists():
        return
    names = job.data.class_names
    shared = {key: value for key, value in job.metrics.items() if key not in ("selection", "kept_epoch", "recall")}
    save_model(model, path, names, job.plan.config, write_card(model, names, shared | own_metrics))


SEARCH = Method("search", with_own_mother, read_labelled, hold_out_validation, plan_search, resume, search)
