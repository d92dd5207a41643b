"""Learners that are narrowed copies of any mother's own stages."""

import copy
import functools
import logging
import math
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from ...core.cutting import END, Anatomy, as_map
from ...core.mothers import MAX_PARAMS, create, pools_token
from ...core.topology import MAX_SECTIONS
from ...errors import InputError, check_int, summary
from .base import Section, check_cuts
from .narrowing import Narrower
from .readouts import with_class_token, with_grid
from .thinning import Kept, thin

_warn_once = functools.cache(logging.getLogger(__name__).warning)

MAX_IMG_SIZE = 1024
# By default a path costs just under half of the mother, which leaves room for its senders and its solver.
WORK = 0.49
# On a map of no more pixels, a weight is used so few times that its time goes on memory, which MACs do not count. Such
# sections keep half as many channels: it makes a step much faster, at about the same accuracy.
TINY_MAP = 4
MAX_GRID = 8

Channels = tuple[tuple[str, tuple[int | None, ...]], ...]
"""For each parameter that is narrowed, its sizes by axis. None leaves an axis as it is."""


class CopiedSection(Section):
    @torch.no_grad()
    def learner(self) -> nn.Module:
        """New weights are drawn at the scale of the mother's, so they keep to its way of starting."""
        learner = copy.deepcopy(self.template)
        for layer in learner.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and not layer.weight.is_meta:
                layer.weight.normal_(std=layer.weight.square().mean().sqrt().item())
        return learner.train()


@dataclass(frozen=True)
class Copy:
    """A mother at one input size, cut and narrowed.

    With `class_token`, the leaves see that beside the mean token, and with `grid` their map in that many rows and
    columns. With `shrink_to`, the root first resizes the image.
    """

    mother: str
    img_size: int
    cuts: tuple[str, ...]
    channels: Channels
    class_token: bool = False
    shrink_to: int | None = None
    grid: int | None = None

    @classmethod
    def resolve(
        cls,
        mother: str,
        img_size: int,
        sections: int | None,
        cuts: Sequence[str] | None,
        channels: object = None,
        class_token: object = False,
        shrink_to: int | None = None,
        grid: int | None = None,
    ) -> "Copy":
        """With no `channels`, at its full width."""
        check_int("With copied learners, img_size", img_size, 1, MAX_IMG_SIZE)
        if sections is not None:
            check_int("The number of sections", sections, 1, MAX_SECTIONS)
        sizes = () if channels is None else _checked_channels(channels)
        side = img_size if shrink_to is None else check_int("shrink_to", shrink_to, 1, img_size)
        original = anatomy(mother, side, 3, sizes)
        if cuts is None:
            with _explained(mother, side):
                cuts = original.default_cuts(sections)
        check_cuts(cuts, original.joints, sections)
        if class_token is not False and not (class_token is True and pools_token(mother)):
            raise InputError(
                f"class_token must be false, or true for a mother that pools one, which {mother} does not."
            )
        if grid is not None and check_int("grid", grid, 1, MAX_GRID) and original.joints[cuts[-1]].layout == "NLC":
            raise InputError(f"A grid needs a map, and {mother}'s last section puts out tokens.")
        return cls(mother, img_size, tuple(cuts), sizes, class_token is True, shrink_to, grid)

    @property
    def side(self) -> int:
        """Of the image that the mother's layers get."""
        return self.shrink_to or self.img_size

    def narrowed(self, width: tuple[int, ...] | None = None) -> "Copy":
        """As near as the mother allows to this width, or else to the share `WORK` of its MACs."""
        shrunk = narrower(self.mother, self.side, self.cuts).macs({})
        full = narrower(self.mother, self.img_size, self.cuts).macs({})
        return replace(self, channels=_narrowed(replace(self, channels=()), width, WORK / (shrunk / full)))

    def work(self) -> float:
        """The share of its convolutions' and linear layers' MACs that a path needs."""
        rule = narrower(self.mother, self.side, self.cuts)
        whole = narrower(self.mother, self.img_size, self.cuts)
        kept = _first(rule.meta_model, self.channels)
        return sum(rule.macs(kept, section) for section in range(len(self.cuts))) / whole.macs({})

    def width(self) -> tuple[int, ...]:
        """The channels that each section puts out."""
        joints = anatomy(self.mother, self.side, 3, self.channels).joints
        return tuple(joints[cut].channels for cut in self.cuts)

    def sections(self, in_chans: int, drop_path_rate: float = 0.0) -> list[Section]:
        parts = anatomy(self.mother, self.side, in_chans, self.channels)
        with _explained(self.mother, self.side):
            # timm leaves out an argument that is None, which suits the mothers that do not have it.
            mother = create(self.mother, self.side, in_chans, drop_path_rate=drop_path_rate or None)
            thin(mother, _first(mother, self.channels))
            templates = parts.cut(mother, list(dict.fromkeys([*self.cuts, END])))
            if not next(mother.parameters()).is_meta:
                _check_cut(mother, templates, parts.joints[END].layout, (in_chans, self.side, self.side))
        if self.shrink_to:
            _shrink_first(templates[0], self.shrink_to)
        joints = (parts.joints[cut] for cut in self.cuts)
        whole = math.ceil if self.shrink_to else round  # timm's `pool_size` is the side over this, rounded up.
        sections: list[Section] = [
            CopiedSection(template, joint.channels, max(1, whole(self.img_size / math.isqrt(joint.pixels))))
            for template, joint in zip(templates, joints, strict=False)
        ]
        if self.class_token:
            sections[-1] = with_class_token(sections[-1])
        if self.grid:
            sections[-1] = with_grid(sections[-1], self.grid)
        return sections


