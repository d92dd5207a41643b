"""A look tree with a recall target, however it is served."""

import re

import pytest
import timm
import torch

import timm_sebow
from timm_sebow.core.targets import Target, add_targets, targets_of
from timm_sebow.data.pictures import Preprocessing, data_config

LOOK = "test_resnet.r160_in1k@32"


@pytest.fixture(scope="module")
def runs(shades, random_mothers, fitted, tmp_path_factory):
    """The same fit with no target, and with one."""
    folder = tmp_path_factory.mktemp("recall")
    settings = {"looks": LOOK, "tune": False, "reuse": fitted.folder}
    with random_mothers():
        plain = timm_sebow.fit(shades, **settings, output=folder / "plain")
        keen = timm_sebow.fit(shades, **settings, recall={"dark blue": 0.85}, output=folder / "keen")
    return plain, keen


@pytest.fixture(scope="module")
def files(shades):
    return sorted(shades.glob("test/* blue/*.png"))


def test_the_target_is_set_on_held_out_images_and_judged_on_the_test_split(runs, shades):
    plain, keen = runs
    label = keen.metrics["class_names"].index("dark blue")
    (met,) = keen.metrics["recall"]
    assert met["lower_bound"] >= 0.85 > plain.metrics["cross_validation"]["per_class_accuracy"][label]
    assert met["false_alarms"] > met["false_alarms_before"]
    assert keen.metrics["cross_validation"]["per_class_accuracy"][label] == met["recall"]

    figures = timm_sebow.evaluate(keen.folder, shades)
    (judged,) = figures["recall"]
    assert (judged["images"], judged["recall"]) == (6, figures["per_class_accuracy"][label])
    assert judged["recall"] == keen.metrics["final"]["recall"][0]["recall"]
    assert figures["calibration_error"] == pytest.approx(plain.metrics["final"]["calibration_error"], abs=0.002)
    assert "recall" not in plain.metrics["final"]


def test_the_label_follows_the_target_and_the_probabilities_do_not(runs, files):
    plain, keen = runs
    loaded = timm.create_model(f"local-dir:{keen.folder / 'tree'}", pretrained=True).eval()
    with torch.no_grad():
        labels = loaded(torch.stack(list(map(Preprocessing(data_config(loaded)), files)))).argmax(1)
    unbiased = timm_sebow.predict(plain.folder, files)
    for model in (keen.folder, timm_sebow.deploy(loaded)):
        predictions = timm_sebow.predict(model, files)
        assert [prediction.label for prediction in predictions] == [keen.metrics["class_names"][k] for k in labels]
        for prediction, before in zip(predictions, unbiased, strict=True):
            assert prediction.probabilities == pytest.approx(before.probabilities, abs=1e-3)
            assert prediction.confidence == pytest.approx(before.probabilities[prediction.label], abs=1e-3)
            assert prediction.most_probable == (None if before.label == prediction.label else before.label)

    tipped = next(prediction for prediction in predictions if prediction.most_probable)
    explanation = timm_sebow.explain(loaded, tipped.file)
    assert explanation.to_dict()["label"] == tipped.label
    assert explanation.to_dict()["confidence"] == pytest.approx(tipped.confidence, abs=1e-3)
    assert f"dark blue ({explanation.confidence:.1%})" in explanation.story
    assert f"The most probable class is {tipped.most_probable}" in explanation.story


def test_an_onnx_file_carries_the_target(runs, files, shades, tmp_path):
    pytest.importorskip("onnxscript")
    _, keen = runs
    timm_sebow.export(keen.folder, tmp_path / "keen.onnx")
    pairs = zip(timm_sebow.predict(tmp_path / "keen.onnx", files), timm_sebow.predict(keen.folder, files), strict=True)
    for by_file, by_model in pairs:
        assert (by_file.label, by_file.most_probable) == (by_model.label, by_model.most_probable)
        assert by_file.probabilities == pytest.approx(by_model.probabilities, abs=1e-3)
    (judged,) = timm_sebow.evaluate(tmp_path / "keen.onnx", shades)["recall"]
    assert judged["recall"] == keen.metrics["final"]["recall"][0]["recall"]


