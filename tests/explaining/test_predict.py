import csv
import json
import shutil

import pytest

from timm_sebow import explain
from timm_sebow.reports.rows import save_rows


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