def _shrink_first(root: fx.GraphModule, side: int) -> None:
    image = next(iter(root.graph.nodes))
    with root.graph.inserting_after(image):
        small = root.graph.call_function(F.interpolate, (image, [side, side]), {"mode": "bicubic"})
    image.replace_all_uses_with(small, lambda user: user is not small)
    root.recompile()


@functools.lru_cache(32)
def anatomy(name: str, img_size: int, in_chans: int, channels: Channels) -> Anatomy:
    with _explained(name, img_size), torch.device("meta"):
        meta_model = create(name, img_size, in_chans)
        params = sum(parameter.numel() for parameter in meta_model.parameters())
        if params > MAX_PARAMS:
            raise ValueError(f"it has {params:,} parameters, and the limit is {MAX_PARAMS:,}")
        thin(meta_model, _first(meta_model, channels))
        return Anatomy(meta_model, (in_chans, img_size, img_size))


@functools.lru_cache(4)
def narrower(name: str, img_size: int, cuts: tuple[str, ...]) -> Narrower:
    parts = anatomy(name, img_size, 3, ())
    with _explained(name, img_size), torch.device("meta"):
        meta_model = create(name, img_size)
        return Narrower(meta_model, parts.cut(meta_model, cuts), (3, img_size, img_size))


@functools.lru_cache(32)
def _narrowed(whole: Copy, width: tuple[int, ...] | None, work: float) -> Channels:
    rule = narrower(whole.mother, whole.side, whole.cuts)
    with torch.device("meta"):
        if width:
            kept = rule.by_section([new / old for new, old in zip(width, whole.width(), strict=True)])
        else:
            joints = anatomy(whole.mother, whole.side, 3, ()).joints
            kept = rule.by_work(work, [0.5 if joints[cut].pixels <= TINY_MAP else 1 for cut in whole.cuts])
    narrowed = {rule.section_of.get(name) for name, axes in kept.items() if 0 in axes}
    stuck = []
    for section, full_width in enumerate(whole.width()):
        is_asked = not width or width[section] < full_width
        if is_asked and (section not in narrowed or rule.macs(kept, section) > 0.99 * rule.macs({}, section)):
            stuck.append(section)
    if stuck:
        _warn_once(f"Sections {stuck} of {whole.mother} cannot be narrowed, so their learners have its full width.")
    return tuple(
        (name, tuple(len(axes[axis]) if axis in axes else None for axis in range(max(axes) + 1)))
        for name, axes in sorted(kept.items())
    )


def _checked_channels(channels: object) -> Channels:
    if not isinstance(channels, dict) or not all(
        isinstance(name, str) and isinstance(sizes, list | tuple) and all(s is None or type(s) is int for s in sizes)
        for name, sizes in channels.items()
    ):
        raise InputError(f"channels must map names of parameters to lists of sizes, not {reprlib.repr(channels)}.")
    return tuple((name, tuple(sizes)) for name, sizes in sorted(channels.items()))


def _first(mother: nn.Module, channels: Channels) -> Kept:
    """Which channels stay makes no difference to weights that are new, or about to be loaded."""
    return {
        name: {
            axis: torch.arange(
                check_int(f"{name}'s size", size, 1, mother.get_parameter(name).shape[axis]), device="cpu"
            )
            for axis, size in enumerate(sizes)
            if size is not None
        }
        for name, sizes in channels
    }


@torch.no_grad()
def _check_cut(mother: Any, sections: Sequence[nn.Module], layout: str, input_size: Sequence[int]) -> None:
    weight = next(mother.parameters())
    image = torch.randn(1, *input_size, generator=torch.Generator().manual_seed(0), device="cpu").to(weight)
    x = image
    for section in sections:
        given = x
        before = x.clone()
        x = section(given)
        if not torch.equal(given, before):
            raise ValueError("a section overwrites its input, which its siblings read too")
    if not torch.allclose(x, as_map(mother.forward_features(image), layout), rtol=1e-3, atol=1e-5):
        raise ValueError("its sections, chained, do not give its own features")


@contextmanager
def _explained(name: str, img_size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its own code runs here, on proxies and meta tensors, and may raise anything.
        reason = summary(error).partition(". ")[0]  # What follows is advice to its authors.
        raise InputError(f"{name!r} cannot be a mother for {img_size}-pixel images: {reason}.") from error
