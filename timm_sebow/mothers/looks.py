"""A look: a whole mother at one image size, as a learner that reads the image afresh."""

import functools
import math
import re
import reprlib
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function
from timm.models import get_pretrained_cfg
from torch import Tensor, nn

from ..errors import InputError, check_int, summary
from .blueprint import check_mother
from .copied import pools_token

MIN_SIZE, MAX_SIZE = 16, 1024


@dataclass(frozen=True)
class Look:
    """
    Args:
        mean, std: The mother's own normalisation.
        patches: Whether the mean patch stands beside the class token, which the mother would pool alone.
    """

    mother: str
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    patches: bool

    @classmethod
    def resolve(cls, value: Any) -> "Look":
        """From `name`, `name@size`, or all the fields, which may come from a downloaded file."""
        if isinstance(value, Look):
            return value
        if isinstance(value, str):
            name, at, size = value.partition("@")
            if at and not re.fullmatch("[0-9]{1,9}", size):
                raise InputError(f"A look is written as name@size, such as resnet18.a1_in1k@160, not {value!r}.")
            cfg = _checked_cfg(name)
            side = int(size) if at else cfg.input_size[-1]
            tagged = f"{name}.{cfg.tag}" if cfg.tag and "." not in name else name
            value = {"mother": tagged, "size": side, "mean": cfg.mean, "std": cfg.std, "patches": pools_token(name)}
        if not isinstance(value, dict) or value.keys() != {field.name for field in fields(cls)}:
            raise InputError(f"A look has a mother, size, mean, std and patches, not {reprlib.repr(value)}.")
        _checked_cfg(value["mother"])
        check_int("A look's size", value["size"], MIN_SIZE, MAX_SIZE)
        for key, low in (("mean", -math.inf), ("std", 0)):
            listed = isinstance(value[key], list | tuple) and len(value[key]) == 3
            if not listed or not all(type(each) in (int, float) and low < each < math.inf for each in value[key]):
                raise InputError(f"A look's {key} must be three numbers above {low}, not {reprlib.repr(value[key])}.")
        if value["patches"] is not False and not (value["patches"] is True and pools_token(value["mother"])):
            raise InputError(f"patches must be false, or true for a mother with a class token, in {value['mother']}.")
        mean, std = (tuple(map(float, value[key])) for key in ("mean", "std"))
        return cls(value["mother"], value["size"], mean, std, value["patches"])

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"mean": list(self.mean), "std": list(self.std)}

    def __str__(self) -> str:
        return f"{self.mother}@{self.size}"


class Viewer(nn.Module):
    """The mother of one or more looks, with no classifier: images [B, C, size, size] -> features [B, width]."""

    def __init__(self, look: Look, sizes: Collection[int], in_chans: int = 3, pretrained: bool = False) -> None:
        super().__init__()
        arguments: dict[str, Any] = {"num_classes": 0, "in_chans": in_chans, "pretrained": pretrained}
        if _checked_cfg(look.mother).fixed_input_size:
            # At several sizes, it resamples the largest one's position embedding, which hardly changes the features.
            arguments |= {"img_size": max(sizes)} | ({"dynamic_img_size": True} if len(sizes) > 1 else {})
        try:
            self.mother: Any = timm.create_model(look.mother, **arguments)
        except (AssertionError, TypeError) as error:
            raise InputError(f"{look.mother} cannot be built for {sorted(sizes)} pixels: {summary(error)}.") from error
        self.prefix = self.mother.num_prefix_tokens if look.patches else 0
        self.width = self.mother.head_hidden_size + self.mother.num_features * look.patches

    def pool(self, maps: Tensor) -> Tensor:
        pooled = self.mother.forward_head(maps, pre_logits=True)
        return torch.cat([pooled, maps[:, self.prefix :].mean(1)], 1) if self.prefix > 0 else pooled

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(self.mother.forward_features(x))


@register_notrace_function
def adapted(x: Tensor, size: list[int], scale: list[float], shift: list[float]) -> Tensor:
    """One model's input as another's: at this size, and scaled and shifted by channel, unless those are empty."""
    if x.shape[2] != size[0] or x.shape[3] != size[1]:
        x = F.interpolate(x.float().contiguous(), size, mode="bicubic", antialias=True).to(x.dtype)
    if len(scale) > 0:
        both = torch.tensor([scale, shift], dtype=x.dtype, device=x.device)[:, :, None, None]
        x = x * both[0] + both[1]
    # Convolutions follow their input's layout, and are much faster in this one.
    return x if x.is_mps else x.contiguous(memory_format=torch.channels_last)


def conversion(source: Any, target: Any, channels: int = 3) -> tuple[list[float], list[float]]:
    """`adapted`'s scale and shift, from one (mean, std) to another."""
    if tuple(map(tuple, source)) == tuple(map(tuple, target)):
        return [], []
    (mean, std), (new_mean, new_std) = (torch.tensor(each, device="cpu").double() for each in (source, target))
    scale, shift = std / new_std, (mean - new_mean) / new_std
    return (
        (scale.tolist(), shift.tolist()) if len(scale) == channels else ([scale.mean().item()], [shift.mean().item()])
    )


@functools.cache
def takes_several_sizes(look: Look) -> bool:
    try:
        with torch.device("meta"):
            Viewer(look, (look.size, 2 * look.size))
    except InputError:
        return False
    return True


def _checked_cfg(name: Any) -> Any:
    check_mother(name)
    return get_pretrained_cfg(name) or timm.models.PretrainedCfg()
