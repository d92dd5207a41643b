"""The settings of a trained model that a user may change for one job."""

from typing import Any

import torch
from torch import nn

from ..core.routed import RoutedModel
from ..core.targets import targets_of, warn_of_target
from ..errors import InputError
from ..runs.saved.loading import as_timm_model
from .settings import DialConfig


def dialled(config: DialConfig, device: torch.device) -> nn.Module:
    """A model of the caller's own: in eval mode and fp32, on the device, and at the threshold that is asked for."""
    model = as_timm_model(config.model, copy=True)
    set_threshold(model, config.threshold)
    return model.to(device, torch.float32).eval()


def set_inference(model: Any, inference: str, second_branch: float | None = None) -> None:
    """A plain model has one kind of inference, which stands for both."""
    if second_branch is not None:
        if not hasattr(model, "second_branch"):
            raise InputError(f"Only trees have a second branch to follow, and this is a {type(model).__name__}.")
        model.set_inference(inference, second_branch)
    elif isinstance(model, RoutedModel):
        model.set_inference(inference)
    mixes_leaves = hasattr(model, "second_branch") and (inference != "single_path" or second_branch is not None)
    if mixes_leaves and len(model.solvers) > 1 and targets_of(model):
        warn_of_target("along single paths")


def set_threshold(model: Any, threshold: float | None) -> None:
    if threshold is None:
        return
    if not hasattr(model, "set_threshold"):
        raise InputError("Only a look tree has a threshold.")
    model.set_threshold(threshold)
