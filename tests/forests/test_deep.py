import copy
import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from accelerate import Accelerator
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models import group_parameters
from timm.models._hub import save_for_hf
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn

import timm_sebow
from timm_sebow.core.costs import cost_figures
from timm_sebow.data.pictures import data_config
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.training.recipe import Recipe
from timm_sebow.training.step import Stepper

FIXTURE = Path(__file__).parents[1] / "fixtures" / "forest1"
TINY = {"backbone": "test_resnet", "num_trees": 3, "depth": 3, "num_classes": 4, "img_size": 32}


def tiny(**kwargs):
    """With leaves that differ, as after training."""
    model = timm.create_model("dndf", **TINY | kwargs).eval()
    for forest in model.forests:
        forest.counts.uniform_().pow_(4)
    return model


def saved(model, folder):
    save_for_hf(model, folder, safe_serialization=True)
    return f"local-dir:{folder}"


@pytest.mark.parametrize(
    "kwargs", [{}, {"aux_levels": [1, 3]}, {"backbone": "test_vit"}, {"backbone": "test_convnext", "aux_levels": [2]}]
)
def test_it_learns_on_any_backbone(kwargs):
    model = timm.create_model("dndf", **TINY | kwargs)
    labels = torch.arange(16) % 4
    images = (torch.randn(4, 3, 1, 1)[labels] + 0.3 * torch.randn(16, 3, 32, 32)).contiguous()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(12):
        trace = model.trace(images)
        model.update_leaves(trace, labels)
        trace.loss(labels).backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        optimizer.step()
        optimizer.zero_grad()
    output = torch.cat(model.trace(images).output).exp().mean(0)
    assert torch.equal(output.argmax(0), labels)
    torch.testing.assert_close(model.eval()(images).exp(), torch.cat(model.trace(images).output).exp().mean(0).t())
    assert len(set(group_parameters(model, model.group_matcher(), reverse=True).values())) > 2


def test_each_tree_has_its_own_loss():
    model, labels = tiny(), torch.tensor([0, 3])
    trace = model.trace(torch.randn(2, 3, 32, 32))
    torch.testing.assert_close(trace.loss(labels), -trace.output[0][:, labels, torch.arange(2)].mean())


def test_the_plain_forward_pass_warns_that_it_cannot_train_the_leaves():
    with pytest.warns(UserWarning, match="update_leaves"):
        tiny().train()(torch.randn(2, 3, 32, 32))


