"""A mother's sections with every default resolved: the part of an architecture that trees and supernets share."""

import copy
import functools
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch
from timm.models import is_model_in_modules, split_model_name_tag
from torch import nn

from ..errors import InputError, check_choice, check_int
from .base import Mother
from .resnet import ResNetMother
from .vgg import VGGMother

SMALL_IMAGE = 64
MAX_WIDTH = 2048
STEMS = ("mother", "small")
LEARNERS = ("plain",)


@dataclass(frozen=True)
class Section:
    """The pattern from which a section's learners are made."""

    template: nn.Sequential
    channels: int
    reduction: int

    def learner(self) -> nn.Sequential:
        """A copy of the template with weights of its own."""
        learner = copy.deepcopy(self.template)
        for layer in learner.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            elif isinstance(layer, nn.Conv1d | nn.Linear):
                layer.reset_parameters()
        return learner


@dataclass(frozen=True)
class Blueprint:
    mother: str
    width: tuple[int, ...]
    cuts: tuple[str, ...]
    stem: str
    learner: str

    @classmethod
    def resolve(
        cls,
        mother: str,
        width: int | Sequence[int],
        img_size: int,
        sections: int | None = None,
        cuts: Sequence[str] | None = None,
        stem: str | None = None,
        learner: str = "plain",
    ) -> "Blueprint":
        """Check the arguments, which may come from a downloaded file, and fill in the defaults."""
        name = check_registered("mother", mother)
        family = _mother(name)
        small = img_size <= SMALL_IMAGE
        if sections is None:
            stated = [len(value) for value in (cuts, width) if isinstance(value, list | tuple) and len(value) > 1]
            sections = stated[0] if stated else 4 if small else 5
        check_int(f"The number of sections of {name!r}", sections, 1, len(family.ends))

        cuts = family.default_cuts(sections) if cuts is None else cuts
        if not isinstance(cuts, list | tuple) or list(cuts) != [end for end in family.ends if end in cuts]:
            raise InputError(f"cuts must be some of {family.ends}, in that order, not {reprlib.repr(cuts)}.")
        if len(cuts) != sections:
            raise InputError(f"There are {len(cuts)} cuts for {sections} sections.")

        widths: Sequence[object] = width if isinstance(width, list | tuple) else [width]
        if len(widths) not in (1, sections):
            raise InputError(f"width must be one number or one for each of {sections} sections, not {len(widths)}.")
        checked = tuple(check_int("width", value, 1, MAX_WIDTH) for value in widths)
        return cls(
            mother=name,
            width=checked * (sections // len(checked)),
            cuts=tuple(cuts),
            stem=check_choice("stem", ("small" if small else "mother") if stem is None else stem, STEMS),
            learner=check_choice("learner", learner, LEARNERS),
        )

    def sections(self, in_chans: int) -> list[Section]:
        family = _mother(self.mother)
        stops = [family.ends.index(cut) + 1 for cut in self.cuts]
        spans = [range(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
        stages = family.narrow(
            [width for width, span in zip(self.width, spans, strict=True) for _ in span],
            in_chans,
            small_stem=self.stem == "small",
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

    def model_args(self) -> dict[str, Any]:
        return {**vars(self), "width": list(self.width), "cuts": list(self.cuts)}


def check_registered(role: str, name: object) -> str:
    """The architecture in `name`, without its tag.

    Membership in the registry is the test, because `timm.is_model` also accepts names that load a folder or a
    repository.
    """
    if isinstance(name, str):
        architecture, tag = split_model_name_tag(name)
        if timm.is_model(architecture) and (
            not tag or name in timm.list_models(f"{architecture}.*", include_tags=True)
        ):
            return architecture
    raise InputError(f"The {role} {reprlib.repr(name)} is not a registered timm model: see timm.list_models().")


@functools.cache
def _mother(name: str) -> Mother:
    if not is_model_in_modules(name, ["vgg", "resnet"]):
        raise InputError(f"{name!r} cannot be a mother: only timm's VGG and ResNet families can be cut into sections.")
    with torch.device("meta"):
        model = timm.create_model(name)
    return VGGMother(model) if is_model_in_modules(name, ["vgg"]) else ResNetMother(name, model)
