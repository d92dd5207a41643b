"""`fit`: find the subjects, judge the looks, tune the cheap one where that pays, choose a tree, and measure it."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor

from ..core.class_tree import folder_hierarchy, given_hierarchy
from ..core.hierarchy import Hierarchy
from ..core.recall import recall_targets
from ..data.decoding import find_pixel_range
from ..data.photo_index import PhotoIndex
from ..data.splits import Data
from ..errors import InputError
from ..progress import say
from ..runs.inputs import read_labelled
from ..runs.job import Job, Made
from ..runs.reports.answers import Measured
from ..runs.reports.results import final_figures
from ..runs.run import Method
from .building import build_tree, can_share, solver_features
from .candidates import Candidate, Reading, pretrained_candidates
from .cascades import Cascades, Option
from .choice import THRESHOLDS, Limits, best_of, buildable_options, choose, try_wirings
from .estimate import findings_of, held_out_answers
from .extraction import Extractor
from .pool import store_scans
from .recall import with_recall
from .record import points
from .records import DroppedLook, LooksRecord, Tuning
from .settings import FitConfig
from .starting import FitPlan, hold_out_if_asked, with_own_models
from .steps import (
    MAX_CLASSES,
    check_looks,
    measured,
    named_looks,
    open_extractor,
    open_tuner,
    record_seconds,
    with_scanned_images,
    with_subjects,
    without_copies,
)
from .tournament import Finalists, run_tournament
from .tuning import whether_to_tune


class Choice(NamedTuple):
    """
    Args:
        by_fold: The tree that answers for each fold's images, in the estimate.
        bias: Of every solver [K].
    """

    tree: Option
    by_fold: dict[int, Option]
    bias: Tensor


def plan_fit(config: FitConfig, data: Data, processes: int) -> FitPlan:
    """The run's record of what it is to do. Whatever can be refused without looking at an image is refused here."""
    check_looks(config)
    looks = [str(look) for look in named_looks(config)]
    if len(data.class_names) > MAX_CLASSES:
        raise InputError(f"fit takes up to {MAX_CLASSES:,} classes, and {data.name} has {len(data.class_names):,}.")
    if np.bincount(data.splits["train"].labels).max() < 2:
        raise InputError("No class has two training images, so there is nothing to cross-validate on.")
    groups = _stated_hierarchy(config, data)
    recall_targets(config.recall, data.class_names, groups)
    return FitPlan(settings=config.requested() | {"looks": looks}, hierarchy=groups)


def _stated_hierarchy(config: FitConfig, data: Data) -> Hierarchy | None:
    if config.hierarchy != "folders":
        return None if config.hierarchy is None else given_hierarchy(config.hierarchy, data.class_names)
    if not any(data.groups or ()):
        raise InputError("--hierarchy folders needs class folders inside group folders, such as birds/ibis.")
    return folder_hierarchy(data.groups or ())


def fit(job: Job) -> Made:
    """The first process fits the tree. Any others help it to look at images, and to measure the result."""
    config = job.config
    started = time.perf_counter()
    limits = Limits(len(job.data.class_names), config.max_macs, config.max_megabytes, config.threshold)
    candidates = limits.usable(_candidates(job))
    job = with_scanned_images(job, candidates[0].reading)
    job.claim()
    job = without_copies(job)

    made = None
    with open_extractor(job, candidates) as extractor:
        if job.accelerator.is_main_process:
            with extractor.leading():
                store_scans(job.data, extractor.cache)
                made = _fit_tree(job, candidates, extractor, limits)
    ((tree, data_config),) = broadcast_object_list([made and (made.model, made.data_config)])
    made = made or Made(tree, data_config, None, None, None)

    fitted = time.perf_counter()
    made = measured(job, made)
    record_seconds(job, extractor, started, fitted)
    return made


