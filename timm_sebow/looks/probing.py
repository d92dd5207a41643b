"""Cross-validate each look alone, with a linear probe on its features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from ..core.held_out import MOST_IMAGES, HeldOut
from ..core.probes import Strengths, Validated, cross_validate, with_penalties
from ..core.ridge import Features
from ..data.folds import COARSE_FOLDS, Folds, even_sample, held_out_share
from .backbones import Look
from .candidates import Candidate
from .extraction import Extractor
from .policy import POLICY
from .pool import Pool


@dataclass(frozen=True, eq=False)
class Probe(Validated):
    """A look, with its held-out answers. It has no `strengths` if it answers with a classifier of its own."""

    candidate: Candidate = field(kw_only=True)


@dataclass(frozen=True)
class CrossValidation:
    """Some `rows` of the pool, which are this `share` of it, in folds. The other fields number them from 0."""

    rows: Tensor
    labels: Tensor
    classes: int
    folds: Folds
    held_out: HeldOut
    share: float = field(default=1.0, kw_only=True)

    @classmethod
    def of(cls, pool: Pool, seed: int) -> "CrossValidation":
        rows = even_sample(pool.labels, MOST_IMAGES, pool.subjects)
        labels = pool.labels[rows]
        folds = Folds.of(labels, pool.subjects[rows], pool.trains[rows], seed)
        held_out = HeldOut.of(labels, folds, pool.classes, pool.labels.bincount(minlength=pool.classes))
        return cls(rows, labels, pool.classes, folds, held_out, share=len(rows) / len(pool))

    def coarse(self) -> Self:
        """The same images in fewer folds, for what is costly to fit."""
        held_out = replace(self.held_out, folds=self.held_out.folds % COARSE_FOLDS)
        return replace(self, folds=self.folds.coarse(), held_out=held_out)

    def thinned(self) -> Self:
        """One step down the learning curve: each fit keeps as small a share of its images as it has of the pool's."""
        kept = self.share * (1 - 1 / len(self.folds.index.unique()))
        left_out = held_out_share(self.labels.numpy(), self.folds.subjects.numpy(), 1 - kept, seed=0)
        return replace(self, folds=replace(self.folds, trains=self.folds.trains & ~torch.from_numpy(left_out)))

    def targets(self, rows: Tensor) -> Features | None:
        """Gives the class probabilities to learn, by place among these rows of the pool. None means the labels."""
        return None

    def probe(self, candidate: Candidate, table_for: Callable[[int], Tensor]) -> Probe:
        """`table_for` gives the rows' features [n, D] to use while a fold is held out."""

        def features_for(fold: int) -> Features:
            table = table_for(fold)
            return lambda places: table[places].float()

        fitted = cross_validate(
            features_for,
            self.labels,
            self.classes,
            self.folds,
            self.held_out,
            candidate.backbone.widths,
            _alternatives(candidate.look),
            targets=self.targets(self.rows),
        )
        return Probe(**vars(fitted), candidate=candidate)

    def probe_frozen(self, candidates: Sequence[Candidate], extractor: Extractor) -> list[Probe]:
        extractor.look(candidates, self.rows)

        def probe(candidate: Candidate) -> Probe:
            table = extractor.table(candidate.key, self.rows)
            return self.probe(candidate, lambda _: table)

        return [probe(candidate) for candidate in candidates]


def _alternatives(look: Look) -> list[Strengths]:
    """The ways in which a probe may weigh the parts of this look's features."""
    if not look.depths:
        return with_penalties([[1.0]])
    mixes = []
    for last, texture, layout in POLICY.mixes:
        textures = [texture / len(look.depths)] * len(look.depths)
        if look.grid:
            mixes.append([last, *textures, layout])
        elif not layout:
            mixes.append([last, *textures])
    return with_penalties(mixes)
