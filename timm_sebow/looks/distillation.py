"""A fit to a teacher: cheap looks learn its answers, and the cheapest tree that keeps a promised agreement wins."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from timm.models import get_pretrained_cfg
from torch import Tensor, nn

from ..core import imagenet
from ..core.calibration import best_inverse_temperature
from ..core.checkpoint import Checkpoint
from ..core.class_tree import found_hierarchy
from ..core.costs import run_counted
from ..core.hierarchy import Hierarchy
from ..core.recall import effective_count, lower_bound
from ..core.ridge import CHUNK, Scaling
from ..data.copies import Seen
from ..data.decoding import find_pixel_range
from ..errors import InputError
from ..progress import say
from ..runs.job import Job, Made
from ..training.evaluation import Predictions
from .agreement import check_enough, keep_promise
from .backbones import Backbone, Look
from .candidates import Candidate, Frame, Reading, named_looks, pretrained_candidates
from .cascades import Cascades
from .choice import Choice
from .extraction import Extractor
from .model import LookTree
from .mothers import classifier_of
from .policy import POLICY
from .pool import Pool, subjects_by_look
from .probing import Probe
from .records import Accuracies, DialPoint, ImitationRecord, Tuning
from .results import SHOWN_THRESHOLDS
from .steps import answers_on, measured
from .students import StudentClasses, StudentValidation
from .teacher_classes import NO_LABEL, Labels, find_labels, named_classes
from .tuning import Tuner


class Distillation:
    """The `Objective` of a fit to a teacher, which is the last of the candidates, and of every tree."""

    def __init__(self, job: Job, candidates: Sequence[Candidate], extractor: Extractor) -> None:
        self.job = job
        self.extractor = extractor
        self.promised = job.config.agreement or POLICY.agreement
        *students, teacher = candidates
        rows = torch.arange(len(extractor.images))
        extractor.look([teacher], rows)
        teacher_logits = partial(_head_logits, teacher, extractor)
        answers = torch.cat([teacher_logits(chunk).argmax(1) for chunk in rows.split(CHUNK)])
        self.labels = find_labels(job.config, job.config.teacher, extractor.images, answers.numpy())
        job.metrics["class_names"] = self.labels.names or job.data.class_names
        trains = rows < len(job.data.splits["train"])
        train = job.data.splits["train"].with_labels(answers[trains].numpy())
        Seen.of(train).save(job.folder.path)
        self.data = replace(job.data, splits={"train": train})

        classes = StudentClasses.of(answers[trains], teacher.look.classes)
        self.classes_learned = classes.numbers
        labels = classes.numbers[answers]
        learnable = float((labels < classes.learnable).float().mean())
        with_heads = [student for student in students if student.look.classes]
        if learnable == 0 or (with_heads and learnable < POLICY.least_learnable):
            students = with_heads
        self.candidates = [*students, teacher]

        extractor.images = extractor.images.with_labels(labels.numpy())
        subjects = torch.from_numpy(subjects_by_look(extractor, self.candidates[0]))
        self.pool = Pool(labels, trains, subjects, int(classes.numbers.max()) + 1)
        self.cv = cv = StudentValidation.under(teacher_logits, classes, self.pool, job.config.seed)
        check_enough(cv.held_out.subjects, self.promised)

        say(f"Trying {len(students)} look(s) on {len(cv.rows):,} images.")
        extractor.look(students, cv.rows)
        self.teacher = Probe(teacher_logits(cv.rows), candidate=teacher)
        self.probes = cv.probe_frozen([student for student in students if student not in with_heads], extractor)
        for student in with_heads:  # Its head knows every class, so it learns only how far to trust itself.
            logits = _head_logits(student, extractor, cv.rows)
            factor = best_inverse_temperature(logits, answers[cv.rows])
            self.probes.append(Probe(factor * logits, factor, candidate=student))

        held_out = replace(cv.held_out, labels=answers[cv.rows])
        hierarchy = job.plan.hierarchy or head_hierarchy([teacher.backbone], teacher.look.classes)
        # No student may sway the teacher: its groups bind no later look, and its logits are not added to theirs.
        self.cascades = Cascades(held_out, hierarchy, hold=1.0, blends=[(0.0, 1.0)], prototypes=cv.prototypes)

    def whether_to_tune(self, cheap: Probe) -> Tuning:
        return "tuned" if self.choose().tree.score.macs > POLICY.room_to_tune * cheap.candidate.macs else "no room"

    def choose(self) -> Choice:
        return Choice(keep_promise(self.cascades, self.probes, self.teacher, self.promised))

    def finish_solvers(self, tree: LookTree, choice: Choice, looks: Sequence[Candidate]) -> None:
        rows = self.pool.training_rows
        for index, (probe, candidate) in enumerate(zip(choice.tree.wiring, looks, strict=True)):
            if probe.strengths:
                columns = slice(tree.ends[index], tree.ends[index + 1])
                scaling = Scaling(tree.centre[columns], tree.scale[columns], candidate.backbone.widths)
                features = self.extractor.streamed(candidate.key)
                solver = tree.solvers[index]
                solver.bias.copy_(self.cv.student_classes.bias)
                solver.prototypes.copy_(self.cv.find_prototypes(features, scaling, rows, self.pool.labels[rows]))
                solver.least_likeness.fill_(self.cv.least_likeness(probe.likeness))

    def record(self, choice: Choice, answers: Predictions, tuning: Tuning, tuner: Tuner | None) -> None:
        tree = choice.tree
        has_students = len(tree.wiring) > 1
        cases = effective_count(self.cv.held_out.subjects)
        dial = self.cascades.options(tree.wiring, sorted({*SHOWN_THRESHOLDS, tree.threshold})) if has_students else []
        rare_classes = self.cascades.classes - self.cv.student_classes.learnable
        labels = self.labels.of(self.extractor.images)[self.cv.rows.numpy()]
        self.job.metrics["imitation"] = ImitationRecord(
            looks=[str(probe.candidate.look) for probe in tree.wiring],
            teacher_macs=self.teacher.candidate.macs,
            promised=self.promised,
            lower_bound=lower_bound(tree.score.accuracy, cases) if has_students else 1.0,
            subjects=int(cases),
            threshold=tree.threshold,
            dial=[
                DialPoint(threshold=option.threshold, agreement=option.score.accuracy, macs=round(option.score.macs))
                for option in dial
            ],
            rare_classes=rare_classes if any(probe.strengths for probe in tree.wiring) else 0,
            test_images=0,
            test_agreement=None,
            accuracy=_accuracies("held-out", labels, answers["predicted"], answers["labels"]),
        )


def measured_against_teacher(job: Job, made: Made, labels: Labels) -> Made:
    """The test split's figures are against its labels if every image has one, and else against the teacher."""
    if "test" not in job.data.splits:
        return made
    split = job.data.splits["test"]
    at_one = copy.copy(made.model)  # It shares the weights, and gives every image the teacher's answer.
    at_one.set_threshold(1)
    teachers = answers_on(job, made._replace(model=at_one), split, "Asking the teacher")["predicted"]
    given = labels.of(split)
    is_labelled = bool((given != NO_LABEL).all())
    made = measured(job, made, "test", split.with_labels(given if is_labelled else teachers.numpy()))
    if not is_labelled:
        job.metrics["final"]["against_teacher"] = True
    if made.measured and job.accelerator.is_main_process:
        predicted = made.measured.predictions["predicted"]
        record = job.metrics["imitation"]
        record["test_images"] = len(split)
        record["test_agreement"] = float((predicted == teachers).double().mean())
        record["accuracy"] = _accuracies("test", given, predicted, teachers) or record["accuracy"]
    return made


