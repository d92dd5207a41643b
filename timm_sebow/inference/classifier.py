"""A user's model, made ready to classify batches as `predict`'s settings say.

A service does this for every request and from several threads. So it takes no time to speak of, and it changes
neither the caller's model nor, unless `threads` is given, anything in the process.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from accelerate import Accelerator
from accelerate.utils import parse_flag_from_env
from torch import Tensor, nn

from ..config.models import PredictConfig
from ..errors import InputError
from ..hub.borrowing import borrowed
from ..hub.loading import as_timm_model, set_inference, set_threshold
from ..hub.onnx_files import OnnxModel, is_onnx, load_onnx
from ..machine import best_precision
from ..models import RoutedModel
from ..models.routed import name_routes

_AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Classified(NamedTuple):
    """For B images."""

    output: Tensor  # [B, K]: log-probabilities, or a plain model's logits
    routes: list[str]
    unknown: list[bool] | None  # None if the model cannot tell


Classify = Callable[[Tensor], Classified]


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    if threads is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def open_classifier(config: PredictConfig, accelerator: Accelerator | None) -> tuple[nn.Module, Classify]:
    """The model, to read its classes and preprocessing from, and the function that runs it on preprocessed images."""
    if is_onnx(config.model):
        config.check_for_onnx()
        graph = load_onnx(config.model)
        return graph, partial(_classify_by_graph, graph)

    model = _placed_model(config, accelerator)
    set_threshold(model, config.threshold)
    set_inference(model, config.inference, config.second_branch)
    weight = next(model.parameters())
    autocast_type = _autocast_type(config, accelerator, weight.device)

    def classify(images: Tensor) -> Classified:
        images = images.to(weight.device, weight.dtype)
        autocast = torch.autocast(weight.device.type, autocast_type) if autocast_type else nullcontext()
        with torch.inference_mode(), autocast:
            return _classify(model, images, config)

    return model, classify


def _placed_model(config: PredictConfig, accelerator: Accelerator | None) -> nn.Module:
    """A model in eval mode that is ours to set. A loaded one stays on its device, unless another is asked for."""
    model = as_timm_model(config.model)
    device = accelerator.device if accelerator else _named_device(config.device)
    if not isinstance(config.model, nn.Module):
        return model.to(device or _best_device()).eval()
    if device is None or device.type == next(model.parameters()).device.type:
        return borrowed(model)
    return deepcopy(model).to(device).eval()


def _named_device(name: str) -> torch.device | None:
    if name == "auto":
        return None
    if name != "cpu" and not torch.get_device_module(name).is_available():
        raise InputError(f"--device is {name}, and torch finds no such device here.")
    return torch.device(name)


def _best_device() -> torch.device:
    if parse_flag_from_env("ACCELERATE_USE_CPU"):
        return torch.device("cpu")
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def _autocast_type(config: PredictConfig, accelerator: Accelerator | None, device: torch.device) -> torch.dtype | None:
    precision = str(accelerator.mixed_precision) if accelerator else config.precision
    if precision == "auto":
        precision = best_precision(device)
    if precision == "fp16" and device.type == "cpu":
        raise InputError("fp16 needs a GPU: use --precision bf16 or fp32.")
    return _AUTOCAST_TYPES.get(precision)


def _classify(model: nn.Module, images: Tensor, config: PredictConfig) -> Classified:
    """A route is the first choices under any inference."""
    if not isinstance(model, RoutedModel):
        return _classified(model(images), None, None, [])
    answer = model.answer if config.inference == "single_path" else model.trace_answer
    output, taken, unknown = answer(images, config.keep_known)
    if config.second_branch is not None:
        output = model(images)
    return _classified(output, taken, unknown, model.route_names())


def _classify_by_graph(graph: OnnxModel, images: Tensor) -> Classified:
    return _classified(*graph.run(images), graph.route_names)


def _classified(output: Tensor, taken: Tensor | None, unknown: Tensor | None, route_names: list[str]) -> Classified:
    routes = [""] * len(output) if taken is None else name_routes(taken, route_names)
    return Classified(output, routes, None if unknown is None else unknown.tolist())
