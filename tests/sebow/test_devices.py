"""What a GPU needs of the models. Each is shown without one, on the meta device or a stand-in, and then on CUDA."""

import io
from contextlib import nullcontext

import pytest
import timm
import torch
from routing import spread_traffic
from torch import nn
from torch.overrides import TorchFunctionMode

import timm_sebow
from timm_sebow.core.hierarchy import Hierarchy, sure_node
from timm_sebow.core.resizing import adapted
from timm_sebow.forests.durable import DurableForest
from timm_sebow.looks.tails import MapFile
from timm_sebow.sebow.tree import Tree
from timm_sebow.training.runtime import Machine

CUDA = pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA")])
LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("margins", [None, [1, 1]])
@torch.no_grad()
def test_running_every_node_gives_the_single_path_answers(varied_images, margins, device, monkeypatch):
    shape = {"topology": [[0], [0, 0]], "exits": [[0, 0], [1, 0]], "exit_margins": margins, "img_size": 16}
    tree = timm.create_model("sebow_tree", width=8, num_classes=3, inference="single_path", **shape).eval()
    for solver in tree.solvers.values():
        solver.weight.normal_()
    spread_traffic(tree, varied_images, [0.25, 0.25] if margins else [])
    tree, images = tree.to(device, torch.float64), varied_images.to(device, torch.float64)

    monkeypatch.setattr(Tree, "_is_faster_unsplit", lambda self, x: False)
    split = tree(images), *tree.route(images)
    assert len(split[2].unique()) >= 3
    monkeypatch.setattr(Tree, "_is_faster_unsplit", lambda self, x: True)
    monkeypatch.delattr(Tree, "_descend")
    torch.testing.assert_close((tree(images), *tree.route(images)), split, atol=1e-5, rtol=1e-5)


@torch.no_grad()
def test_running_every_node_calls_the_same_images_unknown(monkeypatch):
    tree = timm.create_model("sebow_lean_vgg13", pretrained=True).eval()
    images = nn.functional.interpolate(torch.randn(16, 3, 4, 4), 32, mode="bicubic")
    split = tree.answer(images, 0.999).unknown
    monkeypatch.setattr(Tree, "_is_faster_unsplit", lambda self, x: True)
    assert split.any() and not split.all() and torch.equal(tree.answer(images, 0.999).unknown, split)


@pytest.mark.parametrize("device", ["meta", CUDA])
@torch.no_grad()
def test_a_small_tree_does_not_split_its_batch_on_a_gpu(device, monkeypatch):
    tree = timm.create_model("sebow_lean_vgg13", inference="single_path", device=device).eval()
    images = torch.zeros(256, 3, 32, 32, device=device)
    monkeypatch.delattr(Tree, "_descend")
    assert tree(images).shape == tree.answer(images).output.shape == (256, 10)


def test_a_cpu_one_image_and_costly_branches_still_split():
    tree = timm.create_model("sebow_c_vgg13", device="meta")
    assert tree._is_faster_unsplit(torch.empty(256, 3, 32, 32, device="meta"))
    assert not tree._is_faster_unsplit(torch.empty(32, 3, 32, 32))
    assert not tree._is_faster_unsplit(torch.empty(1, 3, 32, 32, device="meta"))
    assert not tree._is_faster_unsplit(torch.empty(256, 3, 224, 224, device="meta"))


class NoWaiting(TorchFunctionMode):
    """Refuses the copies from the host that would wait for a GPU's queue."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if function is torch.tensor or (function is torch.Tensor.to and args[0].is_cpu):
            assert result.is_cpu or kwargs.get("non_blocking")
        return result


@pytest.mark.parametrize("device", ["meta", CUDA])
def test_constants_reach_the_device_without_a_wait(device):
    images = torch.zeros(2, 3, 8, 8, device=device)
    model = timm.create_model("dndf", backbone="test_resnet", num_classes=3).to(device)
    (forest,) = (layer for layer in model.modules() if isinstance(layer, DurableForest))
    with NoWaiting():
        converted = adapted(images, [8, 8], [2.0] * 3, [1.0] * 3)
        node, _ = sure_node(images[:, :, 0, 0], Hierarchy.flat(3).layout, 0.9)
        columns = forest.columns()
    assert converted.device == node.device == columns.device == images.device


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_supernet_keeps_the_layout_of_its_images(layout, device):
    """On MPS, BatchNorm's gradients are wrong for channels-last maps."""
    supernet = timm.create_model("sebow_supernet", width=4, learners=[1, 2, 2], num_classes=3, img_size=16)
    kept = []
    for layer in supernet.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, given: kept.append(given[0].is_contiguous(memory_format=layout)))
    supernet.to(device, memory_format=layout)(torch.randn(2, 3, 16, 16).to(device, memory_format=layout))
    assert len(kept) == 10 and all(kept)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stored_maps_come_back_in_their_layout(layout, device):
    maps = torch.randn(3, 4, 5, 6).half().float()
    file = MapFile(io.BytesIO(), maps.shape[1:])
    file.append(maps.to(device, memory_format=layout))
    read = file.read(torch.tensor([2, 0]))
    assert torch.equal(read, maps[[2, 0]]) and read.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@torch.no_grad()
def test_deploy_keeps_fp32_where_the_hardware_has_bf16(tree, varied_images, device, monkeypatch):
    monkeypatch.setattr("timm_sebow.serving.deploy.best_precision", lambda device: "bf16")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    tree, images = tree.to(device), varied_images.to(device)
    torch.testing.assert_close(timm_sebow.deploy(tree)(images), tree(images), atol=1e-4, rtol=1e-4)
    assert timm_sebow.deploy(tree, precision="auto").dtype == torch.bfloat16


@pytest.mark.parametrize("device", ["meta", CUDA])
def test_one_image_is_explained_on_the_device_that_is_asked_for(sebow, branching, tree, colours, device, monkeypatch):
    image, seen = colours / "red" / "0.png", []

    def explain(model, image, **settings):
        seen.append(next(model.parameters()).device.type)
        return timm_sebow.explain(tree if device == "meta" else model, image, **settings)

    monkeypatch.setattr("timm_sebow.serving.reporting.explain", explain)
    if device == "meta":
        machine = Machine(torch.device("meta"), "no")
        monkeypatch.setattr(Machine, "autocast", lambda self: nullcontext())
        monkeypatch.setattr("timm_sebow.serving.reporting.measuring", lambda config: nullcontext(machine))
    sebow("explain", branching, "--image", image, "--device", "cuda")
    assert seen == [device]


def test_one_image_is_explained_in_bf16_too(sebow, branching, colours, tmp_path):
    page = tmp_path / "page.html"
    sebow("explain", branching, "--image", colours / "red" / "0.png", "--precision", "bf16", "--output", page)
    assert "0.png" in page.read_text(encoding="utf-8")
