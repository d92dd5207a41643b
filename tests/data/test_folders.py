import shutil
import unicodedata
from collections import Counter

import pytest
from PIL import Image

from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError


def contents(data):
    return {name: Counter(data.class_names[label] for label in split.labels) for name, split in data.splits.items()}


@pytest.mark.parametrize(
    "names", [["car", "train"], ["test", "test_tube", "train", "zebra"], ["2", "10"], ["=1+1", "a [b]*", "żółw"]]
)
def test_any_class_name_is_a_class_in_natural_order(tmp_path, make_classes, names):
    make_classes(tmp_path, dict.fromkeys(names, 3))
    (tmp_path / names[0] / "0.png").rename(tmp_path / names[0] / "test_1.png")
    data = load_data(str(tmp_path))
    assert data.class_names == names
    assert contents(data) == {"train": dict.fromkeys(names, 3)}


def test_other_files_are_ignored_and_all_images_are_found(tmp_path, make_classes):
    make_classes(tmp_path, {"a": 2, "b": 2, ".thumbnails": 1, "__MACOSX/a": 1})
    make_classes(tmp_path, {"b/2019/summer": 1})
    (tmp_path / "empty").mkdir()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    for name in ("a/.DS_Store", "a/._0.png", "a/Thumbs.db", "b/notes.txt", "metadata.csv", "index.parquet"):
        (tmp_path / name).write_text("not an image")
    for name in ("a/UPPER.JPG", "a/x.WebP", "a/y.tiff", "cover.png"):
        Image.new("RGB", (9, 30)).save(tmp_path / name)
    data = load_data(str(tmp_path))
    assert contents(data) == {"train": {"a": 5, "b": 3}}
    assert "cover.png" in data.notes[0]


def test_split_folders_with_a_class_missing_from_validation_and_an_unlabelled_test(tmp_path, make_classes):
    make_classes(tmp_path / "Train", {"ant": 3, "café": 5, "dog": 2})
    make_classes(tmp_path / "val", {unicodedata.normalize("NFD", "Café"): 1, "dog": 2})
    make_classes(tmp_path, {"test": 2})
    data = load_data(str(tmp_path)).for_training(seed=0)
    assert contents(data) == {"train": {"ant": 3, "café": 5, "dog": 2}, "validation": {"café": 1, "dog": 2}}
    assert "test" in data.notes[0]


def test_tiny_imagenets_layout(tmp_path, make_classes):
    make_classes(tmp_path, {"train/n01/images": 2, "train/n02/images": 2, "val/images": 3, "test/images": 1})
    rows = [f"{index}.png\t{name}\t0\t0\t9\t9\n" for index, name in enumerate(["n02", "n01", "n02"])]
    (tmp_path / "val" / "val_annotations.txt").write_text("".join(rows))
    (tmp_path / "train" / "n01" / "n01_boxes.txt").write_text("0.png\t0\t0\t9\t9\n1.png\t1\t2\t8\t7\n")
    data = load_data(str(tmp_path))
    assert contents(data) == {"train": {"n01": 2, "n02": 2}, "validation": {"n01": 1, "n02": 2}}
    assert data.splits_from == "the folders' names"


def test_validation_is_a_seeded_stratified_share_that_leaves_every_class_an_image(tmp_path, make_classes):
    data = load_data(str(make_classes(tmp_path, {"many": 50, "two": 2, "one": 1})))

    def paths(seed, split):
        return {file["path"] for file in data.for_training(seed).splits[split].images[:]["image"]}

    assert contents(data.for_training(0))["validation"] == {"many": 5, "two": 1}
    assert paths(0, "validation") == paths(0, "validation") != paths(1, "validation")
    assert len(paths(0, "train") | paths(0, "validation")) == 53
    assert len(paths(0, "train")) == 47


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "no images"),
        ({".": 3}, "no classes"),
        ({"only": 3}, "two classes"),
        ({"a": 1, "b": 1}, "validation"),
        ({"train": 2, "test": 2}, "no class folders"),
        ({"train/a": 2, "train/b": 2, "car": 2}, "split or a class"),
        ({"train/a": 2, "train/b": 2, "val/c": 1}, "'c' has validation images but no training"),
        ({"train/a": 2, "train/b": 2, "val/a": 1, "valid/a": 1}, "two validation folders"),
        ({"test/a": 2, "test/b": 2}, "no training split"),
    ],
)
def test_unusable_folders_are_refused_with_the_cause(tmp_path, make_classes, counts, message):
    with pytest.raises(InputError, match=message):
        load_data(str(make_classes(tmp_path, counts))).for_training(0)


def test_a_local_folder_wins_over_a_preset_of_its_name(tmp_path, colours, monkeypatch):
    shutil.copytree(colours, tmp_path / "cifar10")
    monkeypatch.chdir(tmp_path)
    assert load_data("cifar10").class_names == ["blue", "green", "red"]
