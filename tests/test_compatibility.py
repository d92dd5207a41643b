"""What earlier releases left on users' disks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import timm_sebow

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_run_that_was_stopped_among_its_branches_resumes(sebow, tmp_path):
    run = shutil.copytree(FIXTURES / "format2" / "run", tmp_path / "run")
    flags = "--width 4 --topology [[0,0]] --max-macs 1.5M --flip no --epochs 6 --precision fp32"
    assert "resuming" in sebow("train", *flags.split(), "--output", run)
    curves = json.loads((run / "metrics.json").read_text())["curves"]
    assert [(row["phase"], row["epoch"]) for row in curves[2:]] == [("chain", 3), ("tree", 4), ("tree", 5), ("tree", 6)]
    assert curves[2]["train_loss"] == pytest.approx(1.946, abs=1e-3)


def test_an_inherited_search_of_format_2_goes_on_as_it_was_planned(sebow, mothers, tmp_path):
    run = shutil.copytree(FIXTURES / "format3" / "run", tmp_path / "run")
    flags = "--mother test_resnet.r160_in1k --inherit --img-size 32 --train-share 0.1 --epochs 1 --precision fp32"
    assert "search 3/3" in sebow("search", *flags.split(), "--output", run)
    assert timm.create_model(f"local-dir:{run / 'supernet'}", pretrained=True).counts == [1, 1, 2, 4]


def test_a_tree_of_format_3_answers_as_it_did():
    recorded = load_file(FIXTURES / "format3" / "outputs.safetensors")
    tree = timm.create_model(f"local-dir:{FIXTURES / 'format3' / 'tree'}", pretrained=True).eval()
    torch.testing.assert_close(tree.answer(recorded.pop("images"))._asdict(), recorded, atol=1e-4, rtol=1e-4)
    assert tree.hierarchy.classes == 10


@pytest.mark.parametrize(
    "name", ["format4/tree", "format4/looks", "format5/tree", "format6/tree", "format7/tree", "format7/looks"]
)
def test_trees_of_later_formats_and_a_look_tree_answer_as_they_did(name):
    recorded = load_file(FIXTURES / f"{name}-outputs.safetensors")
    model = timm.create_model(f"local-dir:{FIXTURES / name}", pretrained=True).eval()
    torch.testing.assert_close(model(recorded["images"].float()), recorded["output"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["format7/tree", "format7/looks"])
def test_a_tree_that_cannot_tell_its_recall_bias_predicts_with_it_as_it_did(name):
    recorded = load_file(FIXTURES / f"{name}-outputs.safetensors")
    predictions = timm_sebow.predict(FIXTURES / name, list(recorded["images"].float()))
    confidences = [prediction.confidence for prediction in predictions]
    assert confidences == pytest.approx(recorded["output"].exp().amax(1).tolist(), abs=1e-4)


def test_a_search_that_began_by_narrowing_goes_on_by_the_new_method_and_loses_no_file(sebow, mothers, tmp_path):
    run = shutil.copytree(FIXTURES / "format4" / "run", tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    flags = "--mother test_resnet.r160_in1k --inherit --img-size 32 --train-share 0.1 --epochs 1 --precision fp32"
    assert "goes on by the new method" in sebow("search", *flags.split(), "--output", run)
    assert timm.create_model(f"local-dir:{run / 'supernet'}", pretrained=True).counts == [1, 1, 2, 4]
    assert {path: path.read_bytes() for path in before} == before


def write_patients(root):
    """Files of over 64 KB, whose bytes never vary, with stated subjects."""
    root.mkdir()
    rows = ["file,label,patient_id"]
    for index in range(12):
        levels = np.arange(150 * 150 * 3).reshape(150, 150, 3) * (index + 1) // 97 % 256
        Image.fromarray(levels.astype(np.uint8)).save(root / f"{index}.ppm")
        rows.append(f"{index}.ppm,{'ab'[index % 2]},{index // 2}")
    (root / "labels.csv").write_text("\n".join(rows))


def test_a_run_of_format_4_goes_on_with_its_own_fingerprint(sebow, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_patients(tmp_path / "patients")
    run = shutil.copytree(FIXTURES / "run4", tmp_path / "run")
    flags = "--data patients --width 4 --topology [[0]] --img-size 16 --flip no --epochs 3 --precision fp32"
    command = ["train", *flags.split(), "--output", run]
    assert "resuming" in sebow(*command)
    assert json.loads((run / "metrics.json").read_text())["format_version"] == 4
    assert "finished already" in sebow(*command)
    assert "Results on 2 images" in sebow("evaluate", run, "--data", "patients", "--split", "validation")
    shutil.copy("patients/1.ppm", "patients/3.ppm")
    assert "other images" in refused(*command)
