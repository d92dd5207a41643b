"""A user's model, made ready to classify batches as `predict`'s settings say.

A service does this for every request and from several threads. So it takes no time to speak of, and it changes
neither the caller's model nor, unless `threads` is given, anything in the process.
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
from ..runs.saved.loading import as_timm_model, is_onnx
from ..training.runtime import AUTOCAST_TYPES, chosen_device, chosen_precision
from .dials import set_inference, set_threshold
from .onnx_files import load_onnx
from .settings import PredictConfig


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
