from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from timm_sebow.config.shared import MachineConfig
from timm_sebow.training import recipes
from timm_sebow.training.cpu_bf16 import CpuBf16
from timm_sebow.training.cpu_fp32 import CpuFp32
from timm_sebow.training.losses import routed_loss
from timm_sebow.training.recipes import choose
from timm_sebow.training.runtime import runtime
from timm_sebow.training.step import Stepper


def test_a_strided_convolution_on_one_pixel_trains_only_the_tap_that_sees_it():
    """The other taps only meet padding. In bf16, oneDNN alone would fill their gradient from stale memory."""
    model = nn.Sequential(nn.Conv2d(32, 32, 3, stride=2, padding=1), nn.Flatten())
    gradients = []
    model[0].weight.register_hook(lambda gradient: gradients.append(gradient.clone()))
    with runtime(MachineConfig(precision="bf16")) as accelerator:
        stepper = Stepper(model, recipes.choose("paper", 16, 16), 10, accelerator)
        for step in range(10):
            stepper(step, torch.randn(16, 32, 1, 1), torch.arange(16))
    used = torch.stack(gradients).abs().sum((0, 1, 2)) != 0
    assert used.tolist() == [[False] * 3, [False, True, False], [False] * 3]


@pytest.mark.parametrize(("kernel", "stride"), [(5, 1), (3, 2)])
def test_depthwise_gradients_that_are_slow_in_bf16_are_computed_in_fp32(kernel, stride):
    layer = nn.Conv2d(8, 8, kernel, stride, groups=8)
    x = torch.randn(4, 8, 9, 9)
    with torch.autocast("cpu", torch.bfloat16), CpuBf16():
        output = layer(x)
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (output, layer(x))))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"groups": 2}, {"padding": 1}])
def test_a_convolution_of_pooled_maps_has_torchs_output_and_gradients(options):
    layer = nn.Conv2d(8, 6, 1, **options)
    x = torch.randn(4, 8, 1, 1, requires_grad=True)
    with CpuFp32():
        output = layer(x)
    torch.testing.assert_close(output, layer(x))
    inputs = [x, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (output, layer(x))))


def test_soft_labels_that_are_sure_give_the_loss_of_hard_ones(tree, varied_images):
    trace = tree.trace(varied_images)
    labels = torch.arange(64) % 3
    recipe = replace(choose("fast", 1000, 16), mixture=1.0)
    hard = routed_loss(trace, labels, recipe)
    soft = routed_loss(trace, F.one_hot(labels).float(), recipe)
    torch.testing.assert_close(soft, hard)
    assert routed_loss(trace, F.one_hot(labels) * 0.7 + 0.1, recipe) != hard
