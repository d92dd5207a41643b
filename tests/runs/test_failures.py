"""What can go wrong around a run or a saved model is told in a sentence, and loses nothing."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from timm_sebow.errors import InputError
from timm_sebow.files import atomic
from timm_sebow.machine import memory_format
from timm_sebow.sebow.summary import TrainingSummary

TINY = ["train", "--width", 4, "--epochs", 1, "--topology", "[[0]]"]


@pytest.fixture
def saved(branching, tmp_path):
    return shutil.copytree(branching, tmp_path / "tree")


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_damaged_weights_are_refused_by_their_digest_or_by_their_answers(refused, saved, colours):
    weights = {name: value.clone() for name, value in load_file(saved / "model.safetensors").items()}
    weights["learners.0.0.0.weight"].fill_(torch.nan)
    save_file(weights, saved / "model.safetensors")
    assert "damaged" in refused("predict", saved, colours / "red")
    edit(saved, lambda config: config.pop("weights_sha256"))
    assert "not finite" in refused("predict", saved, colours / "red")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config["label_names"].pop(), "2 label_names for 3"),
        (lambda config: config["pretrained_cfg"].update(mean=[0.5, 0.5]), "mean"),
        (lambda config: config["pretrained_cfg"].update(std=[0, 0, 0]), "std"),
    ],
)
def test_a_config_that_would_give_wrong_answers_is_refused(refused, saved, colours, change, message):
    edit(saved, change)
    assert message in refused("predict", saved, colours / "red")


def test_a_damaged_checkpoint_or_a_foreign_record_is_refused_and_a_users_report_is_kept(
    sebow, refused, colours, tmp_path
):
    command = [*TINY, "--data", colours, "--output", tmp_path]
    sebow(*command)
    shutil.rmtree(tmp_path / "tree")
    (tmp_path / "report.html").write_text("mine")
    checkpoint = tmp_path / "checkpoints" / "tree.pt"
    content = checkpoint.read_bytes()
    start = content.index(torch.load(checkpoint)["model"]["solvers.1_0.bias"].numpy().tobytes())
    checkpoint.write_bytes(content[:start] + bytes(4) + content[start + 4 :])
    assert "checksum" in refused(*command)

    checkpoint.write_bytes(content)
    printed = sebow(*command)
    assert "report-2.html" in printed and "done already" in printed and "resuming" not in printed
    assert (tmp_path / "report.html").read_text() == "mine"
    for foreign in ("[1]", '{"format_version": 1}'):
        (tmp_path / "checkpoints" / "run.json").write_text(foreign)
        assert "not the record" in refused(*command)


def test_a_new_file_replaces_none_that_appears_meanwhile(tmp_path):
    path = tmp_path / "labels.csv"
    with pytest.raises(InputError, match="appeared meanwhile"), atomic(path, new=True) as ours:
        ours.write_text("ours")
        with atomic(path, new=True) as theirs:
            theirs.write_text("theirs")
    assert path.read_text() == "theirs"
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["ours", "theirs"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_sentence(refused, colours, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / ".tree.pt.partial").symlink_to("/dev/full")
    assert os.strerror(errno.ENOSPC) in refused(*TINY, "--data", colours, "--output", tmp_path)


def test_running_out_of_cpu_memory_is_one_sentence(refused, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "timm_sebow.sebow.steps.train_model", lambda *args, **kwargs: torch.empty(2**60, dtype=torch.uint8)
    )
    assert "Out of memory" in refused(*TINY, "--data", colours, "--output", tmp_path)


def test_an_interrupt_during_the_imports_leaves_no_traceback(tmp_path):
    (tmp_path / "torch.py").write_text("raise KeyboardInterrupt")
    stopped = subprocess.run([sys.executable, "-m", "timm_sebow", "fit"], cwd=tmp_path, capture_output=True, text=True)
    assert (stopped.returncode, stopped.stderr) == (130, "")


def test_redirected_output_takes_any_name_and_has_no_blank_rows(branching, colours, tmp_path, monkeypatch):
    from timm_sebow.cli import main

    shutil.copy(colours / "red" / "0.png", tmp_path / "kočka.png")
    with (tmp_path / "out.csv").open("w", encoding="cp1252", newline="\r\n") as windows, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", windows)
        main(["predict", str(branching), str(tmp_path / "kočka.png"), "--format", "csv"])
    content = (tmp_path / "out.csv").read_bytes()
    assert "kočka".encode() in content and b"\r\r" not in content


def test_the_weights_are_as_readable_as_the_config(branching):
    assert (branching / "model.safetensors").stat().st_mode == (branching / "config.json").stat().st_mode


def test_mps_keeps_the_plain_layout_and_a_missing_device_is_refused(refused, branching, colours):
    assert memory_format(torch.device("mps")) == torch.contiguous_format
    absent = "cuda" if torch.backends.mps.is_available() else "mps"
    assert "no such device" in refused("predict", branching, colours, "--device", absent)


def test_poor_results_come_with_a_warning():
    final = {
        "accuracy_single_path": 0.95,
        "balanced_accuracy": 0.5,
        "per_class_accuracy": [1, 0],
        "leaf_traffic": [1, 0, 0],
        "params": 1000,
    }
    told = " ".join(
        TrainingSummary({"final": final | {"split": "test"}, "probe": {"accuracy": {"test": 0.99}}}).cautions()
    )
    for warning in ("near chance", "balanced accuracy is 50.0%", "2 of the 3 leaves", "linear probe"):
        assert warning in told
