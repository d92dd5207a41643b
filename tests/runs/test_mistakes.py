import base64
import io
import re
from types import SimpleNamespace

import pytest
import timm
import torch
from PIL import Image
from sklearn.metrics import precision_recall_fscore_support

from timm_sebow.data.splits import Split
from timm_sebow.runs.reports.mistakes import class_scores, saved_class_scores
from timm_sebow.runs.reports.report import write_report
from timm_sebow.training.evaluation import Measured, Predictions

ANSWERS = {
    "labels": torch.tensor([0, 0, 0, 1, 1, 0]),
    "predicted": torch.tensor([0, 0, 1, 0, 1, 0]),
    "confidence": torch.tensor([0.99, 0.8, 0.6, 0.8, 0.9, 0.7]),
}


def test_precision_and_recall_are_those_of_scikit_learn():
    labels, predicted = torch.randint(40, (2, 2000))
    scores = sorted(class_scores({"labels": labels, "predicted": predicted}, 41))
    precision, recall, _, _ = precision_recall_fscore_support(labels, predicted)
    assert [score.precision for score in scores] == pytest.approx(precision)
    assert [score.recall for score in scores] == pytest.approx(recall)


def test_saved_figures_give_a_precision_only_if_they_hold_every_confusion():
    final = {"per_class_images": [4, 2], "per_class_accuracy": [0.75, 0.5], "confusions": [[0, 1, 1], [1, 0, 1]]}
    assert saved_class_scores(final) == class_scores(ANSWERS, 2)
    cut = saved_class_scores(final | {"confusions": [[0, 1, 1]]})
    assert [(score.recall, score.precision) for score in cut] == [(0.5, None), (0.75, None)]


def test_any_models_report_shows_its_surest_mistakes_whole_and_by_name_and_some_subjects(tmp_path):
    (tmp_path / "parts").mkdir()
    files = [str(tmp_path / "parts" / f"{row}.png") for row in range(6)]
    for file in files:
        Image.new("RGB", (900, 300)).save(file)
    split = Split.of(files, ANSWERS["labels"])
    data = SimpleNamespace(splits={"train": split}, class_names=["good", "crack"])
    findings = SimpleNamespace(data=data, suspects=[], duplicates=[], subjects=[[3, 4], [0, 1, 5]])
    model = timm.create_model("test_resnet", num_classes=2)
    measured = Measured("held-out", split, Predictions(ANSWERS, 2))
    write_report(tmp_path / "report.html", model, (3, 16, 16), data.class_names, {}, measured, findings)

    mistakes, subjects = (tmp_path / "report.html").read_text().split("<h2>Subjects")
    assert re.findall(r">parts/(\d).png<", mistakes) == ["3", "2"]
    assert re.findall("called <bdi>(.*?)<", mistakes) == ["good (80%)", "crack (60%)"]
    picture = base64.b64decode(re.search('image/webp;base64,(.*?)"', mistakes)[1])
    assert Image.open(io.BytesIO(picture)).size == (320, 107)
    assert re.findall(r">parts/(\d).png<", subjects) == list("01534")
