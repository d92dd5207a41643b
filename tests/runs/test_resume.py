import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from timm_sebow.data import batches
from timm_sebow.training import loop

SEARCH = ["search", "--width", 8, "--learners", 1, 2, 3, "--search-epochs", 2, "--epochs", 4, "--batch-size", 16]


class Killed(BaseException):
    pass


def outcome(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    curves = [(row["phase"], row["train_loss"], row["validation_loss"]) for row in metrics["curves"]]
    return (folder / "tree" / "model.safetensors").read_bytes(), metrics["final"], curves


@pytest.mark.parametrize(
    ("flags", "streamed", "phases"),
    [
        (["--img-size", 24], False, {"search", "chain", "tree"}),
        (["--recipe", "paper", "--workers", 0], True, {"search", "tree"}),
    ],
)
def test_a_run_killed_at_every_write_ends_with_the_same_weights(
    sebow, colours, tmp_path, monkeypatch, flags, streamed, phases
):
    monkeypatch.setattr(loop, "STEPS_PER_CHECK", 4)
    if streamed:
        monkeypatch.setattr(batches, "MEMORY_LIMIT", 0)
    command = [*SEARCH, *flags, "--data", colours, "--checkpoint-seconds", 0]
    sebow(*command, "--output", tmp_path / "whole")

    # Every attempt completes one write, and dies in the next with its partial file on the disk.
    replace, interrupted = Path.replace, []

    def replace_once(path, target):
        if tmp_path / "killed" in path.parents and not allowance.pop():
            interrupted.append(target.name)
            raise Killed
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_once)
    for attempt in range(60):
        # The last writes are repeated together, so each attempt at them may get one further.
        last = {"report.html", "suspects.csv", "photos.safetensors", "tree"}
        allowance = [False] + [True] * (1 + len(last & set(interrupted)))
        try:
            sebow(*command, "--output", tmp_path / "killed")
            break
        except Killed:
            assert not (tmp_path / "killed" / "tree").exists(), attempt
    assert {f"{phase}.pt" for phase in phases} | {"supernet", "metrics.json", "report.html", "tree"} <= set(interrupted)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_process_killed_outright_resumes(sebow, colours, tmp_path):
    # Sums round by the number of threads, and a new process would take more than a test worker has.
    command = [*SEARCH, "--search-epochs", 10, "--threads", torch.get_num_threads(), "--data", colours, "--output"]
    process = subprocess.Popen([sys.executable, "-m", "timm_sebow", *map(str, command), tmp_path / "killed"])
    while process.poll() is None and not (tmp_path / "killed" / "checkpoints" / "search.pt").exists():
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL

    assert "resuming" in sebow(*command, tmp_path / "killed")
    sebow(*command, tmp_path / "whole")
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")
