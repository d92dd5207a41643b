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
from .inheriting import start_from_mother
from .plan import TrainPlan
from .planning import plan_train
from .probing import adapt_batch_norm, start_from_probe
from .settings import TrainConfig
from .spec import TreeSpec
from .starting import hold_out_validation, own_module, resume, with_own_mother
from .steps import finish, start_for_tree, start_trainer, train_and_record, train_tree
from .teachers import Teacher, load_teacher, prepare_teacher
from .widening import widen

TrainJob = Job[TrainConfig, TrainPlan]


def train(job: TrainJob) -> Made:
    """A phase that is checkpointed is not done again, so a rerun resumes."""
    if job.plan.spec:
        return _train_new_tree(job, job.plan.spec)
    teacher = load_teacher(job.config.teacher, job.data.class_names, job.plan.config)
    return _train_model(job, teacher) if job.config.init is None else _fine_tune(job, teacher)


def _train_new_tree(job: TrainJob, spec: TreeSpec) -> Made:
    trainer, mother, teacher = start_for_tree(job, spec)
    seed_for(trainer.seed, "weights")
    tree = spec.create()
    if mother is not None:
        start_from_mother(trainer, tree, mother, job.plan.recipe)
    return train_tree(job, trainer, tree, spec, mother, teacher)


def _train_model(job: TrainJob, given: Teacher | None) -> Made:
    """`--model`."""
    plan = job.plan
    seed_for(job.config.seed, "weights")
    if isinstance(job.config.model, nn.Module):
        model = own_module(job.config.model, len(job.data.class_names))
        say(f"Its weights look {'trained, so they are fine-tuned' if job.config.pretrained else 'new'}.")
    else:
        model = timm.create_model(**plan.model or {})
    trainer = start_trainer(job, model if job.config.pretrained else None)
    teacher = prepare_teacher(trainer, given, plan.recipe)
    if job.config.pretrained:
        adapt_batch_norm(trainer, model, plan.recipe)
        start_from_probe(trainer, model, plan.recipe)

    train_and_record(job, trainer, model, teacher)
    return finish(job, trainer, model)


def _fine_tune(job: TrainJob, given: Teacher | None) -> Made:
    """`--init`."""
    plan = job.plan
    seed_for(job.config.seed, "weights")
    model = as_model(job.config.init, copy=True, **plan.model or {}).to("cpu", torch.float32)
    drop_calibration(model)
    if job.config.width:
        model = widen(model, job.config.width)
    trainer = start_trainer(job)
    teacher = prepare_teacher(trainer, given, plan.recipe)
    if stated_names(model) != job.data.class_names:
        say("The classes are not those of --init, so it gets new solvers.")
        model.reset_classifier(len(job.data.class_names))
        start_from_probe(trainer, model, plan.recipe)

    before = trainer.evaluate(model, "validation", plan.recipe)["accuracy_single_path"]
    job.metrics["before"] = {"split": "validation", "accuracy_single_path": before}
    say(f"Before fine-tuning: validation {before:.1%}.")
    train_and_record(job, trainer, model, teacher)
    return finish(job, trainer, model)


TRAIN = Method("train", with_own_mother, read_labelled, hold_out_validation, plan_train, resume, train)
