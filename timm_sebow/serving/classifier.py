"""A user's model, made ready for one job: on its device, and at the threshold and the inference that are asked for.

A service does this for every `predict`, and from several threads. So `open_classifier` takes no time to speak of, and
changes neither the caller's model nor the process.
"""

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from ..core.eval_mode import in_eval_mode
from ..core.routed import RoutedModel
from ..core.solver import Answer
from ..core.targets import targets_of, warn_of_target
from ..errors import InputError
from ..runs.saved.loading import as_timm_model, is_onnx
from ..training.runtime import AUTOCAST_TYPES, chosen_device, chosen_precision
from .onnx_files import load_onnx
from .settings import DialConfig, PredictConfig


def open_classifier(config: PredictConfig) -> tuple[Any, Callable[[Tensor], Answer]]:
    """The model, to read its classes and preprocessing from, and the function that runs it on preprocessed images."""
    if is_onnx(config.model):
        config.check_for_onnx()
        graph = load_onnx(config.model)
        return graph, graph.answer

    model = _placed_model(config)
    set_threshold(model, config.threshold)
    set_inference(model, config.inference, config.second_branch)
    weight = next(model.parameters())
    autocast_type = AUTOCAST_TYPES.get(chosen_precision(config, weight.device))

    def classify(images: Tensor) -> Answer:
        images = images.to(weight.device, weight.dtype)
        autocast = torch.autocast(weight.device.type, autocast_type) if autocast_type else nullcontext()
        with torch.inference_mode(), autocast:
            return _classify(model, images, config)

    return model, classify


def _placed_model(config: PredictConfig) -> nn.Module:
    """A model in eval mode that is ours to set. A loaded one stays on its device, unless another is asked for."""
    model = as_timm_model(config.model)
    device = chosen_device(config)
    if not isinstance(config.model, nn.Module):
        return model.to(device).eval()
    is_asked_for = config.accelerator or config.device != "auto"
    if not is_asked_for or device.type == next(model.parameters()).device.type:
        return in_eval_mode(model)
    return deepcopy(model).to(device).eval()


def _classify(model: nn.Module, images: Tensor, config: PredictConfig) -> Answer:
    """A route is the first choices under any inference."""
    if not isinstance(model, RoutedModel):
        return Answer(model(images), torch.zeros(len(images), dtype=torch.long), None)
    answering = model.answer if config.inference == "single_path" else model.trace_answer
    answer = answering(images, config.keep_known)
    return answer if config.second_branch is None else answer._replace(output=model(images))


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
