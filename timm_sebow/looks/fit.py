"""`fit`: cross-validate the looks, tune the cheap one where that pays, choose a tree, and measure it.

It is the same with labels and with a teacher. An `Objective` holds what differs.
"""

import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from ..core.class_tree import folder_hierarchy, given_hierarchy
from ..core.hierarchy import Hierarchy
from ..core.recall import recall_targets
from ..data.splits import Data
from ..errors import InputError
from ..runs.folder import RunFolder
from ..runs.holding_out import HeldOutRows
from ..runs.inputs import EarlierSplit, hold_out, read_labelled
from ..runs.job import Job, Made
from ..runs.photo_index import PhotoIndex
from ..runs.record import Plan
from ..runs.reports.results import final_figures
from ..runs.run import Method
from ..runs.saved.checkpoints import is_checkpoint, load_checkpoint
from ..training.evaluation import Measured
from ..training.step import check_divisible
from .agreement import check_enough
from .backbones import MOST_CLASSES
from .building import Objective, build_tree, solver_features
from .candidates import Candidate, named_looks
from .distillation import Distillation, measured_against_teacher, students_and_teacher
from .estimate import held_out_answers
from .extraction import Extractor
from .model import MAX_LOOKS
from .policy import POLICY
from .pool import POOLED, store_scans
from .records import Tuning
from .settings import FitConfig
from .steps import measured, open_extractor, with_scanned_images, without_copies
from .supervised import Supervised, affordable_looks
from .teacher_classes import read_for_teacher
from .tuning import Tuner


@dataclass(frozen=True, kw_only=True)
class FitPlan(Plan):
    """All that an unfinished fit has are features, which hold whatever the settings. So it never resumes a plan.

    Args:
        hierarchy: The user's own groups of classes.
    """

    hierarchy: Hierarchy | None


def fit(job: Job) -> Made:
    """The first process fits the tree. Any others help it to look at images, and to measure the result."""
    started = time.perf_counter()
    with job.accelerator.local_main_process_first():
        candidates = affordable_looks(job) if job.config.teacher is None else students_and_teacher(job)
    job = with_scanned_images(job, candidates[0].reading)
    job.claim()
    job = without_copies(job)
    job.metrics["policy"] = asdict(POLICY)
    seconds = job.metrics["seconds"] = {}

    made = None
    labels = None
    with open_extractor(job, candidates) as extractor:
        if job.accelerator.is_main_process:
            with extractor.leading():
                store_scans(job.data, extractor.cache)
                objective = (Supervised if job.config.teacher is None else Distillation)(job, candidates, extractor)
                made = _fit_tree(job, objective, extractor)
                labels = objective.labels if isinstance(objective, Distillation) else None
    tree, data_config, labels = broadcast_object_list([made and made.model, made and made.data_config, labels])
    made = made or Made(tree, data_config, None, None, None)

    fitted = time.perf_counter()
    held_out = next((name for name in ("test", "validation") if name in job.data.splits), None)
    if labels is not None:
        made = measured_against_teacher(job, made, labels)
    elif held_out:
        made = measured(job, made, held_out, job.data.splits[held_out])

    seconds["looking"] = extractor.seconds
    seconds["wiring"] = fitted - started - sum(seconds.values())
    seconds["measuring"] = time.perf_counter() - fitted
    final = job.metrics.get("final", {})
    job.accelerator.log({f"final/{name}": value for name, value in final.items() if isinstance(value, float)}, 1)
    return made


def _fit_tree(job: Job, objective: Objective, extractor: Extractor) -> Made:
    cv = objective.cv
    tuning, frozen = _look_to_tune(job.config, objective)

    with ExitStack() as stack:
        tuner = stack.enter_context(Tuner(job, frozen, objective.pool, extractor)) if frozen else None
        if tuner:
            objective.probes.append(tuner.probe(cv))
        choice = objective.choose()
        answers = held_out_answers(objective.cascades, choice)
        findings = objective.record(choice, answers, tuning, tuner)
        looks = [probe.candidate for probe in choice.tree.wiring]
        looks = [tuner.final() if tuner and candidate.look.tuned else candidate for candidate in looks]
        job.metrics["seconds"]["tuning"] = tuner.seconds if tuner else 0.0

    tree = build_tree(choice, looks, objective, extractor)
    data_config = looks[0].reading.tree_config(tree.looks)
    figures = answers.figures() | {"leaf_traffic": choice.tree.shares}
    estimate = final_figures(tree, data_config["input_size"], "cross-validation", figures)
    if job.config.teacher is not None:
        estimate["against_teacher"] = True
    if not objective.pool.by_subject:
        estimate["no_estimate"] = True
    job.metrics.update(cross_validation=estimate, final=estimate)

    held_out = objective.cascades.held_out
    is_held_out = np.isin(np.arange(len(objective.pool)), cv.rows[held_out.rows])
    images = extractor.images.select(is_held_out).with_labels(held_out.labels.numpy())
    rows = objective.pool.training_rows
    features = solver_features(tree, looks, rows, extractor)
    index = PhotoIndex.of(objective.data, torch.zeros(tree.num_features), rows, features)
    return Made(tree, data_config, Measured("held-out", images, answers), findings, index)


