import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from timm_sebow.cli import main
from timm_sebow.data import batches
from timm_sebow.training import loop

SEARCH = ["search", "--width", 8, "--learners", 1, 2, 3, "--search-epochs", 2, "--epochs", 4, "--batch-size", 16]


class Killed(BaseException):
    pass


def outcome(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    curves = [(row["phase"], round(row["train_loss"], 4), row["validation_loss"]) for row in metrics["curves"]]
    return (folder / "tree" / "model.safetensors").read_bytes(), metrics["final"], curves


@pytest.fixture(scope="module")
def command(colours):
    # Sums round by the number of threads, and a new process would take more than a test worker has.
    return [*SEARCH, "--data", colours, "--checkpoint-seconds", 0, "--threads", torch.get_num_threads()]


@pytest.fixture(scope="module")
def uninterrupted(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    main([*map(str, command), "--output", str(folder)])
    return outcome(folder)


@pytest.fixture
def killed(sebow, monkeypatch):
    """Run a command that dies in one of its writes to the file `name`, and leaves that write's partial file behind."""
    replace = Path.replace

    def run(*args, name, completed=0):
        writes = itertools.count()

        def replace_or_die(path, target):
            if target.name == name and next(writes) == completed:
                raise Killed
            return replace(path, target)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Path, "replace", replace_or_die)
            patch.setattr(loop, "STEPS_PER_CHECK", 4)  # Of an epoch's six, so that a checkpoint falls within it.
            sebow(*args)

    return run


def test_a_run_killed_in_every_phase_ends_with_the_same_weights(sebow, killed, command, uninterrupted, tmp_path):
    moments = {"search.pt": 1, "supernet": 0, "selection.json": 0, "chain.pt": 3, "tree.pt": 1, "tree": 0}
    for name, completed in moments.items():
        killed(*command, "--output", tmp_path, name=name, completed=completed)
        assert not (tmp_path / "tree").exists(), name
    sebow(*command, "--output", tmp_path)
    assert outcome(tmp_path) == uninterrupted


def test_streamed_images_and_the_papers_random_receivers_resume_alike(sebow, killed, command, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MEMORY_LIMIT", 0)
    paper = [*command, "--recipe", "paper", "--search-epochs", 1, "--epochs", 1, "--output"]
    sebow(*paper, tmp_path / "whole")
    for name in ("search.pt", "tree.pt"):
        killed(*paper, tmp_path / "killed", name=name, completed=1)
    assert "resuming after step 4 of 6" in sebow(*paper, tmp_path / "killed")
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_process_killed_outright_resumes(sebow, command, uninterrupted, tmp_path):
    process = subprocess.Popen([sys.executable, "-m", "timm_sebow", *map(str, command), "--output", tmp_path])
    while process.poll() is None and not (tmp_path / "checkpoints" / "search.pt").exists():
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL

    assert re.search("resuming|done already", sebow(*command, "--output", tmp_path))
    assert outcome(tmp_path) == uninterrupted
