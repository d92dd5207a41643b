"""How a model keeps its recall targets, and how their bias is taken off its output again.

A model's output has the bias, so that every runtime gives the label that the targets ask for. The targets themselves
are one of the `notes` of its `pretrained_cfg`, which timm saves and loads with any model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, ValidationError
from torch import Tensor, nn

from ..errors import InputError, as_input_error
from ..progress import warn
from .memory import Remembering
from .solver import CALIBRATION

_NOTE = "Recall targets: "
_NOTED_WEIGHTS = 16
# Rounding to bf16 moves weights by less than this share of their norm, and training soon moves them by more.
_SAME_WEIGHTS = 0.01


@dataclass(frozen=True)
class Target:
    """At least the share `recall` of these classes' images must be given one of these classes.

    Args:
        bias: What is added to their logits for that.
    """

    name: str
    classes: tuple[NonNegativeInt, ...]
    recall: FiniteFloat
    bias: FiniteFloat = 0.0

    def includes(self, labels: Tensor) -> Tensor:
        return torch.isin(labels, torch.tensor(self.classes, device=labels.device))

    def lead(self, output: Tensor) -> Tensor:
        """How far the best of its classes is ahead of the best other one: [B, K] -> [B]."""
        inside = self.includes(torch.arange(output.shape[1], device=output.device))
        return output[:, inside].amax(1) - output[:, ~inside].amax(1)


class _Note(BaseModel):
    targets: list[Target]
    weights: list[float] = []  # The first of a plain model's classifier, as they were when it got the bias


def bias_of(targets: Sequence[Target], classes: int) -> Tensor:
    """[K]: what the targets together add to the logits."""
    bias = torch.zeros(classes)
    for target in targets:
        bias[list(target.classes)] += target.bias
    return bias


def without_bias(output: Tensor, targets: Sequence[Target]) -> Tensor:
    """A model's log-probabilities [B, K] -> those that say how probable each class really is."""
    if not targets:
        return output
    return (output.float() - bias_of(targets, output.shape[1]).to(output.device)).log_softmax(1)


def targets_of(model: Any) -> list[Target]:
    """Those whose bias is in the model's output. Up to release 0.5, a model did not note its own."""
    text = next((note for note in _notes(model) if note.startswith(_NOTE)), None)
    if text is None:
        return []
    with as_input_error("The model's note of its recall targets is damaged", ValidationError):
        note = _Note.model_validate_json(text.removeprefix(_NOTE))
    if not _has_bias(model, note):
        return []
    for target in note.targets:
        if not 0 < len(set(target.classes)) < model.num_classes or max(target.classes) >= model.num_classes:
            raise InputError(f"The model's recall target {target.name!r} does not fit its classes.")
    return note.targets


@torch.no_grad()
def add_targets(model: Any, targets: Sequence[Target]) -> None:
    """Put the targets' bias into a model that has none, and note them."""
    if not targets:
        return
    bias = bias_of(targets, model.num_classes)
    weights = []
    if isinstance(model, Remembering):
        for solver in model.solver_list():
            solver.recall_bias = bias.to(solver.weight, copy=True)
    for layer in biased_classifiers(model):
        layer.bias += bias.to(layer.bias)
        weights = _first_weights(layer).tolist()
    model.pretrained_cfg["notes"] = [*_notes(model), note_of(targets, weights)]


def note_of(targets: Sequence[Target], weights: Sequence[float] = ()) -> str:
    """The targets may also be given as JSON holds them."""
    return _NOTE + _Note(targets=list(targets), weights=list(weights)).model_dump_json(exclude_defaults=True)


def drop_calibration(model: Any) -> None:
    """For a model that is trained further and calibrated anew. The training itself wears a plain model's bias off."""
    if isinstance(model, Remembering):
        for solver in model.solver_list():
            for name in CALIBRATION:
                setattr(solver, name, None)
    if target_notes(model):
        model.pretrained_cfg["notes"] = [note for note in _notes(model) if not note.startswith(_NOTE)]


def warn_of_target(setting: str) -> None:
    """For a model that is to run in another way than its targets were set for, which `setting` names."""
    warn(f"The model's recall target was set {setting}, and may not hold now: check it with `evaluate`.")


def target_notes(model: nn.Module) -> list[str]:
    """What must stay among the model's notes when others are written."""
    return [note for note in _notes(model) if note.startswith(_NOTE)]


def biased_classifiers(model: Any) -> list[Any]:
    """The last layer of each of a plain model's classifiers, or none if any lacks a bias. A distilled model has two."""
    if isinstance(model, Remembering) or not hasattr(model, "get_classifier"):
        return []
    found = model.get_classifier()
    layers = [list(classifier.modules())[-1] for classifier in (found if isinstance(found, tuple) else [found])]
    has_biases = all(isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None for layer in layers)
    return layers if has_biases else []


def _has_bias(model: nn.Module, note: _Note) -> bool:
    """A note outlives its bias if the model gets a new classifier, or if a plain model is trained further."""
    if isinstance(model, Remembering):
        return any(solver.recall_bias is not None for solver in model.solver_list())
    layers = biased_classifiers(model)
    if not layers or not note.weights:
        return not note.weights
    noted = torch.tensor(note.weights)
    weights = _first_weights(layers[-1])
    return weights.shape == noted.shape and bool((weights - noted).norm() <= _SAME_WEIGHTS * noted.norm())


def _first_weights(layer: Any) -> Tensor:
    return layer.weight.detach().flatten()[:_NOTED_WEIGHTS].float().cpu()


def _notes(model: nn.Module) -> list[str]:
    notes = getattr(model, "pretrained_cfg", {}).get("notes") or []
    return [notes] if isinstance(notes, str) else list(map(str, notes))