def head_hierarchy(classifiers: Sequence[nn.Module], classes: int) -> Hierarchy:
    """The class tree of models' last layers, in which like classes have like weights. It needs no images."""
    directions = []
    for model in classifiers:
        layers = [weight for weight in model.parameters() if weight.ndim > 1 and len(weight) == classes]
        weight = layers[-1].detach().flatten(1).cpu()
        directions.append(nn.functional.normalize(weight - weight.mean(0)))
    return found_hierarchy(torch.cat(directions, 1))


def students_and_teacher(job: Job) -> list[Candidate]:
    """Cheapest first."""
    checkpoint: Checkpoint = job.config.teacher
    config = checkpoint.config
    frame = Frame(checkpoint.size, config["crop_pct"], config["crop_mode"], config["interpolation"], config["mean"])
    pixel_range = config["pixel_range"] or find_pixel_range(job.data.splits["train"])
    reading = Reading(pixel_range=pixel_range, precision=job.metrics["hardware"]["precision"], frame=frame)
    teacher = Candidate.of(*classifier_of(checkpoint), reading)
    say(
        f"The teacher is {checkpoint.mother}, with {checkpoint.classes:,} classes and {teacher.macs / 1e6:,.1f} "
        f"million MACs. Its images are {frame.side} pixels wide, with crop_mode {frame.crop_mode}, crop_pct "
        f"{frame.crop_pct:g} and {frame.interpolation} interpolation."
    )
    return [*_students(job.config.looks, checkpoint, teacher), teacher]


