"""Train a given tree or any timm model, or fine-tune a trained tree."""

import timm
import torch
from torch import nn

from ..core.labels import stated_names
from ..core.targets import drop_calibration
from ..progress import say
from ..runs.inputs import read_labelled
from ..runs.job import Job, Made
from ..runs.run import Method
from ..runs.saved.loading import as_model
from ..training.loop import seed_for
from ..training.teacher import Teacher
from .calibration import fit_exits
from .inheriting import fall_back_on_mother, load_mother, start_from_mother, study_mother
from .plan import TrainPlan
from .planning import plan_train
from .probing import adapt_batch_norm, start_from_probe
from .settings import TrainConfig
from .spec import TreeSpec
from .starting import hold_out_validation, own_module, resume, with_own_mother
from .steps import finish, start_trainer, train_and_record
from .teachers import load_teacher, prepare_teacher
from .widening import widen


def train(job: Job[TrainConfig, TrainPlan]) -> Made:
    """A phase that is checkpointed is not done again, so a rerun resumes."""
    plan = job.plan
    teacher = load_teacher(job.config.teacher, job.data.class_names, plan.config)
    if plan.spec:
        return _train_new_tree(job, plan, plan.spec, teacher)
    if job.config.init is not None:
        return _fine_tune(job, plan, teacher)
    return _train_model(job, plan, teacher)


def _train_new_tree(job: Job[TrainConfig, TrainPlan], plan: TrainPlan, spec: TreeSpec, given: Teacher | None) -> Made:
    probed = load_mother(job.config, spec) if job.config.inherit else None
    trainer = start_trainer(job, plan, probed.backbone if probed else None)
    trainer.expect("tree", spec.meta_model(), plan.recipe)
    teacher = prepare_teacher(trainer, given, plan.recipe)

    seed_for(trainer.seed, "weights")
    tree = spec.create()
    if probed:
        mother, own_teacher = study_mother(job, trainer, plan, spec, probed)
        teacher = teacher or own_teacher
        start_from_mother(trainer, tree, mother, plan.recipe)

    train_and_record(job, trainer, tree, plan.recipe, teacher)
    if probed:
        fall_back_on_mother(job, trainer, tree, mother, plan.recipe)
    if plan.exit_budget:
        tree = fit_exits(trainer, tree, spec, plan.recipe, plan.exit_budget)
    return finish(job, trainer, tree, plan)


def _train_model(job: Job[TrainConfig, TrainPlan], plan: TrainPlan, given: Teacher | None) -> Made:
    """`--model`."""
    seed_for(job.config.seed, "weights")
    if isinstance(job.config.model, nn.Module):
        model = own_module(job.config.model, len(job.data.class_names))
        say(f"Its weights look {'trained, so they are fine-tuned' if job.config.pretrained else 'new'}.")
    else:
        model = timm.create_model(**plan.model or {})
    trainer = start_trainer(job, plan, model if job.config.pretrained else None)
    teacher = prepare_teacher(trainer, given, plan.recipe)
    if job.config.pretrained:
        adapt_batch_norm(trainer, model, plan.recipe)
        start_from_probe(trainer, model, plan.recipe)

    train_and_record(job, trainer, model, plan.recipe, teacher)
    return finish(job, trainer, model, plan)


def _fine_tune(job: Job[TrainConfig, TrainPlan], plan: TrainPlan, given: Teacher | None) -> Made:
    """`--init`."""
    seed_for(job.config.seed, "weights")
    model = as_model(job.config.init, copy=True, **plan.model or {}).to("cpu", torch.float32)
    drop_calibration(model)
    if job.config.width:
        model = widen(model, job.config.width)
    trainer = start_trainer(job, plan)
    teacher = prepare_teacher(trainer, given, plan.recipe)
    if stated_names(model) != job.data.class_names:
        say("The classes are not those of --init, so it gets new solvers.")
        model.reset_classifier(len(job.data.class_names))
        start_from_probe(trainer, model, plan.recipe)

    before = trainer.evaluate(model, "validation", plan.recipe).accuracy_single_path
    job.metrics["before"] = {"split": "validation", "accuracy_single_path": before}
    say(f"Before fine-tuning: validation {before:.1%}.")
    train_and_record(job, trainer, model, plan.recipe, teacher)
    return finish(job, trainer, model, plan)


TRAIN = Method("train", with_own_mother, read_labelled, hold_out_validation, plan_train, resume, train)
