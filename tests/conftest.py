import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from hypothesis import settings
from PIL import Image

from timm_sebow.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

COLOURS = [(220, 40, 40), (40, 200, 40), (40, 40, 220), (220, 220, 40)]


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    """Accelerate keeps one state per process, and each test may want another precision."""
    torch.manual_seed(0)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def make_classes():
    """Write a folder per class, of noisy pictures in a colour of the class's own."""

    def make(root, counts, size=(16, 16), seed=0):
        generator = np.random.default_rng(seed)
        for colour, (name, count) in zip(COLOURS, counts.items(), strict=False):
            (root / name).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                pixels = np.clip(colour + generator.normal(0, 25, (*size, 3)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / name / f"{index}.png")
        return root

    return make


@pytest.fixture(scope="session")
def colours(make_classes, tmp_path_factory):
    return make_classes(tmp_path_factory.mktemp("data") / "colours", {"red": 40, "green": 30, "blue": 40})


@pytest.fixture
def sebow(capsys):
    """Run a command in this process, and return what it printed."""

    def run(*args):
        AcceleratorState._reset_state(reset_partial_state=True)
        main([str(arg) for arg in args])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(sebow, capsys):
    """Run a command that must fail with one line, and return the line."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            sebow(*args)
        assert stop.value.code == 1
        errors = capsys.readouterr().err
        assert "Traceback" not in errors
        line = errors.strip().splitlines()[-1]
        assert line.startswith("error: ")
        return line

    return run
