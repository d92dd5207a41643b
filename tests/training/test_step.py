from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import nn

from timm_sebow.config.shared import MachineConfig
from timm_sebow.training import recipes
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
    assert not model[0]._forward_pre_hooks
    used = torch.stack(gradients).abs().sum((0, 1, 2)) != 0
    assert used.tolist() == [[False] * 3, [False, True, False], [False] * 3]


def test_soft_labels_that_are_sure_give_the_loss_of_hard_ones(tree, varied_images):
    trace, labels = tree.trace(varied_images), torch.arange(64) % 3
    recipe = replace(choose("fast", 1000, 16), mixture=1.0)
    hard, soft = (routed_loss(trace, each, recipe) for each in (labels, F.one_hot(labels).float()))
    torch.testing.assert_close(soft, hard)
    assert routed_loss(trace, F.one_hot(labels) * 0.7 + 0.1, recipe) != hard
