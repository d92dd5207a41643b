"""What a CUDA graph asks of a step, as far as a CPU can show it."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import timm
import torch
from accelerate import Accelerator
from timm.optim import Muon
from torch.utils._python_dispatch import TorchDispatchMode

from timm_sebow.sebow import defaults, recipes
from timm_sebow.training import optimizers, replay
from timm_sebow.training.step import Stepper


class Waits(TorchDispatchMode):
    """Records the operations whose result, or its shape, the host would have to read from a GPU."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_index = operation is torch.ops.aten.index.Tensor
        is_masked = is_index and any(index is not None and index.dtype == torch.bool for index in args[1])
        reads_data = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if is_masked or (reads_data and not is_index):
            self.found.add(str(operation))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["fast", "paper"])
@pytest.mark.parametrize("search", [True, False])
def test_no_operation_of_a_step_depends_on_data(name, search, monkeypatch):
    shape = {"receiver": defaults.RECEIVER[name]} if search else {"exits": [[1, 0]]}
    model = timm.create_model("sebow_a_vgg13" + "_supernet" * search, width=4, **shape)
    stepper = Stepper(model, recipes.choose(name, 100, 16, search), 4, Accelerator(cpu=True, mixed_precision="bf16"))
    # timm's part reads its count of steps, unless it is `capturable`, which needs a GPU.
    monkeypatch.setattr("timm.optim.muon.nadamw", lambda *_, **__: None)
    images, labels = torch.randn(4, 3, 16, 16), torch.arange(4)
    with Waits() as waits:
        stepper.take(images, labels)
    assert stepper.is_replayable() and not waits.found
    with Waits() as waits:
        labels.unique()
    assert waits.found


def test_only_steps_that_have_run_as_a_graph_are_replayed():
    recipe = recipes.choose("fast", 100, 16)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    assert not Stepper(timm.create_model("test_resnet"), recipe, 4, accelerator).is_replayable()
    accelerator.gradient_accumulation_steps = 2
    assert not Stepper(timm.create_model("sebow_a_vgg13", width=4), recipe, 4, accelerator).is_replayable()


def test_batched_muon_equals_timms(monkeypatch):
    monkeypatch.setattr(optimizers, "cpu_has_bf16", lambda: True)
    shapes = [(8, 4, 3, 3), (8, 4, 3, 3), (16, 8, 1, 1)]
    starts = [torch.randn(shape).contiguous(memory_format=torch.channels_last) for shape in shapes]
    gradients = [[torch.randn_like(start) for start in starts] for _ in range(3)]
    moves = []
    for kind in (optimizers.BatchedMuon, Muon):
        weights = [torch.nn.Parameter(start.clone()) for start in starts]
        settings = {"lr": 0.1, "weight_decay": 0.01, "momentum": 0.6, "nesterov": True, "adjust_lr_fn": None}
        optimizer = kind([{"params": weights, "use_muon": True}], ns_steps=3, **settings)
        for step in gradients:
            for weight, gradient in zip(weights, step, strict=True):
                weight.grad = gradient.clone()
            optimizer.step()
        moves.append([weight.detach() - start for weight, start in zip(weights, starts, strict=True)])
    for ours, theirs in zip(*moves, strict=True):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()  # Both round in bf16.


def test_a_step_that_cannot_be_captured_runs_eagerly_with_its_state_on_the_device(monkeypatch, caplog):
    cuda = MagicMock(stream=lambda _: nullcontext())
    cuda.graph.side_effect = RuntimeError("not permitted while capturing")
    monkeypatch.setattr(
        replay, "torch", SimpleNamespace(cuda=cuda, optim=torch.optim, zeros=torch.zeros, empty_like=torch.empty_like)
    )
    weight = torch.nn.Parameter(torch.zeros(1, device="meta"))
    optimizer = torch.optim.SGD([weight], 0.1)
    optimizer.state[weight]["step"] = torch.tensor(7.0)
    taken = []
    replayed = replay.Replayed(lambda images, _: taken.append(images) or images.sum(), optimizer)
    for _ in range(6):
        replayed(torch.zeros(2, device="meta"), torch.zeros(2, device="meta"))
    assert len(taken) == 6 and caplog.text.count("runs eagerly") == 1
    assert optimizer.state[weight]["step"].is_meta and optimizer.param_groups[0]["lr"] == 0.1
