import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest

from timm_sebow import BackpropForestClassifier
from timm_sebow.config.shared import TableFormat
from timm_sebow.forests.tables.files import Table
from timm_sebow.forests.tables.job import is_forest, predict_table

LABELS = ["007", "NA", "é b"]
QUICK = ["--target", "label", "--n-estimators", 3, "--epochs", 30]


def rows():
    random = np.random.default_rng(0)
    classes = np.arange(60) % 3
    table = pd.DataFrame((random.normal(size=(60, 3)) + 5 * np.eye(3)[classes]).round(2), columns=["z", "b", "länge"])
    return table.assign(label=np.array(LABELS)[classes])


def workbook():
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        pd.DataFrame({"About": ["Three classes"]}).to_excel(writer, sheet_name="notes", index=False)
        rows().to_excel(writer, sheet_name="rows", index=False, startrow=2, startcol=1)
    return content.getvalue()


CLEAN = rows().to_csv(index=False, lineterminator="\n")


@pytest.fixture
def fit(sebow, tmp_path):
    def run(name, content, *flags):
        path, output = tmp_path / name, tmp_path / f"{name}-run"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        sebow("forest", "--data", path, "--test", path, *QUICK, "--output", output, *flags)
        return json.loads((output / "metrics.json").read_text())

    return run


