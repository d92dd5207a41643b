import json

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from timm_sebow.data.sources import load_data
from timm_sebow.data.splits import Data, Split
from timm_sebow.runs.photo_index import FILE_NAME, PhotoIndex, Place, similar_photos

FEATURES = torch.eye(6)


def index_of(data, features=FEATURES):
    rows = torch.arange(len(features))
    return PhotoIndex.of(data, torch.zeros(features.shape[1]), rows, [features])


def save_as_version_1(index, data, folder):
    train = data.splits["train"]
    paths = [None if file["bytes"] else file["path"] for file in train.images[:]["image"]]
    digests = [None if path else digest.hex() for path, digest in zip(paths, train.digests, strict=True)]
    about = {"format_version": 1, "source": list(index.source), "paths": paths, "digests": digests}
    tensors = {name: index.tensors[name] for name in ("centre", "projection", "codes", "labels")}
    save_file(tensors, folder / FILE_NAME, {"about": json.dumps(about)})


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["folder", "parquet"])
def test_the_nearest_image_is_found_by_an_index_of_any_version(tmp_path, kind, version):
    source = tmp_path / "data"
    paths = [source / "aé"[row // 3] / f"{row} ソ.png" for row in range(6)]
    for row, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (40 * row, 0, 0)).save(path)
    if kind == "parquet":
        source = tmp_path / "data.parquet"
        columns = {"image": [path.read_bytes() for path in paths], "label": list("aaaééé")}
        datasets.Dataset.from_dict(columns).to_parquet(source)
    data = load_data(str(source))
    index = index_of(data)
    if version == 1:
        save_as_version_1(index, data, tmp_path)
    else:
        index.save(tmp_path)

    for row in (0, 4):
        nearest = similar_photos(tmp_path, FEATURES[row], data.class_names, None)[0]
        assert nearest.file == (str(paths[row]) if kind == "folder" else f"row {row}")
        assert (nearest.label, nearest.picture.getpixel((0, 0))) == ("aé"[row // 3], (40 * row, 0, 0))


def test_more_paths_than_a_safetensors_header_holds_are_saved(tmp_path):
    # As many bytes as a million ordinary paths.
    paths = [f"/{'x' * 100_000}/{row}.jpg" for row in range(1010)]
    data = Data("many", {"train": Split.of(paths, np.zeros(len(paths)))}, ["a"])
    index_of(data, features=torch.randn(len(paths), 2)).save(tmp_path)
    assert PhotoIndex.load(tmp_path).place(1009) == Place(paths[-1], True)
