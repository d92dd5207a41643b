"""What earlier releases offered, and what they left on users' disks."""

import inspect
import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
import timm

import timm_sebow
from timm_sebow.cli import main

FIXTURES = Path(__file__).parent / "fixtures"
SURFACE = json.loads((FIXTURES / "surface-86f1c8e.json").read_text())


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_every_released_flag_is_still_there(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(SURFACE["commands"][command]) <= set(re.findall(r"--([a-z-]+)", capsys.readouterr().out))


def test_every_released_model_name_is_still_there():
    assert set(SURFACE["models"]) <= set(timm.list_models())
    assert set(SURFACE["pretrained"]) <= set(timm.list_pretrained())


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_every_released_argument_keeps_its_place_and_default(name):
    now = inspect.signature(getattr(timm_sebow, name)).parameters
    for place, (argument, (kind, default)) in enumerate(SURFACE["functions"][name].items()):
        assert default is None or repr(now[argument].default) == default
        assert kind == "KEYWORD_ONLY" or (list(now)[place], now[argument].kind.name) == (argument, kind)


def test_a_run_that_was_stopped_among_its_branches_resumes(sebow, tmp_path):
    run = shutil.copytree(FIXTURES / "format2" / "run", tmp_path / "run")
    flags = "--width 4 --topology [[0,0]] --max-macs 1.5M --flip no --epochs 6 --precision fp32"
    assert "resuming" in sebow("train", *flags.split(), "--output", run)
    curves = json.loads((run / "metrics.json").read_text())["curves"]
    assert [(row["phase"], row["epoch"]) for row in curves[2:]] == [("chain", 3), ("tree", 4), ("tree", 5), ("tree", 6)]
    assert curves[2]["train_loss"] == pytest.approx(1.946, abs=1e-3)


@pytest.mark.parametrize("name", ["estimator\nBackpropForestClassifier", "layer\nForest", "scaling\nScaling"])
def test_a_pickled_table_forest_finds_its_classes(name):
    assert pickle.loads(f"ctimm_sebow.forest.{name}\n.".encode()).__name__ == name.split()[1]
