"""A fit to labels: the looks learn them, and the cheapest tree that is about as accurate as the best wins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ..core.class_tree import found_hierarchy
from ..core.hierarchy import Hierarchy
from ..core.novelty import remember
from ..core.probes import class_sums
from ..core.recall import recall_targets
from ..core.targets import add_targets
from ..data.decoding import find_pixel_range
from ..data.subjects import describe_subjects
from ..progress import say, warn
from ..runs.findings import Findings
from ..runs.job import Job
from ..training.evaluation import Predictions
from .candidates import Candidate, Reading, file_bytes, named_looks, pretrained_candidates
from .cascades import Cascades, Option
from .choice import Choice, Limits, best_of, choose, try_wirings, with_recall
from .estimate import accuracy_range, findings_of, learning_gain
from .extraction import Extractor
from .model import LookTree
from .policy import POLICY
from .pool import Pool, subjects_by_look
from .probing import CrossValidation, Probe
from .records import LooksRecord, Point, Tuning
from .tuning import Tuner


def affordable_looks(job: Job) -> list[Candidate]:
    """Cheapest first."""
    pixel_range = find_pixel_range(job.data.splits["train"])
    if pixel_range:
        say("Images of more than 8 bits are read as running from {:g} to {:g}.".format(*pixel_range))
    reading = Reading(job.config.crop != "centre", pixel_range, job.metrics["hardware"]["precision"])
    return Limits.of(job).usable(pretrained_candidates(named_looks(job.config.looks), reading))


class Supervised:
    """The `Objective` of a fit to labels."""

    def __init__(self, job: Job, candidates: Sequence[Candidate], extractor: Extractor) -> None:
        self.job = job
        self.candidates = candidates
        self.extractor = extractor
        self.limits = Limits.of(job)
        subjects = subjects_by_look(extractor, candidates[0])
        self.pool = Pool.of(job.data, subjects)
        for line in describe_subjects(subjects, self.pool.labels.numpy(), job.data.class_names):
            say(line)
        if not self.pool.by_subject:
            warn("There are too few subjects to hold any out, so this run cannot tell how the tree does on new ones.")
        train = job.data.splits["train"]
        train = replace(train, subjects=subjects[: len(train)])
        self.data = replace(job.data, splits=job.data.splits | {"train": train})
        self.classes_learned = torch.arange(self.pool.classes)

        self.cv = CrossValidation.of(self.pool, job.config.seed)
        self.probes = run_tournament(candidates, self.cv, extractor)
        held_out = self.cv.held_out
        best = min(self.probes, key=lambda probe: held_out.mean(held_out.losses(probe.logits)))
        sums = best.class_sums
        stated = job.plan.hierarchy
        hierarchy = stated or _class_tree(torch.stack(list(sums.values())).sum(0))
        by_fold = {fold: stated or _class_tree(sums[fold]) for fold in sums}
        self.cascades = Cascades(held_out, hierarchy, by_fold, calibrated=True)

    def whether_to_tune(self, cheap: Probe) -> Tuning:
        error = 1 - self.cv.held_out.accuracy(cheap.logits)
        if error <= POLICY.negligible_error:
            return "no room"
        options = try_wirings(self.cascades, self.probes, self.limits)
        least_error = min((1 - option.score.accuracy for option in options if self.limits.affords(option)), default=1)
        return "far behind" if error > POLICY.far_behind * least_error + POLICY.negligible_error else "tuned"

    def choose(self) -> Choice:
        """Each fold is answered by the tree that the other folds choose, so a lucky choice flatters no estimate."""
        cascades = self.cascades
        self.options = try_wirings(cascades, self.probes, self.limits)
        chosen = choose(self.options, self.limits)
        targets = recall_targets(self.job.config.recall, self.data.class_names, cascades.hierarchy)
        if not targets:
            by_fold = {fold: choose(self.options, self.limits, fold) for fold in cascades.places}
            return Choice(chosen, by_fold)
        choice, self.job.metrics["recall"] = with_recall(chosen, targets, cascades, self.limits)
        return choice

    def finish_solvers(self, tree: LookTree, choice: Choice, looks: Sequence[Candidate]) -> None:
        pool = self.pool
        sums = []
        for solver, candidate in zip(tree.solvers, looks, strict=True):
            solver.bias.zero_()
            features = self.extractor.streamed(candidate.key)
            sums.append(class_sums(features, pool.training_rows, pool.labels, pool.classes, solver.remembered))
        for look, solver in enumerate(tree.solvers):
            self.cascades.calibration(choice.tree.wiring[: look + 1]).give_to(solver)
        add_targets(tree, choice.targets)
        _, taken = self.cascades.answers(choice.tree, choice.bias)
        likeness = torch.stack([probe.likeness for probe in choice.tree.wiring], 1)
        remember(tree.solvers, [torch.zeros(total.shape[1]) for total in sums], sums, likeness, taken)

    def record(self, choice: Choice, answers: Predictions, tuning: Tuning, tuner: Tuner | None) -> Findings:
        held_out = self.cv.held_out
        right = answers["rank_single_path"] == 0
        accuracy = round(held_out.mean(right), 6)
        error = held_out.accuracy_error(right)
        gain = learning_gain(choice, self.cv, self.cascades, self.extractor, tuner)
        times = {probe.candidate: probe.candidate.milliseconds(self.job.accelerator) for probe in self.probes}

        def point(option: Option) -> Point:
            return Point(
                looks=[str(probe.candidate.look) for probe in option.wiring],
                threshold=option.threshold,
                accuracy=round(option.score.accuracy, 6),
                macs=round(option.score.macs),
                milliseconds=float(np.cumsum([times[probe.candidate] for probe in option.wiring]) @ option.shares),
                megabytes=file_bytes([probe.candidate for probe in option.wiring], self.pool.classes) / 1e6,
                shares=option.shares,
            )

        wiring = choice.tree.wiring
        dial = self.cascades.options(wiring, POLICY.thresholds, choice.bias) if len(wiring) > 1 else []
        self.job.metrics["looks"] = LooksRecord(
            images=len(held_out),
            subjects=len(held_out.subjects.unique()) if self.pool.by_subject else None,
            standard_error=error,
            range=accuracy_range(accuracy, error, gain),
            chosen=point(choice.tree) | {"accuracy": accuracy},
            best=point(best_of(self.options)),
            probes=[point(option) for option in self.options if len(option.wiring) == 1],
            dial=[point(option) for option in dial],
            untried=[str(candidate.look) for candidate in self.candidates if candidate not in times],
            tuning=tuning,
            views=tuner.symmetry.names() if tuner else [],
        )
        return findings_of(self.data, self.cv, self.cascades.solvers(best_of(self.options).wiring).logits[-1])


def _class_tree(sums: torch.Tensor) -> Hierarchy:
    """From each class's summed features [K, D], less what all classes have in common."""
    directions = torch.nn.functional.normalize(sums)
    return found_hierarchy(directions - directions.mean(0))