def test_routes_lead_to_the_leaves_that_single_path_inference_uses():
    model, images = tiny(aux_levels=[2], inference="single_path"), torch.randn(5, 3, 32, 32)
    nodes, probabilities = model.routes(images)
    assert nodes.shape == probabilities.shape == (5, 6, 3)
    assert torch.equal(nodes[:, :, 1:] // 2, nodes[:, :, :-1]) and (probabilities >= 0.5).all()
    leaves = (nodes % 2 * 2 ** torch.arange(3)).sum(2)
    distributions = torch.cat([forest.distributions() for forest in model.forests])
    torch.testing.assert_close(model(images).exp(), distributions[torch.arange(6), :, leaves].mean(1))
    reach = torch.cat(model.trace(images).reach)
    torch.testing.assert_close(probabilities.prod(2), reach[torch.arange(6), leaves, torch.arange(5)[:, None]])


def test_soft_routing_exports_with_a_free_batch_size():
    model = tiny()
    program = torch.export.export(model, (torch.randn(2, 3, 32, 32),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    images = torch.randn(7, 3, 32, 32)
    torch.testing.assert_close(program.module()(images), model(images))


def test_hard_routing_is_counted_as_one_split_a_level():
    figures = cost_figures(tiny(), (3, 32, 32), [])
    assert figures["macs_multi_path"] - figures["macs_single_path"] == 3 * ((7 - 3) * 96 + 8 * 4)
    assert figures["params"] - figures["params_single_path"] == 3 * (7 - 3) * 97


def test_a_saved_forest_keeps_its_subsets_and_does_not_fetch_its_backbone(tmp_path, monkeypatch):
    source = timm.create_model("test_resnet", num_classes=0)
    fetched = []
    monkeypatch.setattr(
        "timm.models._builder.load_state_dict_from_hf",
        lambda name, **_: fetched.append(name) or timm.create_model("test_resnet").state_dict() | source.state_dict(),
    )
    model = tiny(pretrained_backbone=True, aux_levels=[2], tree_features=40, max_features=7)
    torch.testing.assert_close(model.backbone.state_dict(), source.state_dict())
    assert model.pretrained_cfg["mean"] == source.pretrained_cfg["mean"]

    name, images = saved(model, tmp_path), torch.randn(3, 3, 32, 32)
    loaded = timm.create_model(name, pretrained=True).eval()
    assert torch.equal(loaded(images), model(images)) and loaded.model_args() == model.model_args()
    timm.create_model(name, pretrained=False)
    assert len(fetched) == 1

    tuned = timm.create_model(name, pretrained=True, num_classes=9, in_chans=1).eval()
    assert torch.equal(tuned.backbone.layer4[0].conv1.weight, model.backbone.layer4[0].conv1.weight)
    torch.testing.assert_close(tuned(images[:, :1]).exp(), torch.full((3, 9), 1 / 9))


@pytest.mark.parametrize(
    "average",
    [{"multi_avg_fn": get_ema_multi_avg_fn(0.9999)}, {"avg_fn": get_ema_avg_fn(0.9999)}],
    ids=["multi", "one"],
)
def test_torchs_average_of_a_model_that_never_moved_is_that_model(average):
    model = tiny(depth=8, tree_features=40)
    averaged = AveragedModel(torch.nn.Sequential(model), use_buffers=True, **average)
    for _ in range(5):
        averaged.update_parameters(torch.nn.Sequential(model))
    images = torch.randn(3, 3, 32, 32)
    torch.testing.assert_close(averaged.module[0].state_dict(), model.state_dict())
    torch.testing.assert_close(averaged(images), model(images))


def test_transformers_reloads_it_whole_or_with_uniform_leaves_for_new_classes(tmp_path):
    from transformers import AutoModelForImageClassification

    model = tiny(tree_features=40)
    save_model(model, tmp_path / "model", list("abcd"), data_config(model), "")
    images = torch.randn(3, 3, 32, 32)
    reloaded = AutoModelForImageClassification.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(reloaded(images).logits, model(images))
    renewed = AutoModelForImageClassification.from_pretrained(
        tmp_path / "model", num_labels=7, ignore_mismatched_sizes=True
    )
    assert (renewed.timm_model.forests[0].counts == 1).all()
    torch.testing.assert_close(renewed(images).logits.exp(), torch.full((3, 7), 1 / 7))


def test_pretrained_points_to_the_backbones_weights():
    with pytest.raises(ValueError, match="pretrained_backbone=True"):
        timm.create_model("dndf_resnet18", pretrained=True)


def test_format_1_still_gives_its_outputs():
    recorded = load_file(FIXTURE / "dndf-outputs.safetensors")
    for inference in ("multi_path", "single_path"):
        model = timm.create_model(f"local-dir:{FIXTURE / 'dndf'}", pretrained=True, inference=inference).eval()
        torch.testing.assert_close(model(recorded["images"]), recorded[inference], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": "local-dir:."}, "not a registered"),
        ({"backbone": "resnet18.hf-hub:a/b"}, "not a registered"),
        ({"backbone": "dndf"}, "plain timm model"),
        ({"backbone": "sebow_tree"}, "plain timm model"),
        ({"backbone": "resnet10t"}, "were trained with backbone|do not fit"),
        ({"format_version": 2}, "upgrade"),
        ({"depth": 40}, "depth must be"),
        ({"depth": 15, "num_trees": 1000}, "the limit is"),
        ({"depth": 2}, "do not fit"),
        ({"img_size": 10**6}, "img_size must be"),
        ({"max_features": 0}, "max_features must be"),
        ({"aux_levels": [9]}, "aux_levels"),
        ({"aux_levels": "all"}, "aux_levels"),
        ({"aux_levels": [2, 2]}, "ascending"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, change, message):
    folder = shutil.copytree(FIXTURE / "dndf", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["model_args"] |= change
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        timm.create_model(f"local-dir:{folder}", pretrained=True)


def test_damaged_weights_never_load(tmp_path):
    name, path = saved(tiny(), tmp_path), tmp_path / "model.safetensors"
    state = {key: value.clone() for key, value in load_file(path).items()}
    save_file({key: value for key, value in state.items() if key != "backbone.bn1.weight"}, path)
    with pytest.raises(ValueError, match=r"bn1\.weight is missing"):
        timm.create_model(name, pretrained=True, num_classes=9)
    for part in ("features", "divides", "counts"):
        save_file(state | {f"forests.0.{part}": state[f"forests.0.{part}"] - 1}, path)
        with pytest.raises(ValueError, match="damaged"):
            timm.create_model(name, pretrained=True)


def test_training_goes_on_bit_for_bit_from_a_state_dict():
    images, labels = torch.randn(4, 8, 3, 32, 32), torch.randint(4, (4, 8))
    recipe = Recipe("sgd", 1, 8, 0.05, label_smoothing=0.1)
    first, second = (Stepper(timm.create_model("dndf", **TINY), recipe, 4, Accelerator(cpu=True)) for _ in range(2))
    for step in range(4):
        if step == 2:
            second.model.load_state_dict(first.model.state_dict())
            second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
        for stepper in (first, second)[: 1 + step // 2]:
            stepper(step, images[step], labels[step])
    assert first.model.forests[0].counts.std() > 0
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


def test_the_commands_train_evaluate_explain_and_export_it(sebow, colours, tmp_path):
    model = ["--model", "dndf", "--model-kwargs", "backbone=test_resnet", "num_trees=3", "depth=3", "max_features=20"]
    sebow("train", *model, "--data", colours, "--epochs", 5, "--precision", "fp32", "--output", tmp_path / "run")
    final = json.loads((tmp_path / "run" / "metrics.json").read_text())["final"]
    assert min(final["accuracy_multi_path"], final["accuracy_single_path"]) > 0.9
    assert final["macs_single_path"] < final["macs_multi_path"]
    sebow("evaluate", tmp_path / "run", "--data", colours, "--split", "validation", "--output", tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())["final"]
    assert again.pop("loss") == pytest.approx(final.pop("loss"), abs=1e-4) and again == final

    assert (tmp_path / "run" / "report.html").is_file()
    picture = colours / "blue" / "0.png"
    assert sebow("predict", tmp_path / "run", picture).splitlines()[1].split()[1] == "blue"
    model = timm.create_model(f"local-dir:{tmp_path / 'run' / 'tree'}", pretrained=True, inference="single_path").eval()
    explanation = timm_sebow.explain(model, Image.open(picture)).to_dict()
    assert explanation["label"] == "blue" and [len(tree["nodes"]) for tree in explanation["route"]] == [3, 3, 3]

    sebow("export", tmp_path / "run", "--inference", "single_path", "--output", tmp_path / "forest.pt2")
    images = torch.randn(7, *model.pretrained_cfg["input_size"])
    torch.testing.assert_close(torch.export.load(tmp_path / "forest.pt2").module()(images), model(images))


# BatchNorm is frozen, since each process has batch statistics of its own, which would change the routing itself.
STEPS = """
import os, timm, timm_sebow, torch
from accelerate import Accelerator
from timm_sebow.training.recipe import Recipe
from timm_sebow.training.step import Stepper

def train(accelerator):
    torch.manual_seed(0)
    model = timm.create_model("dndf", backbone="test_resnet", num_trees=3, depth=3, num_classes=4)
    stepper = Stepper(model, Recipe("sgd", 1, 8, 0.05, label_smoothing=0.1), 3, accelerator)
    stepper.prepared.eval()
    rows = slice(accelerator.process_index, None, accelerator.num_processes)
    for step in range(3):
        stepper(step, 20 * torch.randn(8, 3, 32, 32)[rows], torch.randint(4, (8,))[rows])
    return model.forests[0].counts

def each_rank(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    torch.save(train(Accelerator(cpu=True)), f"rank{rank}.pt")
    torch.distributed.destroy_process_group()

if __name__ == "__main__":  # Forking spares each rank its own imports.
    torch.multiprocessing.start_processes(each_rank, nprocs=2, start_method="fork")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks, and names Linux's loopback interface.")
def test_two_processes_get_the_same_leaves_as_one(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | group | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "steps.py"], cwd=tmp_path, env=environment, check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in "01")
    alone = runpy.run_path(str(tmp_path / "steps.py"))["train"](Accelerator(cpu=True))
    assert torch.equal(first, second) and alone.std() > 0.1
    torch.testing.assert_close(first, alone)
