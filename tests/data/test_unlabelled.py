"""Sources that are read for their images alone."""

from functools import partial

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError, NoLabelsError

NAMES = [f"IMG_{row}.jpg" for row in range(4)]
load_unlabelled = partial(load_data, ignore_labels=True)


def write(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())
    return [str(root / name) for name in names]


def sizes(data):
    assert len(data.class_names) == 1
    return {name: len(split) for name, split in data.splits.items()}


@pytest.mark.parametrize("kind", ["folder", "list", "paths", "pictures", "frame", "dataset", "parquet"])
def test_a_source_with_no_labels_says_so_and_is_read_without_them(tmp_path, kind):
    paths = write(tmp_path / "photos", NAMES)
    if kind == "list":
        (tmp_path / "photos" / "list.txt").write_text("\n".join(NAMES))
        write(tmp_path / "photos", ["unlisted.jpg"])
    frame = pd.DataFrame({"image": paths})
    frame.to_parquet(tmp_path / "table.parquet")
    source = {
        "folder": str(tmp_path / "photos"),
        "list": str(tmp_path / "photos" / "list.txt"),
        "paths": paths,
        "pictures": [Image.new("RGB", (4, 4))] * 4,
        "frame": frame,
        "dataset": datasets.Dataset.from_dict({"image": paths}),
        "parquet": str(tmp_path / "table.parquet"),
    }[kind]
    with pytest.raises(NoLabelsError):
        load_data(source)
    assert sizes(load_unlabelled(source)) == {"train": 4}


def test_all_images_are_read_whatever_their_labels_but_for_masks(tmp_path):
    write(tmp_path, ["cat/1.jpg", "cat/1_mask.png", "test_tubes/2.jpg", "no_label/3.jpg", "4.jpg"])
    (tmp_path / "tags.csv").write_text("file,labels\n1.jpg,a\n2.jpg,b\n3.jpg,a;b\n")
    assert sizes(load_unlabelled(str(tmp_path))) == {"train": 4}
    with pytest.raises(InputError) as raised:
        load_data(str(tmp_path))
    assert not isinstance(raised.value, NoLabelsError)


def test_stated_splits_and_subjects_are_kept(tmp_path):
    write(tmp_path, [*(f"train/{name}" for name in NAMES), "test/IMG_9.jpg"])
    table = pd.DataFrame({"file": NAMES, "patient_id": list("aabc"), "is_valid": [0, 0, 0, 1]})
    table.to_csv(tmp_path / "about.csv", index=False)
    data = load_unlabelled(str(tmp_path))
    assert sizes(data) == {"train": 3, "validation": 1, "test": 1}
    kept = data.splits["train"].select(np.array([True, False, True]))
    taught = kept.with_labels(np.array([7, 8]))
    assert (taught.labels.tolist(), taught.subjects.tolist()) == (
        [7, 8],
        data.splits["train"].subjects[[0, 2]].tolist(),
    )

    before = data.fingerprint()
    (tmp_path / "train" / NAMES[0]).write_bytes(b"another picture")
    assert load_unlabelled(str(tmp_path)).fingerprint() != before


def test_a_list_that_names_a_missing_image_stops_the_run(tmp_path):
    write(tmp_path, NAMES[:3])
    (tmp_path / "list.txt").write_text("\n".join(NAMES))
    with pytest.raises(InputError, match=r"Row 4 .*--skip-unreadable"):
        load_unlabelled(str(tmp_path / "list.txt"))
    assert sizes(load_unlabelled(str(tmp_path / "list.txt"), skip_unreadable=True)) == {"train": 3}