def run_tournament(candidates: Sequence[Candidate], cv: CrossValidation, extractor: Extractor) -> list[Probe]:
    """Of the costliest model's sizes only the smallest starts, and each larger one follows if the step before has paid.

    The first step is from the cheapest look to all that started, as the gain of more pixels shows in any model.
    """

    def probes_of(looks: Sequence[Candidate]) -> list[Probe]:
        say(f"Trying {', '.join(str(candidate.look) for candidate in looks)} on {len(cv.rows):,} images.")
        return cv.probe_frozen(looks, extractor)

    larger_sizes = [candidate for candidate in candidates if candidate.look.shares_with(candidates[-1].look)][1:]
    probes = probes_of([candidate for candidate in candidates if candidate not in larger_sizes])
    before_step = 0
    for larger in larger_sizes:
        if len(probes) > 1 and _sure_gain(probes, before_step, cv) < POLICY.gain_for_larger_size:
            break
        before_step = len(probes) - 1
        probes += probes_of([larger])
    return probes


def _sure_gain(probes: Sequence[Probe], since: int, cv: CrossValidation) -> float:
    """How much the looks after the one at `since` lower the Brier score together, less a standard error."""
    logits = Cascades(cv.held_out, Hierarchy.flat(cv.classes)).solvers(tuple(probes)).logits
    gain = cv.held_out.losses(logits[since]) - cv.held_out.losses(logits[-1])
    return cv.held_out.mean(gain) - cv.held_out.standard_error(gain)
