"""A model in the form that torch runs fastest: BatchNorm folded, and channels-last."""

from collections import Counter
from functools import partial
from os import PathLike
from typing import cast

import torch
from timm.data import resolve_input_data_config
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..core.memory import Remembering
from ..core.routed import INFERENCES, RoutedModel
from ..errors import check_choice
from ..machine import best_precision, memory_format
from ..runs.saved.loading import as_model, undeployed
from .classifier import set_inference

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Deployed(nn.Module):
    """Takes images in any float type and layout, and answers in fp32. `folded` is the model inside."""

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        layout = memory_format(next(model.parameters()).device)
        self.folded = model.to(dtype, memory_format=layout)  # type: ignore[call-overload]
        self.dtype = dtype
        self.layout = layout
        self.pretrained_cfg = model.pretrained_cfg

    def forward(self, x: Tensor) -> Tensor:
        return self.folded(x.to(self.dtype, memory_format=self.layout)).float()


@torch.inference_mode(False)
def deploy(
    model: nn.Module | str | PathLike[str],
    inference: str = "single_path",
    precision: str = "fp32",
    second_branch: float | None = None,
) -> nn.Module:
    """A copy for classifying only, on the same device. It cannot be trained or saved, so keep the model itself too.

    Args:
        model: A module, a pretrained model's name, a run's folder, a saved model's folder or a Hub id.
        inference: `"multi_path"` mixes all leaves.
        precision: `"fp32"` keeps the model's answers. `"bf16"`, `"fp16"`, or `"auto"` for the fastest that the device
            has, can change those that are near a boundary.
        second_branch: As in a tree's `set_inference`.
    """
    check_choice("inference", inference, INFERENCES)
    frozen = undeployed(as_model(model, copy=True)).float().eval()
    if isinstance(frozen, Remembering):
        frozen.settle_memory()
    if check_choice("precision", precision, ("auto", *DTYPES)) == "auto":
        precision = best_precision(next(frozen.parameters()).device)
    if isinstance(frozen, RoutedModel):
        frozen.set_inference("multi_path")  # So that one image shows every layer.
    for conv, norm in _foldable(frozen):
        _fold_norm(frozen, conv, norm)
    set_inference(frozen, inference, second_branch)
    return Deployed(frozen, DTYPES[precision]).requires_grad_(False).eval()


def _fold_norm(model: nn.Module, conv_name: str, norm_name: str) -> None:
    conv = cast(nn.Conv2d, model.get_submodule(conv_name))
    norm = cast(nn.BatchNorm2d, model.get_submodule(norm_name))
    model.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
    model.set_submodule(norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())


@torch.enable_grad()
def _foldable(model: nn.Module) -> list[tuple[str, str]]:
    """The names of each convolution whose output goes to one BatchNorm and nowhere else, and of that BatchNorm.

    Autograd's graph tells, for blocks of any kind.
    """
    makers = {}
    norms = {}
    calls = Counter[str]()

    def record(name: str, layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
        calls[name] += 1
        if isinstance(layer, nn.Conv2d):
            makers[output.grad_fn] = name
        elif layer.running_mean is not None:
            norms[given[0].grad_fn] = name

    # Not their subclasses, some of which standardise their weights.
    kinds = (nn.Conv2d, Conv2dSame, nn.BatchNorm2d, BatchNormAct2d)
    layers = ((name, layer) for name, layer in model.named_modules() if type(layer) in kinds)
    hooks = [layer.register_forward_hook(partial(record, name)) for name, layer in layers]
    image = next(model.parameters()).new_zeros(1, *resolve_input_data_config(model)["input_size"])
    waiting = [model(image.requires_grad_()).grad_fn]
    readers = Counter[object]()
    for hook in hooks:
        hook.remove()
    while waiting:
        for node, _ in getattr(waiting.pop(), "next_functions", ()):
            readers[node] += 1
            if readers[node] == 1:
                waiting.append(node)
    pairs = Counter((makers[node], norm) for node, norm in norms.items() if node in makers and readers[node] == 1)
    return [(conv, norm) for (conv, norm), count in pairs.items() if calls[conv] == calls[norm] == count]
