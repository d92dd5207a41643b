"""What a phase records of each epoch, and the one file that it resumes from."""

import io
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor, nn

from ..errors import InputError, summary
from ..files import atomic

State = dict[str, Any]


class Epoch(TypedDict):
    """The accuracies and the traffic are on the validation split."""

    phase: str
    epoch: int  # From 1
    img_size: int
    seconds: float
    images_per_second: float
    train_loss: float
    validation_images: int
    validation_loss: float
    accuracy_multi_path: float
    accuracy_single_path: float
    leaf_traffic: list[float]
    best_epoch: NotRequired[int]  # So far, if the best weights are kept. 0 stands for the first ones.
    node_reach: NotRequired[list[float]]  # A supernet's
    wiring: NotRequired[list[list[list[float]]]]  # A supernet's


Curve = list[Epoch]


@dataclass
class Progress:
    """Steps done, the seconds and the summed loss of the epoch under way, and a record of each finished one."""

    step: int
    seconds: float = 0.0
    loss: float = 0.0
    curve: Curve = field(default_factory=list)


@dataclass
class Best:
    """The weights with the lowest score so far, and how many epochs they were trained for."""

    score: float = math.inf
    epoch: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)

    def offer(self, model: nn.Module, epoch: int, score: float) -> None:
        if score < self.score or not self.weights:
            self.score = score
            self.epoch = epoch
            self.weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}

    def state_dict(self) -> State:
        return dict(vars(self))

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state)


def save_checkpoint(path: Path, progress: Progress, parts: dict[str, Any]) -> None:
    """Each of the `parts`, such as a model or an optimiser, has a `state_dict`."""
    content = io.BytesIO()  # Writing to a full disk, torch would hide the cause.
    torch.save({"progress": asdict(progress)} | {name: part.state_dict() for name, part in parts.items()}, content)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())


def load_checkpoint(path: Path, parts: dict[str, Any]) -> Progress:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, and does not read them.
                raise ValueError("a checksum does not match")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive fails in the unzipper or the unpickler, in many ways.
        raise InputError(f"{path} is damaged ({summary(error)}): delete it to repeat that phase.") from error
    for name, part in parts.items():
        if name in state:  # A run that began on other hardware may have had no loss scaler.
            part.load_state_dict(state[name])
    return Progress(**state["progress"])