def _fit_tree(job: Job, candidates: Sequence[Candidate], extractor: Extractor, limits: Limits) -> Made:
    config = job.config
    stated = job.plan.hierarchy
    data, pool = with_subjects(job.data, candidates[0], extractor)

    finalists = run_tournament(candidates, pool, extractor, limits, config.seed)
    trial = finalists.trial
    cascades = Cascades(trial, finalists.judged, stated)
    options = try_wirings(cascades, finalists.judged, limits)

    with ExitStack() as stack:
        tuning, frozen = _look_to_tune(config, candidates, finalists, options, limits)
        if frozen:
            tuner = stack.enter_context(open_tuner(job, frozen, pool, extractor))
            tuned = tuner.judge(trial)
            options += try_wirings(cascades, [tuned, *finalists.judged], limits, including=tuned)

        options = buildable_options(
            options, limits, cache(partial(can_share, rows=trial.rows[:4], extractor=extractor))
        )
        choice = _choice(job, options, cascades, limits)
        looks = [tuner.final() if own.candidate.look.tuned else own.candidate for own in choice.tree.wiring]
        job.metrics["seconds"] = {"tuning": tuner.seconds if frozen else 0.0}

    answers = held_out_answers(cascades, choice.by_fold, choice.tree, choice.bias)
    record = _record(job, options, choice, cascades, answers["rank_single_path"] == 0)
    record["subjects"] = len(trial.held_out.subjects.unique()) if pool.by_subject else None
    record["dropped"] = [
        DroppedLook(look=look, images=count, accuracy=share) for look, count, share in finalists.dropped
    ]
    record["untried"] = finalists.untried
    record["tuning"] = tuning
    record["views"] = tuner.symmetry.names() if frozen else []

    tree = build_tree(choice.tree, looks, cascades, pool, extractor, choice.bias)
    data_config = looks[0].reading.data_config(tree.looks[0], max(tree.sizes))
    figures = replace(answers.figures(), leaf_traffic=choice.tree.shares)
    estimate = final_figures(tree, data_config["input_size"], "cross-validation", figures)
    if not pool.by_subject:
        estimate["no_estimate"] = True
    job.metrics.update({"looks": record, "cross_validation": estimate, "final": estimate})

    judged_images = extractor.images.select(np.isin(np.arange(len(pool)), trial.rows[trial.held_out.rows]))
    findings = findings_of(data, cascades, best_of(options))
    rows = pool.training_rows
    index = PhotoIndex.of(data, torch.zeros(tree.num_features), rows, solver_features(tree, looks, rows, extractor))
    return Made(tree, data_config, Measured("held-out", judged_images, answers), findings, index)


def _candidates(job: Job) -> list[Candidate]:
    pixel_range = find_pixel_range(job.data.splits["train"])
    if pixel_range:
        say("Images of more than 8 bits are read as running from {:g} to {:g}.".format(*pixel_range))
    reading = Reading(job.config.crop != "centre", pixel_range, job.metrics["hardware"]["precision"])
    with job.accelerator.local_main_process_first():
        return pretrained_candidates(named_looks(job.config), reading)


def _look_to_tune(
    config: FitConfig, candidates: Sequence[Candidate], finalists: Finalists, options: Sequence[Option], limits: Limits
) -> tuple[Tuning, Candidate | None]:
    """The cheapest look with stages, if tuning it may pay."""
    if config.tune is False:
        return "switched off", None
    staged = [candidate for candidate in candidates if candidate.look.has_stages]
    if config.tune is True:
        return "tuned", (staged or candidates)[0]
    if not staged:
        return "no stages", None
    cheap = next((judged for judged in finalists.judged if judged.candidate is staged[0]), None)
    best = max((option.score.accuracy for option in options if limits.affords(option)), default=0.0)
    tuning = whether_to_tune(cheap, finalists.trial, best) if cheap else "far behind"
    return tuning, staged[0] if tuning == "tuned" else None


def _choice(job: Job, options: Sequence[Option], cascades: Cascades, limits: Limits) -> Choice:
    """Each fold is answered by the tree that the other folds choose, so the estimate holds no luck of the choice."""
    chosen = choose(options, limits)
    targets = recall_targets(job.config.recall, job.data.class_names, cascades.hierarchy)
    if not targets:
        by_fold = {fold: choose(options, limits, fold) for fold in cascades.places}
        return Choice(chosen, by_fold, torch.zeros(limits.classes))
    biased = with_recall(chosen, targets, cascades, limits)
    if biased is None:
        raise InputError("With --recall, no tree keeps --max-macs at this --threshold: leave one of them out.")
    job.metrics["recall"] = biased.met
    return Choice(biased.option, dict.fromkeys(cascades.places, biased.option), biased.bias)


def _record(job: Job, options: Sequence[Option], choice: Choice, cascades: Cascades, right: Tensor) -> LooksRecord:
    """`right` [n] says which of the estimate's answers were right."""
    held_out = cascades.held_out
    alone = [option for option in options if len(option.wiring) == 1]
    wiring = choice.tree.wiring
    dial = cascades.options(wiring, THRESHOLDS, choice.bias) if len(wiring) > 1 else []
    chosen, best, *rest = points(
        [choice.tree, best_of(options), *alone, *dial], cascades.trial.classes, job.accelerator
    )
    chosen["accuracy"] = round(held_out.mean(right), 6)
    return LooksRecord(
        images=len(held_out),
        standard_error=held_out.accuracy_error(right),
        chosen=chosen,
        probes=rest[: len(alone)],
        dial=rest[len(alone) :],
        best=best,
    )


def _read(config: FitConfig, accelerator: Accelerator) -> Data:
    return read_labelled(config, accelerator, nested=config.hierarchy == "folders")


FIT = Method("fit", with_own_models, _read, hold_out_if_asked, plan_fit, None, fit)
