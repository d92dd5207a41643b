"""`fit --teacher`: cheap looks learn a classifier's answers, and take the images that they are sure of."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from timm.models import get_pretrained_cfg
from torch import Tensor

from ..core import imagenet
from ..core.checkpoint import Checkpoint
from ..core.class_tree import given_hierarchy
from ..core.costs import run_counted
from ..core.hierarchy import Hierarchy
from ..core.recall import effective_count
from ..data.batches import StreamedSet
from ..data.copies import Seen
from ..data.decoding import find_pixel_range
from ..data.photo_index import PhotoIndex
from ..data.splits import Data, Split
from ..errors import InputError
from ..progress import say
from ..runs.inputs import read_unlabelled
from ..runs.job import Job, Made
from ..runs.reports.answers import Measured
from ..runs.reports.results import final_figures
from ..runs.run import Method
from ..training import tasks
from ..training.evaluation import Pass, Predictions, outcome_columns, predict_split
from ..training.runtime import Normalizer
from .agreement import AGREEMENT, Outcome, Promise, Votes, check_enough, make_promise, teacher_votes
from .backbones import Look, Viewer
from .building import solver_features
from .candidates import Candidate, Frame, Reading, pretrained_candidates
from .extraction import Extractor
from .own_models import classifier_of
from .pool import POOLED, Pool, store_scans, subjects_by_look
from .pupils import Lesson, Pupil, Syllabus, own_logits, pupil_wirings
from .records import Accuracies, DialPoint, ImitationRecord
from .settings import FitConfig
from .starting import FitPlan, hold_out_if_asked, with_own_models
from .steps import (
    DEFAULT_LOOKS,
    check_looks,
    measured,
    named_looks,
    open_extractor,
    open_tuner,
    record_seconds,
    with_scanned_images,
    without_copies,
)
from .taught import build_taught_tree, head_hierarchy, path_macs
from .teacher_classes import NO_LABEL, Labels, find_labels, named_classes
from .tuning import MIN_IMAGES

# A default look is tried only if it costs no more than this share of the teacher.
DEAREST_LOOK = 0.5
# Tuning is tried if the tree costs more than this many times its cheapest look.
ROOM_TO_TUNE = 2.0
# Beside pretrained heads, probes are tried only if this share of the images is of classes that they can learn.
LEAST_TAUGHT = 0.5
DIAL = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def imitation_data(config: FitConfig, accelerator: Accelerator) -> Data:
    """Every image of the source, with the teacher's classes. Until the teacher has answered, all have the first."""
    teacher = cast(Checkpoint, config.teacher)
    data = read_unlabelled(config, accelerator)
    if "train" not in data.splits:
        raise InputError(f"{data.name} has no images to learn from, only {' and '.join(data.splits)} images.")
    say(f"{data.name}: " + ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items()) + " images.")
    return replace(data, class_names=named_classes(teacher) or [str(label) for label in range(teacher.classes)])


def plan_imitation(config: FitConfig, data: Data, processes: int) -> FitPlan:
    """The run's record of what it is to do. Whatever can be refused without looking at an image is refused here."""
    agreement = config.agreement or AGREEMENT
    check_looks(config)
    check_enough(torch.arange(sum(len(data.splits[name]) for name in POOLED if name in data.splits)), agreement)
    groups = None if config.hierarchy is None else given_hierarchy(config.hierarchy, data.class_names)
    return FitPlan(settings=config.requested() | {"agreement": agreement}, hierarchy=groups)


def imitate(job: Job) -> Made:
    """The first process fits the tree. Any others help it to look at images, and to measure the result."""
    started = time.perf_counter()
    with job.accelerator.local_main_process_first():
        teacher = _teacher(job)
        candidates = _cheaper_candidates(job.config, teacher)
    job = with_scanned_images(job, teacher.reading)
    job.claim()
    job = without_copies(job)

    made = None
    labels = None
    with open_extractor(job, [*candidates, teacher]) as extractor:
        if job.accelerator.is_main_process:
            with extractor.leading():
                store_scans(job.data, extractor.cache)
                made, labels = _fit_tree(job, candidates, teacher, extractor)
    tree, data_config, labels = broadcast_object_list([made and made.model, made and made.data_config, labels])
    made = made or Made(tree, data_config, None, None, None)

    fitted = time.perf_counter()
    if "test" in job.data.splits:
        made = _tested(job, made, labels)
    record_seconds(job, extractor, started, fitted)
    return made


