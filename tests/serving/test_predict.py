import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from timm_sebow import deploy, explain, predict
from timm_sebow.runs.reports.rows import save_rows


@pytest.fixture
def photos(colours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos" / "deeper").mkdir(parents=True)
    shutil.copy(colours / "red" / "0.png", "=1+1.png")
    shutil.copy(colours / "green" / "0.png", "photos/é, a.png")
    shutil.copy(colours / "blue" / "0.png", "photos/deeper/b.PNG")
    return ["=1+1.png", "photos"]


def test_predictions_are_those_that_explain_gives(sebow, branching, tree, photos):
    printed = sebow("predict", branching, *photos, "--format", "jsonl", "--batch-size", 2)
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["file"] for row in rows] == ["=1+1.png", "photos/é, a.png", "photos/deeper/b.PNG"]
    for row in rows:
        told = explain(tree, row["file"]).to_dict()
        assert (row["label"], row["confidence"]) == (told["label"], pytest.approx(told["confidence"], abs=1e-4))
        assert row["route"].removesuffix(" > exit") == " > ".join(step["node"] for step in told["route"])

    table = sebow("predict", branching, *photos).splitlines()
    assert (table[0].split(), len(table)) == (["file", "label", "confidence", "route"], 4)
    mixed = json.loads(sebow("predict", branching, photos[0], "--format", "jsonl", "--inference", "multi_path"))
    assert (mixed["route"], mixed["confidence"] != rows[0]["confidence"]) == (rows[0]["route"], True)


def test_a_bad_file_is_named_and_the_rest_go_on(sebow, branching, photos, tmp_path, capsys):
    (tmp_path / "photos" / "broken.jpg").write_bytes(b"not a picture")
    (tmp_path / "empty").mkdir()
    with pytest.raises(SystemExit, match="1"):
        sebow("predict", branching, *photos, "missing.png", "empty", "--output", "out.csv")
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("broken.jpg", "missing.png", "empty", "3 file(s)"))
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["'=1+1.png", "photos/é, a.png", "photos/deeper/b.PNG"]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    cells = {"=1": "'=1", "+a": "'+a", "-a": "'-a", "@a": "'@a", " =1": "' =1", "-1": "-1", "a=1": "a=1"}
    save_rows([{"label": label, "confidence": 1} for label in cells], "csv", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == list(cells.values())


def test_bad_requests_are_refused(refused, branching, photos, tmp_path):
    (tmp_path / "old.csv").write_text("mine")
    assert "exists already" in refused("predict", branching, *photos, "--output", "old.csv")
    assert ".csv or .jsonl" in refused("predict", branching, *photos, "--output", "out.xlsx")
    assert "Name the files" in refused("predict", branching)
    assert "0 prediction(s)" in refused("predict", branching, "missing.png", "--output", "new.csv")
    assert not (tmp_path / "new.csv").exists()


def test_an_upload_of_any_kind_is_one_image(tree, colours):
    path = colours / "red" / "0.png"
    content = path.read_bytes()
    pixels = pil_to_tensor(Image.open(path))
    (expected,) = predict(tree, path)
    for image in (content, bytearray(content), memoryview(content), io.BytesIO(content), pixels):
        (answer,) = predict(tree, image)
        assert (answer.file, answer.probabilities) == (None, expected.probabilities)
    assert len(predict(tree, torch.stack([pixels, pixels]))) == len(predict(tree, [content, pixels])) == 2
    assert explain(tree, content).predictions[0] == (expected.label, pytest.approx(expected.confidence, abs=1e-5))
    with pytest.raises(ValueError, match="Cannot read"):
        predict(tree, content[:60])


@torch.no_grad()
def test_probabilities_are_the_models_with_the_most_probable_first(tree, varied_images):
    names = tree.pretrained_cfg["label_names"]
    for answer, expected in zip(predict(tree, varied_images), tree(varied_images).exp().tolist(), strict=True):
        assert answer.probabilities == pytest.approx(dict(zip(names, expected, strict=True)), abs=1e-5)
        assert list(answer.probabilities.values()) == sorted(answer.probabilities.values(), reverse=True)
        assert next(iter(answer.probabilities.items())) == (answer.label, answer.confidence)
    assert [len(predict(tree, varied_images[0], top=top)[0].probabilities) for top in (2, 9)] == [2, 3]


def test_top_adds_the_runners_up_to_every_format(sebow, refused, branching, tree, photos):
    (answer,) = predict(tree, photos[0], top=2)
    command = ["predict", branching, photos[0], "--top", 2]
    assert json.loads(sebow(*command, "--format", "jsonl"))["probabilities"] == answer.probabilities
    (row,) = csv.DictReader(io.StringIO(sebow(*command, "--format", "csv")))
    label, probability = list(answer.probabilities.items())[1]
    assert (row["label_2"].removeprefix("'"), float(row["confidence_2"])) == (label, probability)
    assert "label_3" not in row
    assert sebow(*command).rstrip().endswith(f"{probability:.1%}")
    assert "--top" in refused("predict", branching, photos[0], "--top", 0)


def test_a_truncated_file_is_skipped_only_on_request(sebow, branching, tree, photos, tmp_path, caplog):
    (tmp_path / "photos" / "cut.png").write_bytes((tmp_path / photos[0]).read_bytes()[:100])
    with pytest.raises(ValueError, match=r"cut\.png"):
        predict(tree, "photos")
    answers = predict(tree, "photos", skip_unreadable=True)
    assert [answer.file for answer in answers] == ["photos/é, a.png", "photos/deeper/b.PNG"]
    assert "cut.png" in caplog.text
    assert len(sebow("predict", branching, "photos", "--skip-unreadable").splitlines()) == 3


def settings_of(model):
    """Every layer's mode and plain attributes, and every tensor."""
    plain = [
        {name: value for name, value in vars(layer).items() if isinstance(value, bool | float | str)}
        for layer in model.modules()
    ]
    return plain, {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("kind", ["tree", "forest"])
def test_a_model_in_training_is_neither_changed_nor_copied(tree, varied_images, kind):
    forest = {"backbone": "test_resnet", "num_trees": 2, "depth": 2, "num_classes": 2, "img_size": 16}
    model = tree if kind == "tree" else timm.create_model("dndf", **forest)
    with torch.no_grad():
        model.set_inference("single_path")
        expected = model.eval()(varied_images).exp().amax(1).tolist()
    model.train().set_inference("multi_path")
    before = settings_of(model)
    first = next(layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d))
    seen = []
    first.register_forward_hook(lambda layer, *_: seen.append((layer.weight is first.weight, model.training)))

    assert [answer.confidence for answer in predict(model, varied_images)] == pytest.approx(expected, abs=1e-5)
    explain(model, varied_images[0])
    assert set(seen) == {(True, True)}
    assert settings_of(model) == before


def test_threads_share_a_model_each_with_its_own_settings(fitted, shades):
    model = deploy(fitted.model, precision="fp32")
    requests = list(product([path.read_bytes() for path in sorted(shades.glob("test/*/0.png"))], (0, 1, None)))

    def serve(request):
        (answer,) = predict(model, request[0], threshold=request[1])
        return answer.route, answer.label

    expected = list(map(serve, requests))
    assert expected[0][0] != expected[1][0]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(serve, requests * 3)) == expected * 3
    assert model.folded.threshold == fitted.model.threshold
