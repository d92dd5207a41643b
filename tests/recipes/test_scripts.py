import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import timm_sebow
from timm_sebow.cli import main as command

RECIPES = Path(__file__).parents[2] / "recipes"


def recipe(name):
    """The script's own globals, so that a test can make its constants smaller."""
    return runpy.run_path(RECIPES / f"{name}.py")["main"].__globals__


@pytest.fixture
def split_colours(make_classes, tmp_path):
    for seed, split in enumerate(("train", "test")):
        make_classes(tmp_path / "data" / split, {"red": 22, "green": 22, "blue": 22}, seed=seed)
    return tmp_path / "data"


def test_the_forest_heads_are_compared(colours, tmp_path, capsys):
    script = recipe("dndf")
    script["take_turns"] = lambda sides, rounds: [[side()] for side in sides]
    script["main"](data=str(colours), epochs=1, seeds=(0,), output=tmp_path / "out")
    assert len(json.loads((tmp_path / "out" / "results.json").read_text())["runs"]) == 3
    assert "hard routing" in capsys.readouterr().out and (tmp_path / "out" / "diagnostics.png").exists()


def test_the_table_forest_is_compared(tmp_path, capsys):
    (tmp_path / "toy").mkdir()
    for split in ("train", "test"):
        x = np.r_[-2:-1:30j, 1:2:30j]
        pd.DataFrame({"x": x, "label": x > 0}).to_csv(tmp_path / "toy" / f"{split}.csv", index=False)
    recipe("forests")["main"](tmp_path, names=("toy",), seeds=(0,))
    assert "| toy | back-propagation forest | 0.00 |" in capsys.readouterr().out


def test_inherited_trees_are_compared_with_their_probes(split_colours, mothers, tmp_path, capsys):
    script = recipe("inheritance")
    settings = script["Settings"](
        str(split_colours),
        ("test_resnet.r160_in1k",),
        32,
        tmp_path / "runs",
        epochs=1,
        fine_tune=("test_resnet.r160_in1k",),
    )
    script["main"](settings)
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| test_resnet")]
    assert len(rows) == 1 and "100.0%" in rows[0]


@torch.no_grad()
def test_trees_merged_at_their_whole_width_answer_as_their_ensemble(varied_images):
    script = recipe("merging")
    script["RIDGE"] = 1e-4
    shape = {"topology": [[0, 0], [0, 1]], "img_size": 16, "num_classes": 3}
    members = [timm.create_model("sebow_tree", width=width, **shape) for width in (4, 8)]
    for member in members:
        torch.optim.swa_utils.update_bn([varied_images], member)
    ensemble = torch.stack([member.eval().trace(varied_images).solver_output for member in members]).mean(0)
    merged = script["merge"](members, [12], varied_images).trace(varied_images).solver_output
    torch.testing.assert_close(merged, ensemble.log_softmax(2), atol=0.02, rtol=0)


def test_merging_drops_first_the_channel_that_others_stand_in_for():
    seen = torch.randn(500, 4) * torch.tensor([1, 1, 1, 0.3])
    seen[:, 2] = seen[:, 0] + seen[:, 1]
    assert recipe("merging")["need"](seen, torch.eye(4)).argsort()[1] == 3


