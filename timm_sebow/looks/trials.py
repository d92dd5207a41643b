"""Judge each look alone, by a linear probe on held-out subjects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ..core.held_out import HeldOut
from ..core.probes import Strengths, Validated, cross_validate, with_penalties
from ..core.ridge import Features
from ..data.folds import COARSE_FOLDS, Folds, even_sample
from .backbones import Look
from .candidates import Candidate
from .extraction import Extractor
from .pool import Pool

# The shares that a probe may give to a mother's last features, to the texture of its inner maps, and to their layout.
MIXES = ((1, 0, 0), (2, 1, 0), (1, 3, 0), (1, 0, 1), (1, 1, 2))


@dataclass(frozen=True, eq=False)
class Judged:
    candidate: Candidate
    probe: Validated


@dataclass(frozen=True)
class Trial:
    """Some `rows` of the pool, in folds. `labels`, `folds` and `held_out` number them from 0."""

    rows: Tensor
    labels: Tensor
    classes: int
    folds: Folds
    held_out: HeldOut

    @classmethod
    def of(cls, pool: Pool, most: int, seed: int = 0) -> "Trial":
        rows = even_sample(pool.labels, most, pool.subjects)
        labels = pool.labels[rows]
        folds = Folds.of(labels, pool.subjects[rows], pool.trains[rows], seed)
        held_out = HeldOut.of(labels, folds, pool.classes, pool.labels.bincount(minlength=pool.classes))
        return cls(rows, labels, pool.classes, folds, held_out)

    def coarse(self) -> "Trial":
        """The same images in fewer folds, for what is dear to fit."""
        held_out = replace(self.held_out, folds=self.held_out.folds % COARSE_FOLDS)
        return replace(self, folds=self.folds.coarse(), held_out=held_out)

    def targets(self) -> Features | None:
        """Gives the class probabilities that probes learn, where those are not just the labels."""
        return None

    def judge(self, candidate: Candidate, table_for: Callable[[int], Tensor]) -> Judged:
        """`table_for` gives the rows' features [n, D] to use while a fold is held out."""

        def features_for(fold: int) -> Features:
            table = table_for(fold)
            return lambda places: table[places].float()

        probe = cross_validate(
            features_for,
            self.labels,
            self.classes,
            self.folds,
            self.held_out,
            candidate.viewer.widths,
            alternatives(candidate.look),
            as_they_are=int(candidate.look.head),
            targets=self.targets(),
        )
        return Judged(candidate, probe)

    def judge_frozen(self, candidates: Sequence[Candidate], extractor: Extractor) -> list[Judged]:
        extractor.look(candidates, self.rows)

        def judge(candidate: Candidate) -> Judged:
            table = extractor.table(candidate.key, self.rows)
            return self.judge(candidate, lambda _: table)

        return [judge(candidate) for candidate in candidates]


def alternatives(look: Look) -> list[Strengths]:
    """The ways in which a probe may weigh the parts of this look's features."""
    if not look.depths or not look.head:
        return with_penalties([[1.0] * max(1, len(look.depths))])
    mixes = []
    for last, texture, layout in MIXES:
        textures = [texture / len(look.depths)] * len(look.depths)
        if look.grid:
            mixes.append([last, *textures, layout])
        elif not layout:
            mixes.append([last, *textures])
    return with_penalties(mixes)
