import copy
from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import nn

from timm_sebow.config.shared import MachineConfig
from timm_sebow.data.chunks import stacked
from timm_sebow.sebow import recipes
from timm_sebow.sebow.losses import routed_loss
from timm_sebow.sebow.recipes import choose
from timm_sebow.sebow.teachers import Teacher
from timm_sebow.training.cpu_kernels import CpuKernels
from timm_sebow.training.recipe import Recipe
from timm_sebow.training.runtime import runtime
from timm_sebow.training.step import Stepper, with_sync_batch_norm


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
    with torch.autocast("cpu", torch.bfloat16), CpuKernels():
        output = layer(x)
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (output, layer(x))))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"groups": 2}, {"padding": 1}])
def test_a_convolution_of_pooled_maps_has_torchs_output_and_gradients(options):
    layer = nn.Conv2d(8, 6, 1, **options)
    x = torch.randn(4, 8, 1, 1, requires_grad=True)
    with CpuKernels():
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


def test_a_forest_counts_every_part_of_an_accumulated_step():
    forest = timm.create_model("dndf", backbone="test_resnet", num_classes=4, num_trees=2, depth=2).train()
    before = forest.forests[0].weight.clone()
    stepper = Stepper(forest, Recipe("sgd", 1, 8, 0.1), 10, Accelerator(cpu=True, gradient_accumulation_steps=2))
    stepper(0, torch.randn(8, 3, 32, 32), torch.arange(8) // 2)
    assert (forest.forests[0].counts.sum(2) > 5.5).all()  # Four leaves began at 1, and each class has two images.
    assert not forest.forests[0].weight.equal(before)


def test_accumulation_takes_the_step_of_the_whole_batch(varied_images):
    """BatchNorm is frozen, as it sees each part by itself. The information term alone is not a mean over images."""
    recipe = Recipe("sgd", 1, 64, 1.0, mixture=0.1, information=5.0)
    start = timm.create_model("sebow_a_vgg13", width=4, num_classes=16)
    results = []
    for parts in (1, 4):
        model = copy.deepcopy(start).eval()
        stepper = Stepper(model, recipe, 10, Accelerator(cpu=True, gradient_accumulation_steps=parts))
        results.append((stepper(0, 10 * varied_images, torch.arange(64) % 16), model.state_dict()))
    torch.testing.assert_close(*results)
    assert not all(map(torch.equal, model.senders.parameters(), start.senders.parameters()))


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_the_accelerators_compiler_gets_the_model_as_one_graph(precision, monkeypatch):
    graphs = []
    accelerator = Accelerator(cpu=True, mixed_precision=precision, dynamo_backend="eager")
    options = {"backend": lambda graph, _: graphs.append(graph) or graph}
    monkeypatch.setattr(accelerator.state.dynamo_plugin, "to_kwargs", lambda: options)
    model = timm.create_model("sebow_tree", width=4, topology=[[0, 0]], mother="vgg13")
    stepper = Stepper(model, choose("fast", 100, 16), 10, accelerator)
    for step in range(2):
        stepper(step, torch.randn(4, 3, 16, 16), torch.arange(4))
    assert len(graphs) == 1


def test_training_the_twin_with_synchronised_batch_norm_trains_the_model():
    model = timm.create_model("sebow_a_vgg13", width=4)
    plain = copy.deepcopy(model)
    twin = with_sync_batch_norm(model)
    images = torch.randn(4, 3, 16, 16)
    for trained in (twin, plain):
        trained(images).sum().backward()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in twin.modules())
    assert not any(isinstance(layer, nn.SyncBatchNorm) for layer in model.modules())
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    torch.testing.assert_close(*([weight.grad for weight in each.parameters()] for each in (model, plain)))


def test_a_teacher_holds_all_that_it_needs_on_its_device(monkeypatch):
    student = {"input_size": [3, 8, 8], "mean": [0.5] * 3, "std": [0.5] * 3}
    teacher = Teacher(nn.Flatten(), student | {"mean": [0.0] * 3, "std": [1.0] * 3}, student, [2, 0])
    images = torch.randn(2, 3, 8, 8)
    monkeypatch.setattr(torch, "tensor", lambda *_, **__: pytest.fail("The host would wait for this copy."))
    torch.testing.assert_close(teacher(images), (images / 2 + 0.5).flatten(1)[:, [2, 0]])
    assert teacher.to("meta").order.is_meta


def test_a_pass_reaches_the_host_in_one_copy_for_each_column(monkeypatch):
    copied = []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda column: copied.append(column.shape))
    stacked([{"loss": torch.zeros(2, device="meta")}] * 3, 6)
    assert copied == [(6,)]
