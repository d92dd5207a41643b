"""A search or a training run, as named stages. What a stage has stored or checkpointed is not done again."""

from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import timm

from ..config.base import show
from ..data.batches import open_sets
from ..files import read_json, write_json
from ..hub.card import write_card
from ..hub.loading import as_model, load_model
from ..hub.saving import save_model
from ..models import Tree
from ..models.costs import cost_figures
from ..models.labels import stated_names
from ..progress import say
from ..reports.report import Surveyed
from ..reports.results import final_figures
from ..topology import Topology
from ..training.growth import train_model
from ..training.loop import Trainer
from ..training.widening import widen
from ..wiring.selection import Decision, select
from ..wiring.transfer import in_supernet, transfer
from .budget import equal_chain
from .calibration import calibrate, fit_exits
from .inheriting import choose_teacher, load_teacher, start_from_mother, start_from_probe
from .job import Job, Made
from .narrowing import narrow_at_once, narrow_gradually
from .plan import Plan
from .state import Run


def run_stages(job: Job) -> Made:
    config, plan, accelerator = job.config, Plan.from_json(job.plan), job.accelerator
    if plan.learners and not plan.narrowing:
        say(f"Learners: {plan.learners}")
    if plan.config.get("pixel_range"):
        say("Images of more than 8 bits are read as running from {:g} to {:g}.".format(*plan.config["pixel_range"]))
    teacher = load_teacher(config.teacher, job.data.class_names, plan.config)
    sets = open_sets(job.data, plan.config, config.workers, True, job.resuming, plan.recipe.crops)
    job.claim()
    if config.log_with:
        accelerator.project_configuration.logging_dir = str(job.folder.path / "logs")
        accelerator.init_trackers("timm-sebow", {name: show(value) for name, value in plan.settings.items()})
    flip, checkpoints = plan.settings["flip"] == "yes", job.folder.checkpoints
    run = Run(
        job, plan, Trainer(accelerator, sets, plan.config, flip, config.seed, checkpoints, config.checkpoint_seconds)
    )
    run.trainer.teacher = teacher
    job.metrics["recipe"] = asdict(plan.recipe)
    for stage in GRADUAL_STAGES if plan.narrowing == "gradual" else STAGES:
        stage(run)
    return Made(run.model, run.plan.config, run.surveyed, run.findings, run.index)


def forecast(run: Run) -> None:
    """For the time left. Until a tree is selected, it counts as a chain."""
    plan, trainer = run.plan, run.trainer
    if plan.supernet and plan.search_recipe and not run.job.folder.selection.exists():
        trainer.expect("search", plan.supernet.sketch(), plan.search_recipe)
    for phase in ("tree", *["baseline"] * bool(plan.settings.get("baseline"))) if plan.spec else ():
        trainer.expect(phase, plan.spec.sketch(), plan.recipe)  # type: ignore[union-attr]


def search(run: Run) -> None:
    """Train the supernet and select. The outcome is stored, so that a resumed run cannot select another tree."""
    plan, trainer, folder = run.plan, run.trainer, run.job.folder
    if not (plan.supernet and plan.search_recipe):
        return
    if folder.selection.exists():
        searched = read_json(folder.selection)
        say(f"search: done already, with the topology {searched['topology']}.")
        trainer.skip(plan.search_recipe.epochs)
    else:
        run.seed("supernet weights")
        supernet = plan.supernet.create()
        if plan.settings.get("inherit"):
            start_from_mother(run, supernet)
        curve = trainer.fit("search", supernet, plan.search_recipe)
        # Both statistics are the same in every process: reach is gathered from all, and weights are kept in step.
        reach = [curve[-1]["node_reach"][start:stop] for start, stop in pairwise(supernet.starts[1:])]
        selection = select(reach, curve[-1]["wiring"], plan.excess)
        say(selection.describe(exits=bool(plan.exit_budget)))
        survey = trainer.survey(supernet, "validation", plan.search_recipe)
        searched = {
            "topology": selection.topology.parents,
            "decisions": list(map(asdict, selection.decisions)),
            "class_reach": survey.class_reach(),
            "curve": curve,
        }
        final = final_figures(supernet, plan.config["input_size"], "validation", survey.figures())
        settings = run.job.metrics["settings"] | {"epochs": plan.search_recipe.epochs}
        _save_beside(run, supernet, folder.supernet, {"settings": settings, "final": final})
        if trainer.accelerator.is_main_process:
            write_json(folder.selection, searched)
        trainer.accelerator.wait_for_everyone()
    curves = searched.pop("curve")
    run.job.metrics.update(search_recipe=asdict(plan.search_recipe), curves=curves, selection=searched)


