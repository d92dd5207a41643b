"""A run's work: search, select, train, measure and save. What is done already is skipped."""

from dataclasses import asdict
from itertools import pairwise
from typing import Any

import timm
import torch

from ..data.splits import Data
from ..files import read_json, write_json
from ..hub.card import write_card
from ..hub.deployment import deploy
from ..hub.loading import load_model
from ..hub.saving import save_model
from ..models import Tree
from ..reports.costs import cost_figures
from ..reports.report import write_report
from ..reports.results import final_figures
from ..search.extraction import carry_over
from ..search.selection import Decision, select
from ..topology import Topology
from ..training.growth import train_model
from ..training.loop import Trainer, derive_seed
from .baseline import train_baseline
from .exits import fit_exits
from .folder import RunFolder
from .inheriting import start_from_mother, train_teacher
from .plan import Plan, create_model


def complete(trainer: Trainer, plan: Plan, data: Data, folder: RunFolder, header: dict[str, Any]) -> dict[str, Any]:
    """Returns `header` with the curves and the final figures, as written to `metrics.json`."""
    inherits = bool(plan.settings.get("inherit"))
    if teacher := plan.settings.get("teacher"):
        trainer.teacher = deploy(load_model(teacher), precision="fp32")
    elif plan.recipe.distill:
        header = header | {"teacher": train_teacher(trainer, plan)}
    searched = _search(trainer, plan, data, folder, header) if plan.search_recipe else None
    torch.manual_seed(derive_seed(trainer.seed, "weights"))
    model = create_model(plan, data.class_names, **plan.shape(Topology(searched["topology"])) if searched else {})
    if inherits and searched:
        trainer.accelerator.wait_for_everyone()
        carry_over(load_model(str(folder.supernet)), model, [Decision(**each) for each in searched["decisions"]])
    elif inherits:
        start_from_mother(trainer, plan, model)
    curve = train_model(trainer, model, plan.recipe, trained=inherits)
    if isinstance(model, Tree) and plan.exit_budget:
        model = fit_exits(trainer, plan, data.class_names, model)

    split = "test" if "test" in trainer.sets else "validation"
    result = surveyed = baseline = None
    if isinstance(model, Tree):
        result, survey = trainer.survey(model, plan.recipe)
        model.class_traffic = survey.class_traffic(len(model.topology.solvers), model.num_classes)
        surveyed = ("validation", data.splits["validation"], survey)
        if plan.settings.get("baseline") and model.topology.is_chain:
            trainer.say("baseline: there is none to train, as the tree is a chain itself.")
        elif plan.settings.get("baseline"):
            macs = cost_figures(model, plan.config["input_size"], result.leaf_traffic)["macs_single_path"]
            baseline = train_baseline(trainer, plan, folder, header, macs, split)
    if result is None or split == "test":
        result = trainer.evaluate(model, split, plan.recipe)
    final = final_figures(model, plan.config["input_size"], split, result)
    metrics = header | {"recipe": asdict(plan.recipe), "curves": curve, "final": final}
    if baseline:
        metrics["baseline"] = baseline
    if searched and plan.search_recipe:
        metrics |= {
            "search_recipe": asdict(plan.search_recipe),
            "curves": searched["curve"] + curve,
            "selection": {name: value for name, value in searched.items() if name != "curve"},
        }
    if trainer.accelerator.is_main_process:
        write_json(folder.metrics, metrics)
        write_report(folder.report, model, plan.config["input_size"], data.class_names, metrics, surveyed)
        save_model(model, folder.tree, data.class_names, plan.config, write_card(model, data.class_names, metrics))
    trainer.accelerator.wait_for_everyone()
    return metrics


def _search(trainer: Trainer, plan: Plan, data: Data, folder: RunFolder, header: dict[str, Any]) -> dict[str, Any]:
    """Train the supernet and select. The outcome is stored, so that a resumed run cannot select another tree."""
    assert plan.supernet and plan.search_recipe
    if folder.selection.exists():
        searched = read_json(folder.selection)
        trainer.say(f"search: done already, with the topology {searched['topology']}.")
        trainer.epochs_before += plan.search_recipe.epochs
        return searched

    torch.manual_seed(derive_seed(trainer.seed, "supernet weights"))
    supernet = timm.create_model(**plan.supernet)
    if plan.settings.get("inherit"):
        start_from_mother(trainer, plan, supernet)
    curve = trainer.fit("search", supernet, plan.search_recipe)
    # Both statistics are the same in every process: reach is summed over all of them, and weights are kept in step.
    reach, starts = curve[-1]["node_reach"], supernet.starts
    selection = select(
        [reach[start:stop] for start, stop in pairwise(starts[1:])],
        curve[-1]["wiring"],
        plan.excess,
    )
    trainer.say(selection.describe(exits=bool(plan.exit_budget)))
    result, survey = trainer.survey(supernet, plan.search_recipe)
    searched = {
        "topology": selection.topology.parents,
        "decisions": list(map(asdict, selection.decisions)),
        "class_reach": survey.class_reach(supernet.num_classes),
        "curve": curve,
    }
    if trainer.accelerator.is_main_process:
        if not folder.supernet.exists():
            final = final_figures(supernet, plan.config["input_size"], "validation", result)
            settings = header["settings"] | {"epochs": plan.search_recipe.epochs}
            card = write_card(supernet, data.class_names, header | {"settings": settings, "final": final})
            save_model(supernet, folder.supernet, data.class_names, plan.config, card)
        write_json(folder.selection, searched)
    return searched