@torch.no_grad()
@pytest.mark.parametrize("sender", ["conv", "pooled"])
def test_renewing_idle_filters_leaves_the_answers_as_they_were(varied_images, sender, monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    tree = timm.create_model("sebow_tree", width=8, topology=[[0, 0]], num_classes=3, img_size=16, sender=sender)
    dead = [tree.learners[0][0][1], tree.learners[1][1][4]]
    for norm, bias in zip(dead, (-1.0, 1.0), strict=True):
        norm.weight[5], norm.bias[5] = 0, bias
    torch.optim.swa_utils.update_bn([varied_images], tree)
    before = tree.eval()(varied_images)
    assert recipe("teaching")["renew"](tree, varied_images, 1e-3) >= 2
    torch.testing.assert_close(tree(varied_images), before, atol=1e-3, rtol=0)
    assert all(norm.weight[5] == 1 for norm in dead)


@torch.no_grad()
@pytest.mark.parametrize("sender", ["conv", "pooled"])
def test_an_idle_filter_becomes_a_twin_that_is_read_otherwise(varied_images, sender, monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    tree = timm.create_model("sebow_tree", width=8, topology=[[0, 0]], num_classes=3, img_size=16, sender=sender)
    filters, norm, _, reader, *_ = tree.learners[0][0]
    norm.weight[5], norm.bias[5] = 0, -1
    torch.optim.swa_utils.update_bn([varied_images], tree)
    before = tree.eval()(varied_images)
    recipe("teaching")["renew"](tree, varied_images, 1e-3, split=True)
    torch.testing.assert_close(tree(varied_images), before, atol=1e-3, rtol=0)
    (twin,) = (row for row in range(8) if row != 5 and torch.equal(filters.weight[row], filters.weight[5]))
    ours, theirs = reader.weight[:, 5], reader.weight[:, twin]
    assert ours.any() and theirs.any() and not (ours * theirs).any()


def test_a_taught_tree_keeps_a_frozen_root_and_is_shipped_with_its_command(split_colours, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    script, run = recipe("teaching"), tmp_path / "run"
    first = timm_sebow.train(split_colours, width=4, topology=[[0, 0]], epochs=1, output=tmp_path / "first")
    script["main"](
        script["Settings"](str(split_colours), str(first.folder), (str(first.folder),), 1, 0.1, run, freeze_root=True)
    )
    taught = timm.create_model(f"local-dir:{run / 'tree'}", pretrained=True)
    same = [
        torch.allclose(*(tree.learners[s][0][0].weight for tree in (first.model, taught)), atol=1e-5) for s in (0, 1)
    ]
    assert same == [True, False]
    assert "teaching.py --data cifar10 --init" in recipe("ship")["stage"](run, "cifar10")["command"]


def test_the_mothers_are_tried_and_failures_are_named(tmp_path, capsys, monkeypatch):
    script = recipe("mothers")
    monkeypatch.setattr(timm, "list_modules", lambda: ["coat", "twins", "sebow"])
    script["smallest"] = {"coat": "coat_lite_tiny", "twins": "twins_pcpvt_small"}.get  # The first shares layers.
    script["main"](script["Settings"](tmp_path / "mothers.json"))
    printed = capsys.readouterr().out
    assert "1 of 2 families work" in printed and "twins_pcpvt_small, refused" in printed


def test_a_run_is_shipped_with_the_stages_before_it(tmp_path, split_colours):
    script, name = recipe("ship"), "sebow_lean_vgg13.cifar10"
    shutil.copytree(script["CARDS"] / name, tmp_path / "cards" / name)
    earlier = len(json.loads((tmp_path / "cards" / name / "record.json").read_text())["stages"])
    script.update(CARDS=tmp_path / "cards", WEIGHTS=tmp_path / "weights")
    command(["train", "--data", str(split_colours), "--init", name, "--epochs", "1", "--output", str(tmp_path / "run")])
    script["main"](script["Settings"](name, (tmp_path / "run",), str(split_colours)))
    record = json.loads((tmp_path / "cards" / name / "record.json").read_text())
    assert len(record["stages"]) == earlier + 1 and str(tmp_path) not in json.dumps(record)
    assert timm_sebow.evaluate(tmp_path / "weights" / name, split_colours) == record["final"]
    assert f"--init {name}" in (tmp_path / "cards" / name / "README.md").read_text()


def test_trust_is_measured_and_the_figures_are_drawn(fitted, shades, mothers, tmp_path, capsys):
    recipe("trust")["main"](shades, shades, fitted.folder, fitted.folder, looks=("test_vit.r160_in1k@128",))
    assert "Of 6 swapped labels" in capsys.readouterr().out
    recipe("figures")["main"](fitted.folder, shades / "test" / "dark red" / "0.png", output=tmp_path)
    assert {path.name for path in tmp_path.glob("*.png")} == {"looks.png", "explained.png"}