def _students(named: Sequence[object] | None, checkpoint: Checkpoint, teacher: Candidate) -> list[Candidate]:
    """Cheapest first. A look with a pretrained head for the teacher's classes comes with it, and also without."""
    looks = _default_looks(teacher) if named is None else named_looks(named)
    names = named_classes(checkpoint)
    is_imagenet = tuple(names or ()) == imagenet.imagenet_names()
    candidates = pretrained_candidates(looks, teacher.reading)
    for look in looks:
        if isinstance(look, Checkpoint):
            if look.classes == checkpoint.classes and named_classes(look) == names:
                candidates.append(Candidate.of(*classifier_of(look), teacher.reading))
        elif is_imagenet and getattr(get_pretrained_cfg(look.mother), "num_classes", 0) == imagenet.CLASSES:
            with_head = replace(look, classes=imagenet.CLASSES, patches=False)
            candidates += pretrained_candidates([with_head], teacher.reading)
    candidates = [candidate for candidate in candidates if not teacher.look.repeats(candidate.look)]
    cheaper = [candidate for candidate in candidates if candidate.macs < teacher.macs]
    if not cheaper:
        raise InputError(
            f"No saving is possible with these looks, as the teacher needs only {teacher.macs:,} MACs: give smaller "
            "--looks, such as mobilenetv3_small_050.lamb_in1k@64."
        )
    return sorted(cheaper, key=lambda candidate: candidate.macs)


def _default_looks(teacher: Candidate) -> list[Look]:
    """None needs more pixels than the teacher, and one that is too costly is not even downloaded."""
    looks = [Look.resolve(name) for name in POLICY.looks]
    looks = [replace(look, size=min(look.size, teacher.look.size)) if look.has_stages else look for look in looks]

    def macs(look: Look) -> int:
        with torch.device("meta"):
            return run_counted(Backbone(look, [look.size]).eval(), torch.zeros(1, 3, look.size, look.size))[1].macs

    return [look for look in dict.fromkeys(looks) if macs(look) <= POLICY.costliest_student * teacher.macs]


def _head_logits(candidate: Candidate, extractor: Extractor, rows: Tensor) -> Tensor:
    """[n, K], of a look that keeps its classifier, for rows that it has looked at."""
    return extractor.table(candidate.key, rows, slice(-candidate.look.classes, None)).float()


def _accuracies(split: str, labels: np.ndarray, tree: Tensor, teacher: Tensor) -> Accuracies | None:
    """Of the answers [n] of both, on those images that have labels."""
    labelled = labels != NO_LABEL
    if not labelled.any():
        return None
    ours, theirs = (float((answers.numpy() == labels)[labelled].mean()) for answers in (tree, teacher))
    return Accuracies(split=split, images=int(labelled.sum()), tree=ours, teacher=theirs)