def test_it_fits_reports_saves_and_predicts(fit, sebow, refused, tmp_path):
    metrics, run = fit("clean.csv", CLEAN), tmp_path / "clean.csv-run"
    assert metrics["class_names"] == LABELS and metrics["final"]["accuracy"] == 1
    assert is_forest(run) and not is_forest(tmp_path)
    assert BackpropForestClassifier.load(run).score(rows().drop(columns="label"), rows()["label"]) == 1

    rows()[["länge", "z", "b"]].assign(note="text").to_csv(tmp_path / "new.csv")
    predictions = predict_table(run, tmp_path / "new.csv", TableFormat())
    assert [(answer["row"], answer["label"]) for answer in predictions] == list(enumerate(rows()["label"], 1))
    assert "007" in sebow("predict", run, tmp_path / "new.csv")

    before = (run / "forest.safetensors").read_bytes()
    assert "exists already" in refused("forest", "--data", tmp_path / "clean.csv", *QUICK, "--output", run)
    assert (run / "forest.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("excel.csv", "\ufeff" + CLEAN.replace("\n", ",\r\n") + ",,,,\r\n\r\n", {}),
        ("spaced.csv", CLEAN.replace(",", " , ").replace("é", "e\u0301").replace("ä", "a\u0308"), {}),
        ("unbroken.csv", CLEAN.replace("é b", "é\xa0b", 3), {}),
        (
            "german.csv",
            rows().to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
            {"separator": ";", "decimal": ",", "encoding": "cp1252"},
        ),
        ("semicolons.csv", "Messung 3, Halle B\n\n" + rows().to_csv(index=False, sep=";", decimal=","), {}),
        ("tabs.tsv", CLEAN.replace(",", "\t"), {}),
        ("titled.csv", "label,,,\nExported:,today,,\n" + CLEAN + "\n1,2,3,Total\nSource: the lab\n", {}),
        ("joined.csv", CLEAN.replace("007\n", "007\nz,b,länge,label\n", 1), {}),
        ("rows.jsonl", rows().to_json(orient="records", lines=True), {}),
        ("rows.parquet", rows().to_parquet(), {}),
        ("typeset.csv", CLEAN.replace(",-", ",\N{MINUS SIGN}"), {}),
        ("book.xlsx", workbook(), {}),
        ("unicode.txt", CLEAN.replace(",", "\t").encode("utf-16"), {"separator": "tab", "encoding": "utf-16"}),
        ("capitals.csv", CLEAN.replace("label", "Label"), {}),
        ("packed.csv.gz", gzip.compress(CLEAN.encode()), {}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_an_export_is_read_as_the_clean_file(tmp_path, name, content, flags):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = Table.read(tmp_path / name, TableFormat(**flags), ["label"])
    assert table.labels("label").tolist() == rows()["label"].tolist()
    pd.testing.assert_frame_equal(table.numbers(["z", "b", "länge"]), rows().drop(columns="label"))


def test_the_order_of_the_columns_and_ignored_ones_change_no_result(fit):
    moved = rows().iloc[:, ::-1].assign(who="Ann").to_csv(index=False, sep=";")
    assert fit("moved.csv", moved, "--ignore", "who")["final"] == fit("clean.csv", CLEAN)["final"]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", [], "Cannot read"),
        ("a,label\n", [], "no rows"),
        ("a:label\n1:x\n2:y\n", [], "--separator"),
        ("a,label\n1,x\n2,5,y\n", [], "row 2 of t.csv has too many cells"),
        ('a,label\n1,"x\n2,y\n', [], "quotes"),
        ("a;label\n1;x\n2,500;y\n", [], "'2,500' in the column 'a': give --decimal ,"),
        ("a;label\n1;x\n2.500;y\n", [], "'2.500' in the column 'a': give --decimal ."),
        (CLEAN, ["--encoding", "klingon"], "--encoding"),
        ("a,label\n1,é\n2,y\n".encode("cp1252"), [], "--encoding"),
        ("a;label\n1;x\n2,5;y\n", ["--decimal", "."], "row 2 of t.csv has '2,5' in the column 'a'"),
        ("a;label\n1.234;x\n2,5;y\n", ["--separator", ";", "--decimal", ","], "'1.234'"),
        ("a,label\ninf,x\n2,y\n", [], "'inf'"),
        ("a,label\n1,x\n2,\n", [], "row 2 of t.csv has no 'label'"),
        ("a,a,label\n1,2,x\n2,3,y\n", [], "more than one column called 'a'"),
        (",a,label\n0,2,x\n1,3,y\n", [], "no name"),
        ("a,class\n1,x\n2,y\n", [], "no column 'label'"),
        ("a,label\n1,x\n2,x\n", [], "two or more classes"),
        (CLEAN, ["--target", "z", "--ignore", "label"], "several rows each"),
        (CLEAN, ["--ignore", "who"], "no column 'who'"),
        (CLEAN, ["--image-shape", 2, 2], "image_shape"),
        (CLEAN, ["--separator", ";;"], "one character"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_an_unusable_table_gets_one_sentence_and_leaves_nothing(
    refused, tmp_path, monkeypatch, content, flags, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert message in refused("forest", "--data", "t.csv", *QUICK, "--output", "run", *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_gaps_and_classes_that_only_the_test_table_has_are_reported(sebow, tmp_path):
    (tmp_path / "train.csv").write_text(CLEAN + "#N/A,,TRUE,NA\n", encoding="utf-8")
    (tmp_path / "test.csv").write_text(CLEAN + "1,2,3,7\n", encoding="utf-8")
    files = ["--data", tmp_path / "train.csv", "--test", tmp_path / "test.csv", "--output", tmp_path / "run"]
    printed = sebow("forest", *files, *QUICK)
    assert "2 missing" in printed and "['7'] occur only" in printed and f"accuracy {60 / 61:.2%}" in printed


def test_a_short_row_is_refused_and_likely_slips_are_told(sebow, refused, tmp_path):
    rows = "".join(f"{row},,{('cat', 'Cat', 'dog')[row % 3]}\n" for row in range(30))
    (tmp_path / "pets.csv").write_text(f"size,empty,kind\n{rows}435,,Total\n")
    flags = ["--target", "kind", "--n-estimators", 2, "--epochs", 1, "--output", tmp_path / "run"]
    printed = sebow("forest", "--data", tmp_path / "pets.csv", *flags)
    assert all(words in printed for words in ("wholly empty, such as 'empty'", "435 Total", "2 labels differ only"))
    (tmp_path / "new.csv").write_text("size,empty,kind\n1,,\n\n2,\n")
    assert "Data row 2" in refused("predict", tmp_path / "run", tmp_path / "new.csv")


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("n", np.arange(60), True),
        ("sample", 10 * np.arange(60)[::-1], True),
        ("customerID", np.arange(60) ** 2, True),
        ("width", np.arange(60) ** 2, False),
        ("site_id", np.arange(60) // 2, False),
    ],
)
def test_a_column_that_numbers_the_rows_is_left_out_with_a_line(fit, tmp_path, caplog, name, values, is_id):
    fit("sorted.csv", rows().sort_values("label").assign(**{name: values}).to_csv(index=False))
    features = BackpropForestClassifier.load(tmp_path / "sorted.csv-run").feature_names_in_
    assert (name not in features) == (f"Left out {name!r}" in caplog.text) == is_id
