import pytest
import timm
import torch
from accelerate import Accelerator
from torch import nn

from timm_sebow.sebow import recipes
from timm_sebow.training import winograd
from timm_sebow.training.cpu_kernels import CpuKernels
from timm_sebow.training.step import Stepper


def through(layer, x, gradient):
    output = layer(x).relu_()
    return output, *torch.autograd.grad(output, [x, *layer.parameters()], gradient)


def is_used(layer, x):
    with CpuKernels():
        return isinstance(layer(x).grad_fn, winograd.Convolution._backward_cls)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("size", "bias"), [((8, 8), False), ((7, 11), True), ((4, 4), False)])
def test_outputs_and_gradients_are_torchs(size, bias, layout, monkeypatch):
    monkeypatch.setattr(winograd, "CHUNK", 50)
    layer = nn.Conv2d(96, 104, 3, padding=1, bias=bias).to(memory_format=layout)
    x = torch.randn(67, 96, *size).to(memory_format=layout).requires_grad_()
    gradient = torch.randn(67, 104, *size) * (layer(x).abs() > 1e-3)  # Rounding may flip the ReLU at the others.
    with CpuKernels():
        ours = through(layer, x, gradient)
    for one, other in zip(ours, through(layer, x, gradient), strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=3e-5 * float(other.detach().abs().max()))
    assert bias or is_used(layer, x)


@pytest.mark.parametrize(
    "other", [{"stride": 2}, {"groups": 2}, {"dilation": 2}, {"padding": 0}, {"kernel_size": 1}, {"out_channels": 8}]
)
def test_other_convolutions_stay_torchs(other):
    usual, x = {"in_channels": 192, "out_channels": 192, "kernel_size": 3, "padding": 1}, torch.randn(16, 192, 8, 8)
    assert is_used(nn.Conv2d(**usual, bias=False), x) and not is_used(nn.Conv2d(**usual | other, bias=False), x)


def test_a_step_in_fp32_uses_it_and_leaves_the_model_as_it_was(monkeypatch):
    calls, convolved = [], winograd._convolved
    monkeypatch.setattr(winograd, "_convolved", lambda *args: calls.append(1) or convolved(*args))
    tree = timm.create_model("sebow_tree", width=96, sections=1, num_classes=3, img_size=8)
    images, labels = torch.randn(16, 3, 8, 8), torch.arange(16) % 3
    Stepper(tree, recipes.choose("fast", 100, 8), 2, Accelerator(cpu=True))(0, images, labels)
    tree(images)
    assert len(calls) == 2
