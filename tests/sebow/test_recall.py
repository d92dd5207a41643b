import numpy as np
import pytest
import timm
import torch
from PIL import Image

import timm_sebow
from timm_sebow.data.pictures import Preprocessing, data_config

QUICK = {"epochs": 2, "batch_size": 16, "precision": "fp32"}


@pytest.fixture(scope="module")
def faint(tmp_path_factory):
    """Cracks are only a little darker than good parts, so that an unbiased model misses many."""
    root = tmp_path_factory.mktemp("data") / "faint"
    generator = np.random.default_rng(0)
    for split, count in (("train", 60), ("val", 260)):
        for name, level in (("crack", 115), ("good", 135)):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.normal(level + generator.normal(0, 12), 25, (16, 16, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / split / name / f"{index}.png")
    return root


@pytest.mark.parametrize(
    "model",
    [{"width": [16, 24, 48, 128], "max_macs": 2_000_000}, {"model": "test_resnet"}],
    ids=["tree with exits", "timm model"],
)
def test_the_saved_model_catches_what_was_asked_however_it_is_run(faint, tmp_path, model):
    result = timm_sebow.train(faint, **QUICK, **model, recall={"crack": 0.95}, output=tmp_path)
    (met,) = result.metrics["recall"]
    final = result.metrics["final"]
    assert met["lower_bound"] >= 0.95 and "A recall of 95% for crack is met" in str(result)
    assert met["false_alarms_before"] < met["false_alarms"] < 0.9
    assert final["per_class_accuracy"] == pytest.approx([met["recall"], 1 - met["false_alarms"]], abs=0.005)

    loaded = timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True).eval()
    paths = sorted(faint.glob("val/*/*.png"))[::4]
    with torch.no_grad():
        labels = loaded(torch.stack(list(map(Preprocessing(data_config(loaded)), paths)))).argmax(1)
    predictions = timm_sebow.predict(tmp_path, paths)
    assert [("crack", "good")[label] for label in labels] == [prediction.label for prediction in predictions]
    tipped = [prediction for prediction in predictions if prediction.most_probable]
    assert tipped and all(prediction.label == "crack" and prediction.confidence <= 0.5 for prediction in tipped)
    assert timm_sebow.evaluate(tmp_path, faint)["recall"][0]["recall"] == pytest.approx(met["recall"], abs=0.005)
    if "max_macs" in model:
        tuned = timm_sebow.train(faint, **QUICK | {"epochs": 1}, init=tmp_path, output=tmp_path / "tuned")
        assert "recall" not in tuned.metrics["final"] and tuned.model.solver_list()[0].recall_bias is None
        assert loaded.exit_margins() and final["macs_single_path"] <= model["max_macs"]
        assert predictions[0].unknown is not None


def test_a_tree_is_no_surer_than_its_validation_split_can_show(colours, tmp_path):
    result = timm_sebow.train(colours, **QUICK, width=8, topology=[[0]], output=tmp_path)
    held_out = result.metrics["images"]["validation"]
    with torch.no_grad():
        output = result.model.eval()(100 * torch.randn(16, *result.model.pretrained_cfg["input_size"]))
    assert 0.5 < output.exp().max() <= (held_out + 1) / (held_out + 2) + 1e-5


def test_a_search_says_when_its_validation_split_is_too_small_to_promise(sebow, colours, tmp_path):
    flags = ["--width", 8, "--learners", 1, 2, "--epochs", 1, "--search-epochs", 1, "--recall", "red+green=0.95"]
    command = ["search", "--data", colours, *flags, "--output", tmp_path]
    assert "cannot be promised" in sebow(*command)
    assert "finished already" in sebow(*command)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recall": {"pink": 0.9}}, "'pink', which is no class"),
        ({"recall": {"red": 0.9}, "model": "dndf", "model_kwargs": {"backbone": "test_resnet"}}, "with a bias"),
    ],
)
def test_a_target_that_cannot_be_set_is_refused_before_training(colours, tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        timm_sebow.train(colours, **settings, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
