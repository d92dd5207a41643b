"""A mother's sections with every default resolved: the part of an architecture that trees and supernets share."""

import functools
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import is_model_in_modules
from torch import nn

from ...core.mothers import check_mother
from ...errors import InputError, check_choice, check_int
from .base import Mother, Section, check_cuts
from .copied import Copy
from .resnet import ResNetMother
from .vgg import VGGMother

SMALL_IMAGE = 64
MAX_WIDTH = 2048
STEMS = ("mother", "small")
LEARNERS = ("plain", "copied")
PLAIN_WIDTH = 64


@dataclass(frozen=True)
class Blueprint:
    """`copy` describes copied learners, and is None for plain ones. Like timm, a model does not save its drop rates."""

    mother: str
    width: tuple[int, ...]
    cuts: tuple[str, ...]
    stem: str
    copy: Copy | None = None
    drop_path_rate: float = 0.0

    @classmethod
    def resolve(
        cls,
        mother: str,
        width: int | Sequence[int] | None,
        img_size: int,
        sections: int | None = None,
        cuts: Sequence[str] | None = None,
        stem: str | None = None,
        learner: str | None = None,
        **of_copies: Any,
    ) -> "Blueprint":
        """Check the arguments, which may be a download's, and fill in the defaults. `of_copies` are `Copy`'s."""
        name = check_mother(mother)
        if sections is None:
            stated = [len(value) for value in (cuts, width) if isinstance(value, list | tuple) and len(value) > 1]
            sections = stated[0] if stated else None
        if check_choice("learner", default_learner(name) if learner is None else learner, LEARNERS) == "copied":
            check_choice("With copied learners, stem", "mother" if stem is None else stem, ["mother"])
            copy = Copy.resolve(name, img_size, sections, cuts, **of_copies)
            return cls._copied(copy, width, of_copies.get("channels"))
        for key, value in of_copies.items():
            if value is not None and value is not False:
                raise InputError(f"{key} describes copied learners, and these are plain.")

        family = _mother(name)
        small = img_size <= SMALL_IMAGE
        sections = (4 if small else 5) if sections is None else sections
        check_int(f"The number of sections of {name!r}", sections, 1, len(family.ends))
        cuts = family.default_cuts(sections) if cuts is None else cuts
        check_cuts(cuts, family.ends, sections)
        return cls(
            mother=name,
            width=_widths(PLAIN_WIDTH if width is None else width, sections, MAX_WIDTH),
            cuts=tuple(cuts),
            stem=check_choice("stem", ("small" if small else "mother") if stem is None else stem, STEMS),
        )

    @classmethod
    def _copied(cls, copy: Copy, width: object, channels: object) -> "Blueprint":
        widths = None if width is None else _widths(width, len(copy.cuts), 2**16)
        if channels is None:
            copy = copy.narrowed(widths)
        elif widths not in (None, copy.width()):
            raise InputError(f"The layers' channels give the width {list(copy.width())}, not {reprlib.repr(width)}.")
        return cls(copy.mother, copy.width(), copy.cuts, "mother", copy)

    def sections(self, in_chans: int) -> list[Section]:
        if self.copy:
            return self.copy.sections(in_chans, self.drop_path_rate)
        family = _mother(self.mother)
        stops = [family.ends.index(cut) + 1 for cut in self.cuts]
        spans = [range(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
        stages = family.narrow(
            [width for width, span in zip(self.width, spans, strict=True) for _ in span],
            in_chans,
            small_stem=self.stem == "small",
            drop_path_rate=self.drop_path_rate,
        )
        sections = []
        reduction = 1
        for span in spans:
            template = nn.Sequential()
            for index in span:
                template.extend(stages[index].layers)
                reduction *= stages[index].stride
            sections.append(Section(template, stages[span[-1]].channels, reduction))
        return sections

    def model_args(self) -> dict[str, object]:
        shared = {"mother": self.mother, "width": list(self.width), "cuts": list(self.cuts), "stem": self.stem}
        if not self.copy:
            return shared | {"learner": "plain"}
        channels = {name: list(sizes) for name, sizes in self.copy.channels}
        optional = {"class_token": self.copy.class_token, "shrink_to": self.copy.shrink_to, "grid": self.copy.grid}
        optional = {key: value for key, value in optional.items() if value}
        return {**shared, "learner": "copied", "channels": channels, **optional}


def default_learner(name: str) -> str:
    """Plain learners have the paper's form and take any width, but only VGGs and ResNets have them."""
    return "plain" if is_model_in_modules(name, ["vgg", "resnet"]) and not name.endswith("_pruned") else "copied"


def _widths(width: object, sections: int, limit: int) -> tuple[int, ...]:
    widths = width if isinstance(width, list | tuple) else [width]
    if len(widths) not in (1, sections):
        raise InputError(f"width must be one number or one for each of {sections} sections, not {len(widths)}.")
    return tuple(check_int("width", value, 1, limit) for value in widths) * (sections // len(widths))


@functools.cache
def _mother(name: str) -> Mother:
    if default_learner(name) != "plain":
        raise InputError(f"{name!r} has no plain learners, which are for unpruned VGGs and ResNets: use copied ones.")
    with torch.device("meta"):
        model = timm.create_model(name)
    return VGGMother(model) if is_model_in_modules(name, ["vgg"]) else ResNetMother(name, model)
