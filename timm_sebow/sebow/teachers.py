"""`--teacher`: a saved model of the data's classes, or any pretrained timm model under a linear probe."""

import timm
from torch import nn

from ..core.labels import stated_names
from ..core.memory import Remembering
from ..core.mothers import is_ours, sized_mother
from ..data.pictures import data_config
from ..data.splits import fold
from ..errors import InputError
from ..input_config import InputConfig
from ..runs.saved.loading import as_model
from ..training.loop import Trainer
from ..training.recipe import Recipe
from ..training.runtime import place
from ..training.teacher import Teacher
from .probing import ProbedMother, fit_heads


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
