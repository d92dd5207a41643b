"""What a fit claims must hold on new images."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import timm_sebow
from timm_sebow.core.probes import fit_probe

LOOK = "test_resnet.r160_in1k@32"


def scenes(root, subjects, shots, seed=0):
    """Classes that mean nothing, of several noisy shots of each random scene. The names give nothing away."""
    generator = np.random.default_rng(seed)
    for name, count in subjects.items():
        (root / name).mkdir(parents=True)
        for _ in range(count):
            scene = np.kron(generator.uniform(30, 220, (4, 4, 3)), np.ones((8, 8, 1)))
            for _ in range(shots):
                pixels = np.clip(scene * generator.uniform(0.9, 1.1) + generator.normal(0, 20, scene.shape), 0, 255)
                Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{generator.bytes(6).hex()}x.png")
    return root


def test_repeated_shots_are_held_out_together(mothers, tmp_path, caplog):
    caplog.set_level("INFO", "timm_sebow")
    result = timm_sebow.fit(scenes(tmp_path, {"a": 10, "b": 10, "c": 10, "lone": 1}, shots=3), looks=LOOK)
    assert result.metrics["cross_validation"]["balanced_accuracy"] < 0.55
    assert 25 <= result.metrics["looks"]["subjects"] <= 30
    assert result.metrics["looks"]["standard_error"] > 0.06
    assert "93 images show about" in caplog.text and "learned but not judged: ['lone']" in caplog.text


def test_with_one_subject_a_class_nothing_is_claimed_of_new_ones(mothers, make_classes, tmp_path):
    data = make_classes(tmp_path, {"red": 6, "green": 6})
    rows = [f"{name}/{index}.png,{name},{name}-part" for name in ("red", "green") for index in range(6)]
    (data / "labels.csv").write_text("\n".join(["file,label,part", *rows]))
    result = timm_sebow.fit(data / "labels.csv", looks=LOOK, subject_column="part")
    assert result.metrics["looks"]["subjects"] is None
    assert "says nothing of new subjects" in str(result) and "Expect" not in str(result)


def test_test_images_that_trained_do_not_count(mothers, make_classes, tmp_path):
    train = make_classes(tmp_path / "train", {"red": 6, "green": 6}, size=(24, 24))
    test = make_classes(tmp_path / "test", {"red": 2, "green": 2}, size=(24, 24), seed=1)
    shutil.copy(train / "red" / "4.png", test / "red" / "same.png")
    Image.open(train / "red" / "5.png").resize((48, 48), Image.NEAREST).save(test / "red" / "saved.jpg", quality=95)
    final = timm_sebow.fit(tmp_path, looks=LOOK).metrics["final"]
    assert (final["images"], final["copies_left_out"], final["look_alikes"]["images"]) == (5, 1, 1)


@pytest.mark.parametrize("per_class", [5, 20])
def test_a_probe_on_random_labels_claims_chance(per_class):
    labels = torch.arange(5).repeat(per_class)
    accuracies = []
    for _ in range(10):
        held_out = fit_probe(3 + torch.randn(len(labels), 200), labels, 5).held_out
        accuracies.append(float((held_out.argmax(1) == labels).float().mean()))
    assert np.mean(accuracies) == pytest.approx(0.2, abs=0.06)


def test_the_whole_image_is_seen_unless_the_centre_is_asked_for(mothers, tmp_path):
    generator = np.random.default_rng(0)
    for name in ("marked", "plain"):
        (tmp_path / name).mkdir()
        for index in range(12):
            pixels = generator.integers(90, 160, (16, 128, 3), dtype=np.uint8)
            if name == "marked":
                pixels[:, :16] = (255, 0, 0)
            Image.fromarray(pixels).save(tmp_path / name / f"{index}.png")
    whole, centre = (timm_sebow.fit(tmp_path, looks=LOOK, crop=crop) for crop in (None, "centre"))
    assert whole.model.pretrained_cfg["crop_mode"] == "squash" and centre.model.pretrained_cfg["crop_mode"] == "center"
    assert whole.metrics["looks"]["chosen"]["accuracy"] == 1 and centre.metrics["looks"]["chosen"]["accuracy"] < 0.8
