"""Every command on a GPU. Run them with `pytest -m cuda`."""

import json

import pytest
import torch

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
QUICK = ["--epochs", 3, "--batch-size", 16]


@pytest.mark.parametrize(
    "command",
    [
        ["fit", "--looks", "test_resnet.r160_in1k@32", "test_vit.r160_in1k@96"],
        ["fit", "--looks", "test_resnet.r160_in1k@32", "--tune", "yes", "--recall", "dark red=0.8"],
        ["fit", "--looks", "test_resnet.r160_in1k@32", "--tune", "yes", "--precision", "bf16"],
        ["search", *QUICK, "--width", 8, "--search-epochs", 1, "--baseline", "--precision", "fp16"],
        ["search", *QUICK, "--search-epochs", 1, "--max-macs", "4M", "--validation-share", 0.5],
        ["search", *QUICK, "--width", 8, "--search-epochs", 1, "--recipe", "paper", "--lr", 0.01],
        ["train", *QUICK, "--model", "test_resnet", "--model-kwargs", "pretrained=True", "--img-size", 32],
        ["search", *QUICK, "--inherit", "--distill", "--mother", "resnetblur50.bt_in1k", "--img-size", 64],
        ["train", *QUICK, "--width", 8, "--mixup", 0.2, "--cutout", 4, "--teacher", "test_resnet.r160_in1k@32"],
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
    assert "single path over chain" in sebow(
        "benchmark", "--only", "inference", "--width", 8, "--rounds", 1, "--device", "cuda"
    )


def test_a_teacher_is_made_cheaper(sebow, mothers, shades, tmp_path):
    cuda = ["--data", shades, "--device", "cuda"]
    sebow("train", *QUICK, *cuda, "--model", "test_resnet", "--img-size", 128, "--output", tmp_path / "teacher")
    taught = ["--teacher", tmp_path / "teacher" / "tree", "--agreement", 0.8, "--tune", "yes"]
    sebow("fit", *cuda, *taught, "--looks", "test_resnet.r160_in1k@32", "--output", tmp_path / "run")
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["hardware"]["device"] == "cuda"
    assert "0.png" in sebow("predict", tmp_path / "run", shades / "test" / "dark red" / "0.png", "--device", "cuda")
