"""Cheap looks as a teacher's pupils: each learns its answers, and is judged on subjects that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from ..core.calibration import best_inverse_temperature
from ..core.held_out import MOST_IMAGES, MOST_LOGITS, HeldOut, class_weights
from ..core.probes import Strengths
from ..core.ridge import Features, Scaling
from ..core.solver import KEEP_KNOWN
from ..data.folds import Folds, even_sample
from .candidates import Candidate
from .choice import STEP_UP
from .extraction import Extractor
from .novelty import MAX_PROTOTYPES, doubted, likeness_to
from .pool import Pool
from .trials import Judged, Trial

# A class that the teacher names for fewer images than this is left to the teacher.
FEWEST_IMAGES = 5
IMAGES_PER_PROTOTYPE = 8
USUAL_PROTOTYPES = 256
MOST_CLUSTERED = 2048


@dataclass(frozen=True)
class Syllabus:
    """The teacher's classes that the images show well enough to learn. A pupil learns all the others as one.

    Args:
        numbers: For each of the teacher's K classes, the pupil's class [K].
        taught: How many have a class to themselves. They are the pupil's first.
    """

    numbers: Tensor
    taught: int

    @classmethod
    def of(cls, answers: Tensor, classes: int) -> "Syllabus":
        is_taught = answers.bincount(minlength=classes) >= FEWEST_IMAGES
        taught = int(is_taught.sum())
        return cls(torch.where(is_taught, is_taught.cumsum(0) - 1, taught), taught)

    @property
    def classes(self) -> int:
        return int(self.numbers.max()) + 1

    @property
    def bias(self) -> Tensor:
        """[K]: classes that are learned as one share its probability."""
        return -self.numbers.bincount()[self.numbers].log()


@dataclass(frozen=True, eq=False)
class Pupil:
    """
    Args:
        logits: Its held-out answers [n, K], as its solver would give them.
        strengths: Those of its probe, or None if it answers with a pretrained head.
        least_likeness: Under this, an image is unfamiliar to its probe.
    """

    candidate: Candidate
    logits: Tensor
    inverse_temperature: float
    strengths: Strengths | None = None
    least_likeness: float = -1.0


@dataclass(frozen=True)
class Lesson(Trial):
    """A trial in which every image is judged and counts alike, as it does in the promise, however rare its class.

    Args:
        answers: The teacher's, for the `rows`. The `labels` are the same in the numbers of the `syllabus`.
        probabilities: Gives the teacher's, in those numbers, for rows of the pool.
    """

    answers: Tensor
    syllabus: Syllabus
    probabilities: Features

    @classmethod
    def taught_by(cls, logits: Features, answers: Tensor, syllabus: Syllabus, pool: Pool, seed: int) -> "Lesson":
        """From the teacher's `logits` for rows of the pool, and its `answers` [n] for all of them."""

        def probabilities(rows: Tensor) -> Tensor:
            return torch.zeros(len(rows), syllabus.classes).index_add(1, syllabus.numbers, logits(rows).softmax(1))

        most = min(MOST_IMAGES, MOST_LOGITS // len(syllabus.numbers))
        rows = torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed))[:most].sort().values
        labels = pool.labels[rows]
        folds = Folds.of(labels, pool.subjects[rows], pool.trains[rows], seed)
        even = torch.full((len(rows),), 1 / len(rows))
        held_out = HeldOut(torch.arange(len(rows)), labels, folds.index, folds.subjects, even, even)
        return cls(rows, labels, pool.classes, folds, held_out, answers[rows], syllabus, probabilities)

    @property
    def prototypes(self) -> int:
        usual = min(USUAL_PROTOTYPES, len(self.rows) // IMAGES_PER_PROTOTYPE)
        return min(MAX_PROTOTYPES, max(1, usual, self.syllabus.taught))

    def targets(self) -> Features:
        """Where the teacher wavers, its answer is hard to foretell, and a pupil learns to be unsure there too."""
        return lambda places: self.probabilities(self.rows[places])

    def judge(self, candidate: Candidate, table_for: Callable[[int], Tensor]) -> Judged:
        """The probe's `likeness` is that of a `WarySolver`."""
        table_for = cache(table_for)
        probe = super().judge(candidate, table_for).probe
        likeness = [self._likeness(candidate, table_for(fold), fold) for fold in self.held_out.places()]
        order = torch.cat(list(self.held_out.places().values())).argsort()
        return Judged(candidate, replace(probe, likeness=torch.cat(likeness)[order]))

    def _likeness(self, candidate: Candidate, table: Tensor, fold: int) -> Tensor:
        """Of one fold's images, to those of the others."""

        def features(rows: Tensor) -> Tensor:
            return table[rows].float()

        rows = self.folds.training_rows(fold)
        labels = self.labels[rows]
        weights = class_weights(labels, self.classes)[labels]
        scaling = Scaling.of(features, rows, weights, candidate.viewer.widths, int(candidate.look.head))
        prototypes = self.find_prototypes(features, scaling, rows, labels)
        return likeness_to(prototypes, scaling(features(self.held_out.places()[fold])))

    def find_prototypes(self, features: Features, scaling: Scaling, rows: Tensor, labels: Tensor) -> Tensor:
        """[P, D]: the directions of clusters of those `rows` whose `labels` are taught. No image is kept."""
        is_taught = labels < self.syllabus.taught
        sample = rows[is_taught][even_sample(labels[is_taught], max(MOST_CLUSTERED, self.prototypes))]
        sums = torch.zeros(self.prototypes, len(scaling.centre))
        if len(sample) < 2:
            return sums
        directions = F.normalize(scaling(features(sample)))
        distances = squareform((2 - 2 * directions @ directions.T).clamp(min=0).sqrt().numpy(), checks=False)
        clusters = fcluster(linkage(distances, "ward"), self.prototypes, "maxclust") - 1
        return F.normalize(sums.index_add(0, torch.from_numpy(clusters).long(), directions))

    def probe_pupil(self, judged: Judged) -> Pupil:
        probe = judged.probe
        least = float(probe.likeness[self.labels < self.syllabus.taught].quantile(1 - KEEP_KNOWN))
        logits = doubted(probe.logits[:, self.syllabus.numbers] + self.syllabus.bias, probe.likeness >= least)
        return Pupil(judged.candidate, logits, probe.inverse_temperature, probe.strengths, least)

    def pretrained_pupil(self, candidate: Candidate, extractor: Extractor) -> Pupil:
        """Its head knows every class, so it learns only how far to trust itself."""
        extractor.look([candidate], self.rows)
        logits = own_logits(candidate, self.rows, extractor)
        factor = best_inverse_temperature(logits, self.answers)
        return Pupil(candidate, factor * logits, factor)


def own_logits(candidate: Candidate, rows: Tensor, extractor: Extractor) -> Tensor:
    """[n, K], of a look that keeps its classifier, for rows that it has looked at."""
    return extractor.table(candidate.key, rows, slice(-candidate.look.classes, None)).float()


def pupil_wirings(pupils: Sequence[Pupil]) -> list[tuple[int, ...]]:
    """Each alone, and each before a much dearer one. Two that would share their weights add little to each other."""
    order = sorted(range(len(pupils)), key=lambda place: pupils[place].candidate.macs)
    wirings: list[tuple[int, ...]] = [(place,) for place in order]
    for first, second in combinations(order, 2):
        cheap = pupils[first].candidate
        dear = pupils[second].candidate
        if STEP_UP * cheap.macs <= dear.macs and not cheap.look.shares_with(dear.look):
            wirings.append((first, second))
    return wirings