def _look_to_tune(config: FitConfig, objective: Objective) -> tuple[Tuning, Candidate | None]:
    """The cheapest look with stages, if tuning it may pay."""
    tunable = [candidate for candidate in objective.candidates if not candidate.look.classes]
    staged = [candidate for candidate in tunable if candidate.look.has_stages]
    if config.tune is False or not tunable:
        return "switched off", None
    if config.tune is True:
        return "tuned", (staged or tunable)[0]
    if not staged:
        return "no stages", None
    if len(objective.cv.folds.training_rows()) < POLICY.fewest_to_tune:
        return "few images", None
    cheap = next((probe for probe in objective.probes if probe.candidate is staged[0]), None)
    tuning = objective.whether_to_tune(cheap) if cheap else "far behind"
    return tuning, staged[0] if tuning == "tuned" else None


def _load_models(config: FitConfig) -> FitConfig:
    """The settings, with a `Checkpoint` in place of whatever names one."""
    teacher = None if config.teacher is None else load_checkpoint(config.teacher)
    looks = config.looks and tuple(load_checkpoint(look) if is_checkpoint(look) else look for look in config.looks)
    return replace(config, teacher=teacher, looks=looks)


def _read(config: FitConfig, accelerator: Accelerator) -> Data:
    if config.tune is not False:
        check_divisible(POLICY.batch_size, accelerator.gradient_accumulation_steps)
    if config.teacher is None:
        return read_labelled(config, accelerator, nested=config.hierarchy == "folders")
    return read_for_teacher(config, accelerator)


def _hold_out_if_asked(
    config: FitConfig, accelerator: Accelerator, data: Data, earlier: EarlierSplit
) -> tuple[Data, HeldOutRows | None]:
    """A fit cross-validates, and finds subjects and copies with its looks' help."""
    if config.validation_share is None or "validation" in data.splits:
        return data, None
    return hold_out(config, accelerator, data, earlier)


def _plan(config: FitConfig, data: Data, processes: int) -> FitPlan:
    """The run's record of what it is to do. Whatever can be refused without looking at an image is refused here."""
    looks = named_looks(config.looks)
    if not 1 <= len(looks) <= MAX_LOOKS:
        raise InputError(f"--looks takes 1 to {MAX_LOOKS} looks, not {len(looks)}.")
    if config.reuse and not RunFolder(config.reuse).features.is_file():
        raise InputError(f"--reuse takes the folder of an earlier fit, and {config.reuse} has no features.sqlite.")
    if len(data.class_names) > MOST_CLASSES:
        raise InputError(f"fit takes up to {MOST_CLASSES:,} classes, and {data.name} has {len(data.class_names):,}.")
    groups = _stated_hierarchy(config, data)
    if config.teacher is not None:
        agreement = config.agreement or POLICY.agreement
        check_enough(torch.arange(sum(len(data.splits[name]) for name in POOLED if name in data.splits)), agreement)
        return FitPlan(settings=config.requested() | {"agreement": agreement}, hierarchy=groups)
    if np.bincount(data.splits["train"].labels).max() < 2:
        raise InputError("No class has two training images, so there is nothing to cross-validate on.")
    recall_targets(config.recall, data.class_names, groups)
    return FitPlan(settings=config.requested() | {"looks": [str(look) for look in looks]}, hierarchy=groups)


def _stated_hierarchy(config: FitConfig, data: Data) -> Hierarchy | None:
    if config.hierarchy != "folders":
        return None if config.hierarchy is None else given_hierarchy(config.hierarchy, data.class_names)
    if not any(data.groups or ()):
        raise InputError("--hierarchy folders needs class folders inside group folders, such as birds/ibis.")
    return folder_hierarchy(data.groups or ())


FIT = Method("fit", _load_models, _read, _hold_out_if_asked, _plan, None, fit)