def _fit_tree(
    job: Job, candidates: Sequence[Candidate], teacher: Candidate, extractor: Extractor
) -> tuple[Made, Labels]:
    config = job.config
    agreement = config.agreement or AGREEMENT
    answers = _teachers_answers(teacher, extractor)
    labels = find_labels(config, config.teacher, extractor.images, answers.numpy())
    job.metrics["class_names"] = labels.names or job.data.class_names

    syllabus = Syllabus.of(answers[: len(job.data.splits["train"])], teacher.look.classes)
    candidates = _worth_trying(candidates, syllabus, answers)
    pool = _pool(job.data, syllabus, answers, (*candidates, teacher)[0], extractor)
    lesson = Lesson.taught_by(partial(own_logits, teacher, extractor=extractor), answers, syllabus, pool, config.seed)
    check_enough(lesson.held_out.subjects, agreement)

    say(f"Trying {len(candidates)} look(s) on {len(lesson.rows):,} images.")
    probed = [candidate for candidate in candidates if not candidate.look.classes]
    pupils = [lesson.probe_pupil(judged) for judged in lesson.judge_frozen(probed, extractor)]
    pupils += [lesson.pretrained_pupil(candidate, extractor) for candidate in candidates if candidate.look.classes]
    promise = _promise(pupils, teacher, lesson, agreement)

    with ExitStack() as stack:
        frozen = _look_to_tune(config, probed, promise, lesson)
        if frozen:
            tuner = stack.enter_context(open_tuner(job, frozen, pool, extractor))
            pupils.append(lesson.probe_pupil(tuner.judge(lesson)))
            promise = _promise(pupils, teacher, lesson, agreement)
        chosen = [pupils[place] for place in promise.wiring]
        chosen = [replace(pupil, candidate=tuner.final()) if pupil.candidate.look.tuned else pupil for pupil in chosen]
        job.metrics["seconds"] = {"tuning": tuner.seconds if frozen else 0.0}

    hierarchy = job.plan.hierarchy or head_hierarchy([teacher.viewer], teacher.look.classes)
    tree = build_taught_tree(chosen, teacher, promise.outcome.threshold, hierarchy, lesson, pool, extractor)
    data_config = teacher.pixel_config

    held_out = _held_out_answers(chosen, teacher, promise, lesson, hierarchy, extractor)
    images = extractor.images.with_labels(answers.numpy()).select(np.isin(np.arange(len(pool)), lesson.rows))
    estimate = final_figures(tree, data_config["input_size"], "cross-validation", held_out.figures())
    record = _record(chosen, teacher, promise, lesson, agreement)
    record["accuracy"] = _accuracies("held-out", labels.of(images), held_out["predicted"], lesson.answers)
    job.metrics["imitation"] = record
    job.metrics["cross_validation"] = estimate | {"against_teacher": True}
    job.metrics["final"] = job.metrics["cross_validation"]
    tree.shares = estimate["leaf_traffic"]

    rows = pool.training_rows
    train = job.data.splits["train"].with_labels(answers[rows].numpy())
    Seen.of(train).save(job.folder.path)
    features = solver_features(tree, [*(pupil.candidate for pupil in chosen), teacher], rows, extractor)
    index = PhotoIndex.of(replace(job.data, splits={"train": train}), torch.zeros(tree.num_features), rows, features)
    return Made(tree, data_config, Measured("held-out", images, held_out), None, index), labels


def _teacher(job: Job) -> Candidate:
    checkpoint: Checkpoint = job.config.teacher
    own = checkpoint.config
    frame = Frame(checkpoint.size, own["crop_pct"], own["crop_mode"], own["interpolation"])
    pixel_range = own["pixel_range"] or find_pixel_range(job.data.splits["train"])
    reading = Reading(pixel_range=pixel_range, precision=job.metrics["hardware"]["precision"], frame=frame)
    look, viewer = classifier_of(checkpoint)
    teacher = Candidate.of(look, viewer, reading)
    say(
        f"The teacher is {checkpoint.mother}: {checkpoint.classes:,} classes, {teacher.macs / 1e6:,.1f} million MACs, "
        f"at {frame.side} pixels with a crop_pct of {frame.crop_pct:g}."
    )
    return teacher