def test_torchscript_keeps_the_limits_and_the_bias(runs):
    model = runs[1].model.eval()
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(torch.jit.script(model)(images), model(images))


def test_the_report_offers_other_targets_and_no_unbiased_probes(runs):
    plain, keen = runs
    page = (keen.folder / "report.html").read_text()
    assert re.findall(r"--recall &#39;dark blue=([\d.]+)", page) == ["0.8", "0.85", "0.9", "0.95", "0.98", "0.99"]
    assert page.count('alt="Recall against false alarms"') == 1
    assert "Accuracy against cost" in (plain.folder / "report.html").read_text() and "Accuracy against cost" not in page


def test_a_report_on_data_that_misses_the_target_says_so_and_shows_the_misses_first(runs, shades, sebow, tmp_path):
    _, keen = runs
    for source, label in (("light red", "dark blue"), ("dark red", "dark green")):
        (tmp_path / "new" / label).mkdir(parents=True)
        for file in (shades / "test" / source).iterdir():
            (tmp_path / "new" / label / file.name).write_bytes(file.read_bytes())
    sebow("explain", keen.folder, "--data", tmp_path / "new", "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "A recall of 85% for dark blue is missed" in page
    assert " is met" not in page and "next to nothing" not in page
    assert re.findall(r">dark (\w+)/\d.png<", page) == ["blue"] * 6 + ["green"] * 6


def test_another_threshold_warns_that_it_may_void_the_target(fitted, files, caplog, tmp_path):
    tree = timm.create_model(f"local-dir:{fitted.folder / 'tree'}", pretrained=True)
    timm_sebow.predict(tree, files[0], threshold=0.5)
    add_targets(tree, [Target("dark blue", (0,), 0.9, 1.0)])
    timm_sebow.predict(tree, files[0], threshold=tree.threshold)
    assert "recall target" not in caplog.text
    timm_sebow.predict(tree, files[0], threshold=0.5)
    assert caplog.text.count("recall target was set at a threshold of 0.9") == 1

    timm.models._hub.save_for_hf(tree, tmp_path, safe_serialization=True)
    timm.create_model(f"local-dir:{tmp_path}", pretrained=True, threshold=0.5)
    assert caplog.text.count("recall target was set at a threshold of 0.9") == 2


@pytest.mark.parametrize("name", ["test_resnet", "sebow_lean_vgg13"])
def test_a_target_goes_with_the_classifier_that_had_its_bias(name):
    model = timm.create_model(name, num_classes=3)
    targets = [Target("crack", (1,), 0.9, 2.0)]
    add_targets(model, targets)
    assert targets_of(model.bfloat16().float()) == targets
    model.reset_classifier(3)
    assert targets_of(model) == []


@pytest.mark.parametrize("text", ["{", '{"targets": [{"name": "a", "classes": [7], "recall": 0.9}]}'])
def test_a_damaged_note_of_targets_is_refused(text):
    model = timm.create_model("test_resnet", num_classes=3)
    model.pretrained_cfg["notes"] = [f"Recall targets: {text}"]
    with pytest.raises(ValueError, match="recall target"):
        timm_sebow.predict(model, torch.zeros(3, 160, 160))


def test_a_faultless_fit_is_no_surer_than_its_images_can_show(colours, mothers, tmp_path):
    result = timm_sebow.fit(colours, looks=LOOK, tune=False, output=tmp_path)
    estimate = result.metrics["cross_validation"]
    surest = max(prediction.confidence for prediction in timm_sebow.predict(tmp_path, colours))
    assert estimate["accuracy_single_path"] == 1
    assert 0.97 < surest <= (estimate["images"] + 1) / (estimate["images"] + 2) + 1e-5
