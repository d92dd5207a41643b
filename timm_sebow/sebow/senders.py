"""Senders choose where an image goes next. Users can register their own."""

import inspect
import math
import reprlib
from collections.abc import Callable
from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from ..core.layers import PooledNorm
from ..errors import InputError

SenderClass = TypeVar("SenderClass", bound=type[nn.Module])
_SENDERS: dict[str, type[nn.Module]] = {}


def register_sender(name: str) -> Callable[[SenderClass], SenderClass]:
    """A decorator that gives a kind of sender a name, which `sender=` takes and a saved tree stores.

    The class is built as `cls(channels=..., choices=...)`, and also gets its learner's `width` if it has that argument.
    Its `forward` takes a node's maps [B, channels, H, W], and gives log-probabilities or logits [B, choices].

    Args:
        name: Registering it again replaces the class, unless it is one of the package's own.
    """
    if not isinstance(name, str) or not name:
        raise InputError('register_sender takes a name, as in @register_sender("attention").')

    def register(sender: SenderClass) -> SenderClass:
        if is_built_in(name):
            raise InputError(f"{name!r} is the name of one of timm-sebow's own senders: choose another.")
        _SENDERS[name] = sender
        return sender

    return register


def is_built_in(name: str) -> bool:
    return name in _SENDERS and _SENDERS[name].__module__ == __name__


def sender_class(name: object, module: object = None) -> type[nn.Module]:
    """`module` is where a saved model says that its sender was defined. It is only quoted, and never imported."""
    if isinstance(name, str) and name in _SENDERS:
        return _SENDERS[name]
    if module is None:
        advice = f"take one of {', '.join(map(repr, _SENDERS))}, or import the module that registers it"
    elif module == "__main__":
        advice = "first run the @register_sender class from the script or notebook that trained this model"
    else:
        advice = f"first import {reprlib.repr(module)}, which defined it"
    raise InputError(f"The sender {reprlib.repr(name)} is not registered: {advice}.")


def create_sender(name: str, channels: int, width: int, choices: int) -> nn.Module:
    sender = sender_class(name)
    if "width" in inspect.signature(sender).parameters:
        return sender(channels=channels, choices=choices, width=width)
    return sender(channels=channels, choices=choices)


@register_sender("conv")
class Sender(nn.Module):
    """Two convolutions of half the learner's width, global pooling and a linear layer (the paper's Table 1)."""

    def __init__(self, channels: int, choices: int, width: int) -> None:
        super().__init__()
        hidden = max(1, width // 2)
        self.features = nn.Sequential(
            nn.Conv2d(channels, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, hidden, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.fc = nn.Linear(hidden, choices)

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, H, W] -> logits [B, choices]."""
        return self.fc(self.features(x).mean((2, 3)))


@register_sender("grid")
class GridSender(Sender):
    """That of the authors' code, which pools to a 3×3 grid and gives every choice a probability of at least 0.001.

    Standardising the grid is our addition. Without it, SGD leaves the choice nearly the same for every image.
    """

    def __init__(self, channels: int, choices: int, width: int) -> None:
        super().__init__(channels, choices, width)
        cells = 3 * 3 * self.fc.in_features
        self.norm = PooledNorm(cells)
        self.fc = nn.Linear(cells, choices)

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, H, W] -> log-probabilities [B, choices]."""
        grid = F.adaptive_avg_pool2d(self.features(x), (3, 3)).flatten(1)
        return self.fc(self.norm(grid)).float().log_softmax(1).clamp(math.log(0.001), math.log(0.999))


@register_sender("pooled")
class PooledSender(nn.Module):
    """Global pooling and a linear layer, at next to no cost. Standardising in between suits it to any kind of map."""

    def __init__(self, channels: int, choices: int) -> None:
        super().__init__()
        self.features = PooledNorm(channels)
        self.fc = nn.Linear(channels, choices)

    def forward(self, x: Tensor) -> Tensor:
        """[B, C, H, W] -> logits [B, choices]."""
        return self.fc(self.features(x.mean((2, 3))))
