"""Data as it comes from Kaggle, Roboflow, phones and colleagues."""

import io
import shutil
import unicodedata
import zipfile
from collections import Counter

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from timm_sebow.data.audit import doubts
from timm_sebow.data.pictures import decode
from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError

SPLIT = {"train": {"daisy": 3, "roses": 2}, "test": {"daisy": 1, "roses": 2}}


def contents(data):
    return {name: Counter(data.class_names[label] for label in split.labels) for name, split in data.splits.items()}


@pytest.mark.parametrize(
    "pattern",
    [
        {"train": "training_set/{}", "test": "test_set/{}"},
        {"train": "archive/flowers/TrainData/{}", "test": "archive/flowers/Test Images/{}"},
        {"train": "seg_train/seg_train/{}", "test": "seg_test/seg_test/{}"},
        {"train": "{}/train", "test": "{}/test"},
    ],
)
def test_splits_are_known_by_decorated_names_under_wrappers_and_by_structure(tmp_path, make_classes, pattern):
    for split, counts in SPLIT.items():
        make_classes(tmp_path, {pattern[split].format(name): count for name, count in counts.items()})
    assert contents(load_data(str(tmp_path))) == SPLIT


def test_an_unlabelled_folder_beside_a_split_is_left_out_with_a_note(tmp_path, make_classes):
    data = load_data(str(make_classes(tmp_path, {"training_set/a": 2, "training_set/b": 2, "single_prediction": 1})))
    assert contents(data) == {"train": {"a": 2, "b": 2}} and "single_prediction" in data.notes[0]


def test_folders_with_the_same_subfolders_need_a_word(tmp_path, make_classes):
    make_classes(tmp_path, {"may/a": 1, "may/b": 2, "june/a": 3, "june/b": 4})
    with pytest.raises(InputError, match=r"same subfolders.*--top-folders"):
        load_data(str(tmp_path))
    assert contents(load_data(str(tmp_path), top_folders="classes")) == {"train": {"may": 3, "june": 7}}
    assert contents(load_data(str(tmp_path), top_folders="batches")) == {"train": {"a": 4, "b": 6}}


@pytest.mark.parametrize(
    "tables",
    [
        {
            "train.csv": "id,label\n0,daisy\n1,daisy\n2,daisy\n3,roses\n4,roses\n",
            "test.csv": "id,label\n0,daisy\n1,roses\n2,roses\n",
        },
        {
            "labels.csv": "\ufeffkind;File;set\r\n"
            + "".join(
                f"{kind};C:\\me\\train_images\\{row}.PNG;train\r\n"
                for row, kind in enumerate(["daisy"] * 3 + ["roses"] * 2)
            )
            + "".join(f" {kind} ;{row}.png;Test\r\n" for row, kind in enumerate(["daisy", "roses", "roses"]))
            + ";;\r\n",
            "sample_submission.csv": "id,label\n0.png,daisy\n",
        },
        {
            "train_images/_classes.csv": "filename, daisy, roses\n0.png, 1, 0\n1.png, 1, 0\n2.png, 1, 0\n"
            "3.png, 0, 1\n4.png, 0, 1\n",
            "test_images/_classes.csv": "filename, daisy, roses\n0.png, 1, 0\n1.png, 0, 1\n2.png, 0, 1\n",
        },
    ],
)
def test_flat_folders_take_their_labels_from_tables(tmp_path, make_classes, tables):
    make_classes(tmp_path, {"train_images": 5, "test_images": 3})
    for name, text in tables.items():
        (tmp_path / name).write_bytes(text.encode())
    data = load_data(str(tmp_path))
    assert contents(data) == SPLIT
    assert all("test_images" in file["path"] for file in data.splits["test"].images[:]["image"])


def test_a_zip_is_read_as_its_folder_and_anew_when_it_changes(tmp_path, make_classes):
    for counts in ({"pets/a": 2, "pets/b": 1}, {"pets/c": 1}):
        archive = shutil.make_archive(tmp_path / "pets", "zip", make_classes(tmp_path / "source", counts))
        data = load_data(archive)
    assert (data.name, contents(data)) == ("pets", {"train": {"a": 2, "b": 1, "c": 1}})
    (tmp_path / "bad.zip").write_bytes(b"PK no more")
    with pytest.raises(InputError, match="Cannot unpack"):
        load_data(str(tmp_path / "bad.zip"))


def test_paths_into_a_hub_data_sets_archive_are_read(tmp_path, colours):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.write(colours / "red" / "0.png", "red/0.png")
    table = datasets.Dataset.from_dict({"image": [f"zip://red/0.png::{tmp_path / 'data.zip'}"], "label": ["red"]})
    data = load_data(table)
    assert np.array_equal(decode(data.splits["train"].images[0]["image"]), Image.open(colours / "red" / "0.png"))
    assert len(data.fingerprint()) == 64


def write_parquet(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = io.BytesIO()
    Image.new("L", (4, 4)).save(content, "PNG")
    pq.write_table(pa.table({"image": [content.getvalue()] * len(labels), "label": labels}), path)


def test_parquet_under_brackets_and_with_several_configs(tmp_path):
    path = tmp_path / "pets [2024]" / "train.parquet"
    write_parquet(path, ["a", "b"])
    assert load_data(str(path)).class_names == load_data(str(path.parent)).class_names == ["a", "b"]

    for name in ("cats", "dogs"):
        write_parquet(tmp_path / "set" / name / "train.parquet", [name, "other"])
    configs = "".join(f"- config_name: {name}\n  data_files: {name}/*\n" for name in ("cats", "dogs"))
    (tmp_path / "set" / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    with pytest.raises(InputError, match=r"--data-config.*'cats', 'dogs'"):
        load_data(str(tmp_path / "set"))
    assert load_data(str(tmp_path / "set"), data_config="dogs").class_names == ["dogs", "other"]


def test_what_is_skipped_is_counted_by_kind(tmp_path, make_classes):
    make_classes(tmp_path, {"a": 2, "b": 2, ".22 calibre": 2})
    for name in ("no extension", "raw.CR2", "x.jpg_large"):
        (tmp_path / "a" / name).touch()
    (tmp_path / "b" / "gone.jpg").symlink_to(tmp_path / "nothing")
    (tmp_path / "a" / "other").symlink_to(tmp_path / "b")
    (tmp_path / "b" / "other").symlink_to(tmp_path / "a")
    data = load_data(str(tmp_path))
    assert contents(data) == {"train": {"a": 2, "b": 2}}
    for told in ("1 hidden", ".22 calibre", "3 file(s)", "1 link(s) to nothing", "2 link(s) to a folder"):
        assert told in " ".join(data.notes)


def test_copies_under_two_labels_are_told_and_unicode_forms_are_one_class(tmp_path, make_classes):
    make_classes(tmp_path / "train", {"café": 2, unicodedata.normalize("NFD", "café"): 1, "tea": 30})
    make_classes(tmp_path / "test", {"tea": 1}, seed=1)
    shutil.copy(tmp_path / "train" / "tea" / "2.png", tmp_path / "train" / "café" / "0.png")
    data = load_data(str(tmp_path))
    assert contents(data)["train"] == {"café": 3, "tea": 30}
    unequal, torn = doubts(data)
    assert "'tea' has 30" in unequal and "1 image(s) have two labels" in torn