def _cheaper_candidates(config: FitConfig, teacher: Candidate) -> list[Candidate]:
    """Cheapest first. A look with a pretrained head for the teacher's classes comes with it, and also without."""
    looks = _default_looks(teacher) if config.looks is None else named_looks(config)
    names = named_classes(cast(Checkpoint, config.teacher))
    candidates = pretrained_candidates(looks, teacher.reading)
    for look in looks:
        if isinstance(look, Checkpoint):
            if look.classes == teacher.look.classes and named_classes(look) == names:
                candidates.append(Candidate.of(*classifier_of(look), teacher.reading))
        elif tuple(names or ()) == imagenet.imagenet_names() and _has_imagenet_head(look):
            whole = replace(look, classes=imagenet.CLASSES, patches=False)
            candidates += pretrained_candidates([whole], teacher.reading)
    candidates = [candidate for candidate in candidates if not teacher.look.repeats(candidate.look)]
    cheaper = [candidate for candidate in candidates if candidate.macs < teacher.macs]
    if not cheaper:
        raise InputError(
            f"No saving is possible with these looks, as the teacher needs only {teacher.macs:,} MACs: give smaller "
            "--looks, such as mobilenetv3_small_050.lamb_in1k@64."
        )
    return sorted(cheaper, key=lambda candidate: candidate.macs)


def _default_looks(teacher: Candidate) -> list[Look]:
    """None needs more pixels than the teacher, and one that is too dear is not even downloaded."""
    looks = [Look.resolve(name) for name in DEFAULT_LOOKS]
    looks = [replace(look, size=min(look.size, teacher.look.size)) if look.has_stages else look for look in looks]

    def macs(look: Look) -> int:
        with torch.device("meta"):
            return run_counted(Viewer(look, [look.size]).eval(), torch.zeros(1, 3, look.size, look.size))[1].macs

    return [look for look in dict.fromkeys(looks) if macs(look) <= DEAREST_LOOK * teacher.macs]


def _has_imagenet_head(look: Look) -> bool:
    return getattr(get_pretrained_cfg(look.mother), "num_classes", 0) == imagenet.CLASSES


def _teachers_answers(teacher: Candidate, extractor: Extractor) -> Tensor:
    rows = torch.arange(len(extractor.images))
    extractor.look([teacher], rows)
    return torch.cat([own_logits(teacher, chunk, extractor).argmax(1) for chunk in rows.split(4096)])


def _worth_trying(candidates: Sequence[Candidate], syllabus: Syllabus, answers: Tensor) -> list[Candidate]:
    pretrained = [candidate for candidate in candidates if candidate.look.classes]
    taught = float((syllabus.numbers[answers] < syllabus.taught).float().mean())
    return pretrained if taught == 0 or (pretrained and taught < LEAST_TAUGHT) else list(candidates)


def _pool(data: Data, syllabus: Syllabus, answers: Tensor, cheapest: Candidate, extractor: Extractor) -> Pool:
    labels = syllabus.numbers[answers]
    extractor.images = extractor.images.with_labels(labels.numpy())
    subjects = torch.from_numpy(subjects_by_look(extractor, cheapest))
    return Pool(labels, torch.arange(len(labels)) < len(data.splits["train"]), subjects, syllabus.classes)


def _votes(pupil: Pupil, lesson: Lesson) -> Votes:
    (macs,) = path_macs([pupil.candidate], pupil.logits.shape[1], lesson.prototypes)
    return Votes.of(pupil.logits, lesson.answers, macs)


def _last_votes(teacher: Candidate, lesson: Lesson) -> Votes:
    (macs,) = path_macs([teacher], teacher.look.classes, 0)
    return teacher_votes(len(lesson.rows), macs)


def _promise(pupils: Sequence[Pupil], teacher: Candidate, lesson: Lesson, agreement: float) -> Promise:
    votes = [_votes(pupil, lesson) for pupil in pupils]
    last = _last_votes(teacher, lesson)
    return make_promise(votes, pupil_wirings(pupils), last, lesson.held_out.subjects, agreement, teacher.look.classes)


