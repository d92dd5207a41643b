"""The steps that `search` and `train` share."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..core.held_out import HeldOut
from ..core.recall import recall_targets
from ..core.routed import RoutedModel
from ..core.symmetry import Symmetry
from ..core.targets import drop_calibration
from ..data.batches import open_sets
from ..data.copies import look_alike_figures
from ..files import read_json, write_json
from ..progress import say
from ..runs.job import Job, Made
from ..runs.reports.results import final_figures
from ..training.evaluation import Measured, Predictions
from ..training.loop import Trainer
from .calibration import calibrate, fit_exits
from .growth import train_model
from .inheriting import fall_back_on_mother, load_mother, study_mother
from .plan import TrainingPlan
from .recall import meet_recall
from .settings import TrainingConfig
from .spec import TreeSpec
from .teachers import load_teacher, prepare_teacher
from .tree import Tree
from .views import describe_views, probe_views

TrainingJob = Job[TrainingConfig, TrainingPlan]
Json = dict[str, Any]


def start_trainer(job: TrainingJob, pretrained: nn.Module | None = None) -> Trainer:
    """Read the images, and then take the run's folder.

    Args:
        pretrained: The timm model whose features show which views of an image keep its class, if the plan leaves
            that open.
    """
    plan = job.plan
    config = job.config
    accelerator = job.accelerator
    pixel_range = plan.config.get("pixel_range")
    if pixel_range:
        say("Images of more than 8 bits are read as running from {:g} to {:g}.".format(*pixel_range))
    sets = open_sets(
        job.data,
        plan.config,
        config.workers,
        True,
        checked=job.resuming,
        crops=plan.recipe.crops,
        accelerator=accelerator,
    )
    job.claim()
    job.metrics["recipe"] = asdict(plan.recipe)

    trainer = Trainer(
        accelerator,
        sets,
        plan.config,
        bool(plan.flip),
        config.seed,
        job.folder.checkpoints,
        config.checkpoint_seconds,
        loss=config.loss,
    )
    if plan.flip is not None:
        return trainer

    stored = decided_once(job, job.folder.views, lambda: probe_views(trainer, pretrained, plan.recipe)._asdict())
    views = Symmetry(**stored)
    say(describe_views(views))
    job.metrics["views"] = views._asdict()
    return replace(trainer, flip=views.mirror, turns=views.turns)


def start_for_tree(job: TrainingJob, spec: TreeSpec) -> tuple[Trainer, nn.Module | None, nn.Module | None]:
    """The trainer, the pretrained mother that a new tree inherits from, and its teacher. It may have neither."""
    given = load_teacher(job.config.teacher, job.data.class_names, job.plan.config)
    probed = load_mother(job.config, spec) if job.config.inherit else None
    trainer = start_trainer(job, probed.backbone if probed else None)
    trainer.expect("tree", spec.meta_model(), job.plan.recipe)
    teacher = prepare_teacher(trainer, given, job.plan.recipe)
    if probed is None:
        return trainer, None, teacher
    mother, own_teacher = study_mother(job, trainer, spec, probed)
    return trainer, mother, teacher or own_teacher


def train_tree(
    job: TrainingJob, trainer: Trainer, tree: Tree, spec: TreeSpec, mother: nn.Module | None, teacher: nn.Module | None
) -> Made:
    """Train a new tree of this `spec`, set its exits, and measure it."""
    plan = job.plan
    train_and_record(job, trainer, tree, teacher)
    if mother is not None:
        fall_back_on_mother(job, trainer, tree, mother, plan.recipe)
    if plan.exit_budget:
        tree = fit_exits(trainer, tree, spec, plan.recipe, plan.exit_budget)
    return finish(job, trainer, tree)


def train_and_record(job: TrainingJob, trainer: Trainer, model: nn.Module, teacher: nn.Module | None) -> None:
    """Train the run's own model in place, and add its epochs to the metrics."""
    curve = train_model(trainer, model, job.plan.recipe, teacher, trained=job.config.inherit)
    job.metrics["curves"] = job.metrics.get("curves", []) + curve
    if job.plan.recipe.keep_best:
        job.metrics["kept_epoch"] = curve[-1]["best_epoch"]


def finish(job: TrainingJob, trainer: Trainer, model: nn.Module) -> Made:
    """Calibrate a tree, meet the recall targets, and measure the model."""
    plan = job.plan
    drop_calibration(model)
    findings, index = calibrate(job, trainer, model, plan.recipe) if isinstance(model, Tree) else (None, None)
    targets = recall_targets(job.config.recall, job.data.class_names)
    if targets:
        job.metrics["recall"] = meet_recall(trainer, model, targets, plan.recipe)

    predictions = trainer.predict_split(model, "validation", plan.recipe)
    measured = Measured("validation", job.data.splits["validation"], predictions)
    if isinstance(model, RoutedModel) and predictions.solvers:
        model.record_traffic(predictions.class_traffic())

    split = trainer.final_split
    figures = predictions.figures()
    job.metrics["validation_error"] = _sampling_error(predictions, trainer.sets["validation"].subjects)
    if split != "validation":
        job.metrics["validation"] = {key: figures[key] for key in ("per_class_accuracy", "per_class_images")}
        predictions = trainer.predict_split(model, split, plan.recipe)
    job.metrics["final"] = final_figures(model, plan.config["input_size"], split, predictions.figures())
    right = predictions["rank_single_path"] == 0
    job.metrics["final"] |= look_alike_figures(
        job.folder.path, job.data.splits[split], right, plan.config.get("pixel_range")
    )
    return Made(model, plan.config, measured, findings, index)


def _sampling_error(predictions: Predictions, subjects: Tensor) -> dict[str, float]:
    held_out = HeldOut.of_split(predictions["labels"], subjects, predictions.classes)
    right = predictions["rank_single_path"] == 0
    return {"subjects": len(subjects.unique()), "standard_error": held_out.accuracy_error(right)}


def decided_once(job: TrainingJob, path: Path, decide: Callable[[], Json]) -> Json:
    """A choice that rests on measurements is stored, as on other hardware a resumed run might make another."""
    if not path.exists():
        decision = decide()
        if job.accelerator.is_main_process:
            write_json(path, decision)
    job.accelerator.wait_for_everyone()
    return read_json(path)
