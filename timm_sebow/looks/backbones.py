"""A look: a mother at one image size, as a learner that reads the image afresh."""

import copy
import functools
import math
import re
import reprlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import timm
import torch
from timm.models import PretrainedCfg, get_pretrained_cfg
from torch import Tensor, nn

from ..core.checkpoint import Arguments, checked_arguments
from ..core.mothers import MAX_SIZE, MIN_SIZE, check_mother, pools_token, sized_mother
from ..core.readings import MOST_GRID, STATISTICS, layout, texture, usual_depths, usual_grid
from ..errors import InputError, as_input_error, check_int

MOST_DEPTHS = 4
MOST_CLASSES = 10_000
_REQUIRED = {"mother", "size", "mean", "std", "patches"}


@dataclass(frozen=True)
class Look:
    """
    Args:
        mean, std: The mother's own normalisation.
        patches: Whether the mean patch stands beside the class token, which the mother would pool alone.
        depths: The levels of the mother's `feature_info` whose texture is read too.
        grid: The side of the grid on which the layout of those levels is read as well, or 0.
        head: Whether the mother runs to its end. Otherwise it stops at the last of `depths`.
        tuned: Whether its weights were trained further, and so are its own.
        classes: If above 0, the mother keeps its own classifier, and that many logits end its features.
        arguments: For `timm.create_model`, where the mother differs from its registered architecture.
        checkpoint: A digest of the user's weights that it started from, if those were not timm's.
    """

    mother: str
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    patches: bool
    depths: tuple[int, ...] = ()
    grid: int = 0
    head: bool = True
    tuned: bool = False
    classes: int = 0
    arguments: Arguments = ()
    checkpoint: str = ""

    @classmethod
    def resolve(cls, value: object) -> "Look":
        """From `name`, `name@size`, or all the fields, which may come from a downloaded file."""
        if isinstance(value, Look):
            return value
        if isinstance(value, str):
            name, side, cfg = sized_mother(value)
            value = {"mother": name, "size": side, "mean": cfg.mean, "std": cfg.std, "patches": pools_token(name)}
        if not isinstance(value, dict) or not _REQUIRED <= value.keys() <= {field.name for field in fields(cls)}:
            raise InputError(f"A look has a mother, size, mean, std and patches, not {reprlib.repr(value)}.")
        _checked_cfg(value["mother"])
        check_int("A look's size", value["size"], MIN_SIZE, MAX_SIZE)
        for key, low in (("mean", -math.inf), ("std", 0)):
            listed = isinstance(value[key], list | tuple) and len(value[key]) == 3
            if not listed or not all(type(x) in (int, float) and low < x < math.inf for x in value[key]):
                raise InputError(f"A look's {key} must be three numbers above {low}, not {reprlib.repr(value[key])}.")
        if value["patches"] is not False and not (value["patches"] is True and pools_token(value["mother"])):
            raise InputError(f"patches must be false, or true for a mother with a class token, in {value['mother']}.")
        mean, std = (tuple(map(float, value[key])) for key in ("mean", "std"))
        return replace(cls(**value), mean=mean, std=std)._checked()

    def _checked(self) -> "Look":
        if not isinstance(self.depths, list | tuple) or len(self.depths) > MOST_DEPTHS:
            raise InputError(f"A look has a list of up to {MOST_DEPTHS} depths, not {reprlib.repr(self.depths)}.")
        for depth in self.depths:
            check_int("A look's depth", depth, 0, len(levels(self.mother)) - 1)
        if list(self.depths) != sorted(set(self.depths)):
            raise InputError(f"A look's depths must be in order, not {list(self.depths)}.")
        check_int("A look's grid", self.grid, 0, MOST_GRID if self.depths else 0)
        if type(self.head) is not bool or type(self.tuned) is not bool or not (self.head or self.depths):
            raise InputError("A look's head and tuned must be true or false, and one with no head needs depths.")
        check_int("A look's classes", self.classes, 0, 0 if self.depths or self.patches else MOST_CLASSES)
        if not isinstance(self.checkpoint, str) or not re.fullmatch("[0-9a-f]{0,64}", self.checkpoint):
            raise InputError(f"A look's checkpoint must be a digest, not {reprlib.repr(self.checkpoint)}.")
        return replace(self, depths=tuple(self.depths), arguments=checked_arguments(self.arguments))

    @property
    def has_stages(self) -> bool:
        return len({level.reduction for level in levels(self.mother)}) > 1

    @property
    def has_fixed_size(self) -> bool:
        """Whether its weights depend on the image size, as a position embedding does."""
        return _checked_cfg(self.mother).fixed_input_size

    def deepened(self) -> "Look":
        """Read at the usual inner depths too, if the mother offers them."""
        maps = levels(self.mother)
        depths = usual_depths([level.reduction for level in maps])
        if not depths:
            return self
        grid = usual_grid(sum(maps[depth].channels for depth in depths), self.size // maps[depths[-1]].reduction)
        return replace(self, depths=depths, grid=grid if self.has_stages else 0)

    def shares_with(self, other: "Look") -> bool:
        """Whether one backbone can serve both."""
        return not self.tuned and not self.classes and replace(self, size=other.size) == other

    def repeats(self, earlier: "Look") -> bool:
        """Whether it is the same model at the same size, and not tuned, so that it would be no closer look."""
        same = (self.mother, self.checkpoint, self.size) == (earlier.mother, earlier.checkpoint, earlier.size)
        return same and not self.tuned

    def to_json(self) -> dict[str, object]:
        lists = {"mean": list(self.mean), "std": list(self.std), "depths": list(self.depths)}
        return asdict(self) | lists | {"arguments": dict(self.arguments)}

    def __str__(self) -> str:
        name = f"{self.mother}#{self.checkpoint}@{self.size}" if self.checkpoint else f"{self.mother}@{self.size}"
        if self.classes:
            return f"{name} (own head)"
        if self.tuned:
            return f"{name} (tuned)"
        return name if self.head else f"{name} (first {self.depths[-1] + 1} blocks)"


class Level(NamedTuple):
    channels: int
    reduction: int


@functools.cache
def levels(mother: str) -> tuple[Level, ...]:
    """The inner maps that timm's `forward_intermediates` offers."""
    with torch.device("meta"):
        meta_model = timm.create_model(mother, num_classes=0)
    if not hasattr(meta_model, "forward_intermediates"):
        return ()
    return tuple(Level(info["num_chs"], info["reduction"]) for info in meta_model.feature_info)


class Backbone(nn.Module):
    """The mother of one or more looks: images [B, C, size, size] -> features [B, width].

    The features come in parts of these `widths`: the mother's own, the texture at each depth, and the layouts. If it
    keeps its classifier, they are the mother's own and its logits.

    Args:
        loading: For `timm.create_model`, such as `pretrained`.
    """

    __constants__ = ("reads_depths", "classifies")

    def __init__(self, look: Look, sizes: Collection[int], in_chans: int = 3, **loading: object) -> None:
        super().__init__()
        arguments = {**dict(look.arguments), "num_classes": look.classes, "in_chans": in_chans, **loading}
        if look.has_fixed_size:
            # At several sizes, it resamples the largest one's position embedding, which hardly changes the features.
            arguments |= {"img_size": max(sizes)} | ({"dynamic_img_size": True} if len(sizes) > 1 else {})
        with as_input_error(f"{look.mother} cannot be built for {sorted(sizes)} pixels", AssertionError, TypeError):
            self.mother: Any = timm.create_model(look.mother, **arguments)
        self.prefix = self.mother.num_prefix_tokens if look.patches else 0
        self.classifies = look.classes > 0
        self._set_reading(look)

    def read_as(self, look: Look) -> "Backbone":
        """A copy for another look of the same mother and size, which needs no layer that this one lacks."""
        backbone = copy.deepcopy(self)
        backbone._set_reading(look)
        return backbone

    def _set_reading(self, look: Look) -> None:
        self.depths = look.depths
        self.grid = look.grid
        self.head = look.head
        self.reads_depths = bool(look.depths)

        channels = [levels(look.mother)[depth].channels for depth in look.depths]
        self.widths = [STATISTICS * count for count in channels]
        if look.grid:
            self.widths.append(sum(channels) * look.grid**2)
        if look.head:
            self.widths.insert(0, self.mother.head_hidden_size + self.mother.num_features * look.patches)
        else:
            self.mother.prune_intermediate_layers(list(look.depths))
        if look.classes:
            self.widths.append(look.classes)
        self.width = sum(self.widths)

    def pool(self, maps: Tensor) -> Tensor:
        pooled = self.mother.forward_head(maps, pre_logits=True)
        if self.classifies:
            return torch.cat([pooled, self.mother.forward_head(maps)], 1)
        else:  # As in `forward`.
            return torch.cat([pooled, maps[:, self.prefix :].mean(1)], 1) if self.prefix > 0 else pooled

    def maps(self, x: Tensor) -> list[Tensor]:
        """The map [B, C, H, W] at each depth, and then with a head, the mother's last features in its own layout."""
        if not self.depths:
            return [self.mother.forward_features(x)]
        if not self.head:
            return self.mother.forward_intermediates(x, list(self.depths), norm=True, intermediates_only=True)
        last, inner = self.mother.forward_intermediates(x, list(self.depths), norm=True)
        return [*inner, last]

    def read(self, maps: Sequence[Tensor]) -> Tensor:
        """`maps` -> features [B, width]."""
        inner = maps[: len(self.depths)]
        parts = [self.pool(maps[-1])] if self.head else []
        parts += [texture(level) for level in inner]
        if self.grid:
            parts += [layout(level, self.grid) for level in inner]
        return torch.cat(parts, 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.reads_depths:
            return self.read(self.maps(x))
        else:  # TorchScript skips the other branch only in this form.
            return self.pool(self.mother.forward_features(x))


def _checked_cfg(name: str) -> PretrainedCfg:
    check_mother(name)
    return get_pretrained_cfg(name) or PretrainedCfg()