def _look_to_tune(config: FitConfig, probed: Sequence[Candidate], promise: Promise, lesson: Lesson) -> Candidate | None:
    """The cheapest look with stages, if tuning it may pay."""
    staged = [candidate for candidate in probed if candidate.look.has_stages]
    if config.tune != "auto":
        return next(iter(staged or probed), None) if config.tune else None
    has_room = staged and promise.outcome.macs > ROOM_TO_TUNE * staged[0].macs
    return staged[0] if has_room and len(lesson.folds.training_rows()) >= MIN_IMAGES else None


def _held_out_answers(
    pupils: Sequence[Pupil],
    teacher: Candidate,
    promise: Promise,
    lesson: Lesson,
    hierarchy: Hierarchy,
    extractor: Extractor,
) -> Predictions:
    """With the teacher's answers as the labels."""
    taken = promise.outcome.taken
    logits = own_logits(teacher, lesson.rows, extractor)
    for index, pupil in enumerate(pupils):
        logits[taken == index] = pupil.logits[taken == index]
    output = logits.log_softmax(1)
    columns = outcome_columns(tasks.Outcome(output, output, taken), lesson.answers, hierarchy)
    return Predictions(columns, teacher.look.classes, len(pupils) + 1)


def _record(
    pupils: Sequence[Pupil], teacher: Candidate, promise: Promise, lesson: Lesson, agreement: float
) -> ImitationRecord:
    votes = [*(_votes(pupil, lesson) for pupil in pupils), _last_votes(teacher, lesson)]
    dial = [Outcome.of(votes, threshold) for threshold in sorted({*DIAL, promise.outcome.threshold})] if pupils else []
    learns = any(pupil.strengths is not None for pupil in pupils)
    return ImitationRecord(
        looks=[*(str(pupil.candidate.look) for pupil in pupils), str(teacher.look)],
        teacher_macs=teacher.macs,
        promised=agreement,
        lower_bound=promise.lower_bound,
        subjects=int(effective_count(lesson.held_out.subjects)),
        threshold=promise.outcome.threshold,
        dial=[DialPoint(threshold=own.threshold, agreement=own.agreement, macs=round(own.macs)) for own in dial],
        rare_classes=teacher.look.classes - lesson.syllabus.taught if learns else 0,
        test_images=0,
        test_agreement=None,
        accuracy=None,
    )


def _accuracies(split: str, labels: np.ndarray, tree: Tensor, teacher: Tensor) -> Accuracies | None:
    """Of the answers [n] of both, on those images that have labels."""
    labelled = labels != NO_LABEL
    if not labelled.any():
        return None
    ours, theirs = (float((answers.numpy() == labels)[labelled].mean()) for answers in (tree, teacher))
    return Accuracies(split=split, images=int(labelled.sum()), tree=ours, teacher=theirs)


def _tested(job: Job, made: Made, labels: Labels) -> Made:
    """The test split's figures are against its labels if every image has one, and else against the teacher."""
    split = job.data.splits["test"]
    answers = _answers_at_one(job, made, split)
    given = labels.of(split)
    is_labelled = bool((given != NO_LABEL).all())
    test = split.with_labels(given if is_labelled else answers.numpy())
    made = measured(replace(job, data=replace(job.data, splits={"test": test})), made)
    if not is_labelled:
        job.metrics["final"]["against_teacher"] = True
    if made.measured and job.accelerator.is_main_process:
        predicted = made.measured.predictions["predicted"]
        record = job.metrics["imitation"]
        record["test_images"] = len(split)
        record["test_agreement"] = float((predicted == answers).double().mean())
        record["accuracy"] = _accuracies("test", given, predicted, answers) or record["accuracy"]
    return made


def _answers_at_one(job: Job, made: Made, split: Split) -> Tensor:
    """At that threshold, they are the teacher's."""
    device = job.accelerator.device
    images = StreamedSet(split, made.data_config, job.config.workers)
    over = Pass(images, Normalizer(made.data_config, device), job.accelerator, job.config.batch_size, "Asking")
    tree = made.model.to(device)
    threshold = tree.threshold
    tree.set_threshold(1)
    answers = predict_split(tree, over)["predicted"]
    tree.set_threshold(threshold)
    return answers


FIT_TO_TEACHER = Method("fit", with_own_models, imitation_data, hold_out_if_asked, plan_imitation, None, imitate)
