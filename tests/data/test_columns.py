import io
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from timm_sebow.data.pictures import decode
from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError

CIFAR10 = Path(__file__).parents[3] / "shared" / "data" / "cifar10"


def png(shade):
    file = io.BytesIO()
    Image.new("L", (4, 4), shade).save(file, "PNG")
    return file.getvalue()


def table(**columns):
    count = len(next(iter(columns.values())))
    features = datasets.Features(
        picture=datasets.Image(), **{name: datasets.ClassLabel(names=["z", "a"]) for name in columns}
    )
    return datasets.Dataset.from_dict({"picture": [{"bytes": png(row)} for row in range(count)], **columns}, features)


def test_a_parquet_folder_keeps_its_class_order_and_drops_an_unlabelled_test_split(tmp_path):
    for split, labels in {"train": [0, 1, 1], "valid": [1], "test": [-1, -1]}.items():
        table(kind=labels).to_parquet(tmp_path / "set" / "data" / f"{split}-00000-of-00001.parquet")
    data = load_data(str(tmp_path / "set"))
    assert data.class_names == ["z", "a"]
    assert {name: split.labels.tolist() for name, split in data.splits.items()} == {
        "train": [0, 1, 1],
        "validation": [1],
    }
    assert decode(data.splits["train"].images[2]["image"]).getpixel((0, 0)) == (2, 2, 2)


@pytest.mark.parametrize("labels", [["10", "2", "10"], [10, 2, 10]])
def test_parquet_written_without_datasets(tmp_path, labels):
    pq.write_table(pa.table({"Image": [png(0), png(1), png(2)], "label": labels}), tmp_path / "mine.parquet")
    data = load_data(str(tmp_path / "mine.parquet"))
    assert (data.class_names, data.splits["train"].labels.tolist()) == (["2", "10"], [1, 0, 1])
    assert decode(data.splits["train"].images[1]["image"]).getpixel((0, 0)) == (1, 1, 1)


def test_two_label_columns_need_a_choice(tmp_path):
    table(fine=[0, 1], coarse=[1, 1]).to_parquet(tmp_path / "set" / "train.parquet")
    with pytest.raises(InputError, match=r"--label-column.*'fine'"):
        load_data(str(tmp_path / "set"))
    assert load_data(str(tmp_path / "set"), label_column="coarse").splits["train"].labels.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image": [b"", b""], "label": [0.5, 1.0]}, "one class per image"),
        ({"image": [b"", b""], "label": [[0, 1], [1]]}, "Row 0 .* one class only"),
        ({"image": [1, 2], "label": [0, 1]}, "does not hold images"),
        ({"text": ["a", "b"], "label": [0, 1]}, "--image-column"),
    ],
)
def test_unusable_tables_are_refused_with_the_cause(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "train.parquet")
    with pytest.raises(InputError, match=message):
        load_data(str(tmp_path / "train.parquet"))


def test_a_damaged_parquet_file_is_refused(tmp_path):
    (tmp_path / "train.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(InputError, match="Cannot load"):
        load_data(str(tmp_path / "train.parquet"))


@pytest.mark.parametrize(
    ("source", "hub_id", "columns"),
    [("cifar100", "uoft-cs/cifar100", ["coarse_label", "fine_label"]), ("someone/pets", "someone/pets", ["breed"])],
)
def test_presets_and_hub_ids_go_to_datasets(monkeypatch, source, hub_id, columns):
    hub = {hub_id: {"train": table(**{name: [0, 0] for name in columns} | {columns[-1]: [1, 0]})}}
    monkeypatch.setattr(datasets, "load_dataset", lambda path, **kwargs: hub[path])
    assert load_data(source).splits["train"].labels.tolist() == [1, 0]


@pytest.mark.skipif(not CIFAR10.is_dir(), reason="no local copy of CIFAR-10")
def test_cifar10():
    data = load_data(str(CIFAR10)).for_training(0)
    assert {name: len(split) for name, split in data.splits.items()} == {
        "train": 45000,
        "validation": 5000,
        "test": 10000,
    }
    assert data.class_names[:2] == ["airplane", "automobile"]


def test_a_frame_and_pairs_share_their_classes():
    frame = pd.DataFrame({"path": ["a.png", "b.png", "c.png"], "label": [10, None, 2]})
    data = load_data({"train": frame, "test": [(png(0), 10)]})
    assert (data.class_names, data.splits["test"].labels.tolist()) == (["2", "10"], [1])


def test_the_splits_classes_are_matched_by_name():
    test = table(kind=[0, 1]).cast_column("kind", datasets.ClassLabel(names=["a", "z"]))
    data = load_data({"train": table(kind=[0, 1]), "test": test})
    assert (data.class_names, data.splits["test"].labels.tolist()) == (["z", "a"], [1, 0])


def test_the_label_of_a_pair_is_a_class_whatever_it_says():
    names = ["?", "fox", "red", "red fox", "red wine", "wine"]
    assert load_data([(png(0), name) for name in names]).class_names == names


@pytest.mark.parametrize("second", ["test.parquet", "train-2.parquet"])
@pytest.mark.parametrize("card", ["", "---\nlicense: mit\n---\n"])
def test_each_parquet_file_has_its_own_class_names(tmp_path, second, card):
    table(kind=[0, 0]).to_parquet(tmp_path / "set" / "train-1.parquet")
    table(kind=[0]).cast_column("kind", datasets.ClassLabel(names=["a", "z"])).to_parquet(tmp_path / "set" / second)
    if card:
        (tmp_path / "set" / "README.md").write_text(card)
    assert named_labels(load_data(str(tmp_path / "set"))) == ["z", "z", "a"]


def named_labels(data):
    return [data.class_names[label] for split in data.splits.values() for label in split.labels]


class Reversed(ImageFolder):
    def __getitem__(self, row):
        image, number = super().__getitem__(row)
        return image, 2 - number


def test_a_torch_data_set_is_read_as_its_own_items_give_it(tmp_path, make_classes):
    root = make_classes(tmp_path / "one", {"deer": 1, "fox": 1, "hare": 1})
    renamed = ImageFolder(root, target_transform=lambda number: 2 - number)
    assert named_labels(load_data(renamed)) == ["2", "1", "0"]  # Its `classes` are those of the old numbers.
    renamed.classes = ["third", "second", "first"]
    assert named_labels(load_data(renamed)) == ["first", "second", "third"]
    assert named_labels(load_data(ImageFolder(root, target_transform=torch.tensor))) == ["deer", "fox", "hare"]
    assert load_data(Reversed(root)).splits["train"].labels.tolist() == [2, 1, 0]

    black = load_data(ImageFolder(root, loader=lambda path: Image.new("RGB", (2, 2)))).splits["train"]
    assert decode(black.images[0]["image"]).size == (2, 2)

    other = ImageFolder(make_classes(tmp_path / "two", {"ant": 1, "fox": 1}))
    joined = Subset(ImageFolder(root), [2, 1]) + other
    assert named_labels(load_data(Subset(joined, [0, 1, 2]))) == ["hare", "fox", "ant"]


def test_a_streaming_data_set_and_a_gated_one_are_refused_as_such(monkeypatch):
    with pytest.raises(InputError, match="without streaming=True"):
        load_data({"train": table(kind=[0, 1]).to_iterable_dataset()})

    def gated(path, **options):
        raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{path}' is a gated dataset on the Hub.")

    monkeypatch.setattr(datasets, "load_dataset", gated)
    with pytest.raises(InputError, match="it is gated, so accept its terms"):
        load_data("imagenet")
