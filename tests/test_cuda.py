"""Every command on a GPU. Run them with `pytest -m cuda`."""

import copy
import json

import pytest
import timm
import torch
from accelerate import Accelerator

import timm_sebow
from timm_sebow.sebow import recipes
from timm_sebow.training import loop
from timm_sebow.training.step import Stepper

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
QUICK = ["--epochs", 3, "--batch-size", 16]


@pytest.mark.parametrize(
    "command",
    [
        ["fit", "--looks", "test_resnet.r160_in1k@32", "test_vit.r160_in1k@96"],
        ["fit", "--looks", "test_resnet.r160_in1k@32", "--tune", "yes", "--recall", "dark red=0.8"],
        ["fit", "--looks", "test_resnet.r160_in1k@32", "--tune", "yes", "--precision", "bf16"],
        ["search", *QUICK, "--width", 8, "--search-epochs", 1, "--baseline", "--precision", "fp16"],
        ["search", *QUICK, "--search-epochs", 1, "--max-macs", "20M", "--validation-share", 0.5],
        ["search", *QUICK, "--width", 8, "--search-epochs", 1, "--recipe", "paper", "--lr", 0.01],
        ["train", *QUICK, "--model", "test_resnet", "--model-kwargs", "pretrained=True", "--img-size", 32],
        ["search", *QUICK, "--inherit", "--distill", "--mother", "resnetblur50.bt_in1k", "--img-size", 64],
        ["train", *QUICK, "--width", 8, "--mixup", 0.2, "--cutout", 4, "--teacher", "test_resnet.r160_in1k@32"],
        ["search", *QUICK, "--width", 8, "--search-epochs", 1, "--accumulation-steps", 2],
        ["train", *QUICK, "--model", "dndf", "--model-kwargs", "backbone=test_resnet"],
    ],
)
def test_a_model_is_made_and_used(sebow, mothers, shades, tmp_path, command):
    run, image, cuda = tmp_path / "run", shades / "test" / "dark red" / "0.png", ["--device", "cuda"]
    sebow(*command, *cuda, "--data", shades, "--output", run)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["hardware"]["device"] == "cuda"
    for device in ("cuda", "cpu"):
        sebow("evaluate", run, "--data", shades, "--device", device, "--output", path := tmp_path / f"{device}.json")
        accuracy = json.loads(path.read_text())["final"]["accuracy_single_path"]
        assert accuracy == pytest.approx(metrics["final"]["accuracy_single_path"], abs=0.06)
    assert "0.png" in sebow("predict", run, image, *cuda)
    assert "Wrote" in sebow("explain", run, "--data", shades, *cuda, "--output", tmp_path / "report.html")
    assert "Wrote" in sebow("export", run, "--output", tmp_path / "tree.onnx")


def test_the_benchmark_runs(sebow):
    assert "predict over timm" in sebow("benchmark", "--rounds", 1, "--device", "cuda")


def test_a_teacher_is_made_cheaper(sebow, mothers, shades, tmp_path):
    cuda = ["--data", shades, "--device", "cuda"]
    sebow("train", *QUICK, *cuda, "--model", "test_resnet", "--img-size", 128, "--output", tmp_path / "teacher")
    taught = ["--teacher", tmp_path / "teacher" / "tree", "--agreement", 0.8, "--tune", "yes"]
    sebow("fit", *cuda, *taught, "--looks", "test_resnet.r160_in1k@32", "--output", tmp_path / "run")
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["hardware"]["device"] == "cuda"
    assert "0.png" in sebow("predict", tmp_path / "run", shades / "test" / "dark red" / "0.png", "--device", "cuda")


@pytest.mark.parametrize("name", ["fast", "paper"])
def test_replayed_steps_follow_eager_ones(name):
    model = timm.create_model("sebow_a_vgg13", width=16)
    recipe = recipes.choose(name, 1000, 16, lr=0.01)
    replayed, eager = (Stepper(copy.deepcopy(model), recipe, 8, Accelerator(mixed_precision="bf16")) for _ in range(2))
    eager.take = eager._step
    images, labels = torch.randn(64, 3, 16, 16, device="cuda"), torch.arange(64, device="cuda") % 10
    for step in range(8):
        torch.testing.assert_close(replayed(step, images, labels), eager(step, images, labels), atol=0.1, rtol=0)
    assert replayed.take.graph is not None


def test_a_stopped_run_resumes_with_replayed_steps(shades, tmp_path, monkeypatch, caplog):
    settings = {"width": 8, "epochs": 6, "batch_size": 8, "device": "cuda", "output": tmp_path}
    save = loop.save_checkpoint

    def save_and_stop(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_and_stop)
        timm_sebow.train(shades, **settings)
    with caplog.at_level("INFO", "timm_sebow"):
        assert len(timm_sebow.train(shades, **settings).metrics["curves"]) == 6
    assert "resuming after step" in caplog.text and "runs eagerly" not in caplog.text


def test_a_model_on_the_gpu_in_half_precision_can_be_the_start_and_the_teacher(shades):
    half = timm_sebow.train(shades, width=8, epochs=1).model.to("cuda").half()
    before = torch.cuda.get_rng_state()
    for device in ("cuda", "cpu"):
        run = timm_sebow.train(shades, init=half, teacher=half, width=12, epochs=1, device=device)
        assert run.metrics["hardware"]["device"] == device and torch.equal(torch.cuda.get_rng_state(), before)