def keep_supernet(run: Run) -> None:
    """Every search has a supernet and a selection. With one learner in each section, they are the tree's own chain."""
    if not (run.plan.supernet and run.plan.search_recipe and run.spec):
        return
    size = {name: getattr(run.spec, name) for name in ("width", "cuts", "channels", "shrink_to", "grid")}
    supernet = replace(run.plan.supernet, **size, learners=run.model.counts, sections=None).create()
    supernet.learners.load_state_dict(run.model.learners.state_dict())
    for key, solver in supernet.solvers.items():
        solver.load_state_dict({name: getattr(run.model.solvers[key], name) for name in ("weight", "bias")})
    selection = select([[1.0]] * (len(supernet.counts) - 1), supernet.wiring())
    if run.trainer.accelerator.is_main_process and not run.job.folder.supernet.exists():
        names = run.job.data.class_names
        save_model(supernet, run.job.folder.supernet, names, run.plan.config, write_card(supernet, names))
    searched = {"topology": selection.topology.parents, "decisions": list(map(asdict, selection.decisions))}
    searched["class_reach"] = [[1.0] * supernet.num_classes] * len(supernet.counts)
    run.job.metrics.update(search_recipe=asdict(run.plan.search_recipe), selection=searched)


def initialise(run: Run) -> None:
    """The model to train: new, inherited, or that of `--init`."""
    plan, searched = run.plan, run.job.metrics.get("selection")
    run.seed("weights")
    if plan.spec:
        run.spec = plan.shaped(Topology(searched["topology"])) if searched else plan.spec
        run.model = run.spec.create()
        if plan.settings.get("inherit") and searched:
            decisions = [Decision(**each) for each in searched["decisions"]]
            transfer(load_model(run.job.folder.supernet), run.model, in_supernet(decisions))
            start_from_probe(run, run.model, only_exits=True)
        elif plan.settings.get("inherit"):
            start_from_mother(run, run.model)
    elif plan.settings.get("init"):
        _initialise_from_trained(run)
    else:
        run.model = timm.create_model(**plan.model or {})
        start_from_probe(run, run.model)


def _initialise_from_trained(run: Run) -> None:
    plan, names = run.plan, run.job.data.class_names
    model = as_model(run.job.config.init, copy=True, **plan.model or {})
    run.model = model = widen(model, plan.settings["width"]) if plan.settings["width"] else model
    if stated_names(model) != names:
        say("The classes are not those of --init, so it gets new solvers.")
        model.reset_classifier(len(names))
        start_from_probe(run, model, always=True)
    before = run.trainer.evaluate(model, "validation", plan.recipe).accuracy_single_path
    run.job.metrics["before"] = {"split": "validation", "accuracy_single_path": before}
    say(f"Before fine-tuning: validation {before:.1%} single-path.")


def fit(run: Run) -> None:
    curve = train_model(run.trainer, run.model, run.plan.recipe, trained=bool(run.plan.settings.get("inherit")))
    run.job.metrics["curves"] = run.job.metrics.get("curves", []) + curve


def measure(run: Run) -> None:
    model, trainer, recipe = run.model, run.trainer, run.plan.recipe
    survey = trainer.survey(model, "validation", recipe)
    if isinstance(model, Tree):
        model.class_traffic = survey.class_traffic()
        run.surveyed = Surveyed("validation", run.job.data.splits["validation"], survey)
    result = trainer.evaluate(model, "test", recipe) if run.split == "test" else survey.figures()
    run.job.metrics["final"] = final_figures(model, run.plan.config["input_size"], run.split, result)


def baseline(run: Run) -> None:
    """`--baseline`: the chain that costs what the tree does, trained as the tree was."""
    plan, trainer, folder, input_size = run.plan, run.trainer, run.job.folder, run.plan.config["input_size"]
    if not (plan.settings.get("baseline") and plan.spec and run.surveyed):
        return
    if run.model.topology.is_chain:
        say("baseline: there is none to train, as the tree is a chain itself.")
        return
    # Stored, since on other hardware a resumed run's traffic, and so its MACs, may differ a little.
    if trainer.accelerator.is_main_process and not folder.baseline_args.exists():
        macs = cost_figures(run.model, input_size, run.surveyed.survey.figures().leaf_traffic)["macs_single_path"]
        write_json(folder.baseline_args, asdict(equal_chain(plan.spec, macs)))
    trainer.accelerator.wait_for_everyone()
    run.seed("baseline weights")
    chain = plan.spec.from_json(asdict(plan.spec) | read_json(folder.baseline_args)).create()
    if plan.settings.get("inherit"):
        start_from_mother(run, chain)
    curve = trainer.fit("baseline", chain, plan.recipe)
    final = final_figures(chain, input_size, run.split, trainer.evaluate(chain, run.split, plan.recipe))
    _save_beside(run, chain, folder.baseline, {"final": final})
    run.job.metrics["baseline"] = {"width": list(chain.blueprint.width), "curves": curve, "final": final}


def _save_beside(run: Run, model: Any, path: Any, own: dict[str, Any]) -> None:
    """A model that is not the run's result, with a card of its own."""
    if run.trainer.accelerator.is_main_process and not path.exists():
        names, shared = run.job.data.class_names, {k: v for k, v in run.job.metrics.items() if k != "selection"}
        save_model(model, path, names, run.plan.config, write_card(model, names, shared | own))


STAGES: tuple[Callable[[Run], None], ...] = (
    forecast,
    choose_teacher,
    narrow_at_once,
    search,
    initialise,
    fit,
    fit_exits,
    calibrate,
    measure,
    baseline,
)
GRADUAL_STAGES = (choose_teacher, narrow_gradually, calibrate, keep_supernet, measure, baseline)
