"""`--teacher`: a saved model of the data's classes, or any pretrained timm model under a linear probe."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn

from ..core.labels import stated_names
from ..core.memory import Remembering
from ..core.mothers import is_ours, sized_mother
from ..core.resizing import adapted, conversion
from ..data.pictures import data_config
from ..data.splits import fold
from ..errors import InputError
from ..input_config import InputConfig
from ..runs.saved.loading import as_model
from ..training.loop import Trainer
from ..training.recipe import Recipe
from ..training.runtime import place
from .probing import ProbedMother, fit_heads


class Teacher(nn.Module):
    """Takes the student's input, and gives logits in the student's order of classes.

    Args:
        own, student: The two models' data configs.
        order: For each of the student's classes, the model's output.
    """

    def __init__(self, model: nn.Module, own: InputConfig, student: InputConfig, order: Sequence[int]) -> None:
        super().__init__()
        self.model = model.float().eval()
        self.size = list(own["input_size"][1:])
        scale, shift = conversion((student["mean"], student["std"]), (own["mean"], own["std"]))
        # As lists, these would be copied to a GPU in every step, and the host would wait for that.
        self.order = nn.Buffer(torch.tensor(order))
        self.scale = nn.Buffer(torch.tensor(scale or [1.0]).view(-1, 1, 1))
        self.shift = nn.Buffer(torch.tensor(shift or [0.0]).view(-1, 1, 1))

    def shown(self, images: Tensor) -> Tensor:
        return adapted(images, self.size, [], []) * self.scale + self.shift

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.shown(images))[:, self.order]


def load_teacher(source: str | nn.Module | None, names: list[str], student: InputConfig) -> Teacher | None:
    """
    Args:
        source: A model, the name or folder of a saved one, or a timm model's name with an optional `@size`.
        names: The data's classes.
        student: The data config of the model that is to learn.
    """
    if source is None:
        return None
    if isinstance(source, str) and _names_timm_model(source):
        name, side, cfg = sized_mother(source)
        own = student | {"input_size": [3, side, side], "mean": cfg.mean, "std": cfg.std}
        return Teacher(ProbedMother(name, side, len(names)), own, student, range(len(names)))

    model = as_model(source, copy=True)
    is_timm_model = hasattr(model, "pretrained_cfg")
    known = stated_names(model) if is_timm_model else None
    number = {fold(name): label for label, name in enumerate(known or names)}
    missing = [name for name in names if fold(name) not in number]
    if missing or (known is None and getattr(model, "num_classes", len(names)) != len(names)):
        raise InputError(f"The teacher does not know the data's classes, such as {(missing or names)[0]!r}.")
    if hasattr(model, "set_inference"):
        model.set_inference("single_path")
    if isinstance(model, Remembering):
        for solver in model.solver_list():
            solver.lead_limit = None  # It levels the unlikely classes, and the student learns from those too.
    own = data_config(model) if is_timm_model else student
    if own["input_size"][0] != student["input_size"][0]:
        raise InputError("The teacher and the model must take images of the same number of channels.")
    return Teacher(model, own, student, [number[fold(name)] for name in names])


def prepare_teacher(trainer: Trainer, teacher: Teacher | None, recipe: Recipe) -> nn.Module | None:
    """Move it to the device, and fit its probe if it needs one."""
    if teacher is None:
        return None
    place(teacher, trainer.accelerator.device)
    model = teacher.model
    if isinstance(model, ProbedMother):
        fit_heads(trainer, [model.head], lambda images: [model.features(teacher.shown(images))], recipe)
    return teacher


def _names_timm_model(source: str) -> bool:
    name = source.partition("@")[0]
    return ":" not in source and timm.is_model(name) and not is_ours(name)
