"""Cheap looks as students: each learns a teacher's probabilities, and is unsure of images unlike its training ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from ..core.held_out import MOST_IMAGES, MOST_LOGITS, HeldOut, class_weights
from ..core.ridge import Features, Scaling
from ..core.solver import KEEP_KNOWN
from ..data.folds import Folds, even_sample
from .candidates import Candidate
from .novelty import MAX_PROTOTYPES, doubted, likeness_to
from .policy import POLICY
from .pool import Pool
from .probing import CrossValidation, Probe


@dataclass(frozen=True)
class StudentClasses:
    """The teacher's classes that the images show well enough to learn. A student learns all the others as one.

    Args:
        numbers: For each of the teacher's K classes, the student's class [K].
        learnable: How many have a class to themselves. They are the student's first.
    """

    numbers: Tensor
    learnable: int

    @classmethod
    def of(cls, answers: Tensor, classes: int) -> "StudentClasses":
        is_learnable = answers.bincount(minlength=classes) >= POLICY.fewest_of_a_class
        learnable = int(is_learnable.sum())
        return cls(torch.where(is_learnable, is_learnable.cumsum(0) - 1, learnable), learnable)

    @property
    def bias(self) -> Tensor:
        """[K]: classes that are learned as one share its probability."""
        return -self.numbers.bincount()[self.numbers].log()


@dataclass(frozen=True)
class StudentValidation(CrossValidation):
    """Every image is held out once and counts alike, as it does in the promise, however rare its class.

    Args:
        teacher_logits: Gives those [m, K] of rows of the pool.
    """

    student_classes: StudentClasses
    teacher_logits: Features

    @classmethod
    def under(cls, teacher_logits: Features, classes: StudentClasses, pool: Pool, seed: int) -> "StudentValidation":
        most = min(MOST_IMAGES, MOST_LOGITS // len(classes.numbers))
        rows = torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed))[:most].sort().values
        labels = pool.labels[rows]
        folds = Folds.of(labels, pool.subjects[rows], pool.trains[rows], seed)
        even = torch.full((len(rows),), 1 / len(rows))
        held_out = HeldOut(torch.arange(len(rows)), labels, folds.index, folds.subjects, even, even)
        return cls(rows, labels, pool.classes, folds, held_out, classes, teacher_logits)

    @property
    def prototypes(self) -> int:
        usual = min(POLICY.usual_prototypes, len(self.rows) // POLICY.images_per_prototype)
        return min(MAX_PROTOTYPES, max(1, usual, self.student_classes.learnable))

    def targets(self, rows: Tensor) -> Features:
        """Where the teacher wavers, its answer is hard to predict, and a student learns to be unsure there too."""

        def probabilities(places: Tensor) -> Tensor:
            teachers = self.teacher_logits(rows[places]).softmax(1)
            return torch.zeros(len(places), self.classes).index_add(1, self.student_classes.numbers, teachers)

        return probabilities

    def probe(self, candidate: Candidate, table_for: Callable[[int], Tensor]) -> Probe:
        """Its logits and its likeness are those of an `OutOfDistributionSolver` for the teacher's classes."""
        table_for = cache(table_for)
        probe = super().probe(candidate, table_for)
        likeness = torch.empty(len(self.rows))
        for fold, places in self.held_out.places().items():
            table = table_for(fold).float()
            rows = self.folds.training_rows(fold)
            labels = self.labels[rows]
            weights = class_weights(labels, self.classes)[labels]
            scaling = Scaling.of(table.__getitem__, rows, weights, candidate.backbone.widths, as_they_are=1)
            prototypes = self.find_prototypes(table.__getitem__, scaling, rows, labels)
            likeness[places] = likeness_to(prototypes, scaling(table[places]))
        logits = probe.logits[:, self.student_classes.numbers] + self.student_classes.bias
        logits = doubted(logits, likeness >= self.least_likeness(likeness))
        return replace(probe, logits=logits, likeness=likeness)

    def least_likeness(self, likeness: Tensor) -> float:
        """From that of the held-out images [n]: under this, an image is out of distribution."""
        return float(likeness[self.labels < self.student_classes.learnable].quantile(1 - KEEP_KNOWN))

    def find_prototypes(self, features: Features, scaling: Scaling, rows: Tensor, labels: Tensor) -> Tensor:
        """[P, D]: the directions of clusters of those `rows` whose `labels` are learnable. No image is kept."""
        is_learnable = labels < self.student_classes.learnable
        sample = rows[is_learnable][even_sample(labels[is_learnable], max(POLICY.most_clustered, self.prototypes))]
        sums = torch.zeros(self.prototypes, len(scaling.centre))
        if len(sample) < 2:
            return sums
        directions = F.normalize(scaling(features(sample)))
        distances = squareform((2 - 2 * directions @ directions.T).clamp(min=0).sqrt().numpy(), checks=False)
        clusters = fcluster(linkage(distances, "ward"), self.prototypes, "maxclust") - 1
        return F.normalize(sums.index_add(0, torch.from_numpy(clusters).long(), directions))
