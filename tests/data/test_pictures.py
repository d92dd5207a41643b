import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

import timm_sebow
from timm_sebow.data import batches
from timm_sebow.data.augmentation import Augmentation, Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.pictures import Preprocessing, data_config, decode
from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError

CONFIG = {"input_size": (3, 32, 32), "interpolation": "bicubic", "crop_pct": 0.875, "crop_mode": "center"}
CONFIG |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
TINY = {"width": 8, "epochs": 4, "batch_size": 16, "topology": [[0]]}


def photo(size):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.BICUBIC)


@pytest.mark.parametrize("size", [(500, 333), (333, 500), (3001, 2049), (37, 36), (9, 5)])
def test_a_path_a_picture_and_timms_transform_give_the_same_input(tmp_path, size):
    photo(size).save(tmp_path / "photo.jpg")
    expected = timm.data.create_transform(**CONFIG)(Image.open(tmp_path / "photo.jpg"))
    for image in (tmp_path / "photo.jpg", Image.open(tmp_path / "photo.jpg")):
        torch.testing.assert_close(Preprocessing(CONFIG)(image), expected, atol=2.1 / 255, rtol=0)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_every_form_of_one_image_gives_the_same_input_in_any_thread(tmp_path, mode):
    picture = photo((50, 40)).convert(mode)
    picture.save(tmp_path / "photo.png")
    content = (tmp_path / "photo.png").read_bytes()
    read_already = io.BytesIO(content)
    read_already.read()
    preprocessing = Preprocessing(CONFIG)
    with (tmp_path / "photo.png").open("rb") as file, ThreadPoolExecutor(4) as pool:
        forms = [content, bytearray(content), read_already, file, pil_to_tensor(picture), np.asarray(picture)]
        inputs = list(pool.map(preprocessing, forms))
    assert all(torch.equal(tensor, preprocessing(tmp_path / "photo.png")) for tensor in inputs)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (b"", "empty"),
        (b"no picture", "^Cannot read the image: not in a format"),
        (io.StringIO("text"), "'rb'"),
        (torch.zeros(40, 50, 3, dtype=torch.uint8), r"tensor \[C, H, W\].*\[40, 50, 3\]"),
        (torch.zeros(3, 40, 50, dtype=torch.int64), "int64"),
        (7, "not int"),
    ],
)
def test_what_is_no_image_is_refused_plainly(image, message):
    with pytest.raises(InputError, match=message):
        Preprocessing(CONFIG)(image)


def test_a_long_strip_is_never_enlarged_whole(monkeypatch):
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda self, size, *more: sizes.append(size) or resize(self, size, *more)
    )
    assert Preprocessing(CONFIG)(Image.new("RGB", (20_000, 1))).shape == (3, 32, 32) and sizes == [(32, 32)]


def test_a_photo_past_pillows_limit_is_read_and_one_past_ours_is_refused_plainly(tmp_path, monkeypatch):
    photo((300, 200)).save(tmp_path / "photo.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode({"path": tmp_path / "photo.jpg"}).size == (300, 200) and Image.MAX_IMAGE_PIXELS == 100
    monkeypatch.setattr("timm_sebow.data.pictures.MAX_PIXELS", 100)
    with pytest.raises(InputError, match="megapixels"):
        Preprocessing(CONFIG)(tmp_path / "photo.jpg")


@pytest.mark.parametrize(("top", "kind"), [(4095, np.uint16), (1, np.float32)])
def test_deep_images_get_one_range_that_is_saved_with_the_model(tmp_path, top, kind):
    generator = np.random.default_rng(0)
    for name, level in {"dim": 0.2, "bright": 0.8}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(20):
            pixels = top * np.clip(level + generator.normal(0, 0.05, (16, 16)), 0, 1)
            Image.fromarray(pixels.astype(kind)).save(tmp_path / "data" / name / f"{index}.tiff")
    model = timm_sebow.train(tmp_path / "data", **TINY).model
    assert data_config(model)["pixel_range"] == (0, top)
    assert np.asarray(timm_sebow.explain(model, tmp_path / "data" / "dim" / "0.tiff").picture).mean() == pytest.approx(
        51, abs=3
    )


def test_one_channel_trains_and_predicts(colours):
    model = timm_sebow.train(colours, model="test_resnet", model_kwargs={"in_chans": 1}, epochs=1).model
    assert model.in_chans == 1 and timm_sebow.predict(model, colours / "red" / "0.png")[0].label


def test_photos_get_the_same_random_crops_from_memory_as_from_the_disk(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        for index in range(3):
            photo((120, 80)).save(tmp_path / name / f"{index}.png")
    data, request = load_data(str(tmp_path)), Request(torch.arange(6), Augmentation(False, 0, 0.3, True), seed=1)
    kept = open_sets(data, CONFIG, 0, False, crops=True)["train"]
    monkeypatch.setattr(batches, "MEMORY_LIMIT", 0)
    streamed = open_sets(data, CONFIG, 1, False, crops=True)["train"]
    ((ours, _),), ((theirs, _),) = (each.batches([request]) for each in (kept, streamed))
    assert torch.equal(ours, theirs) and len(ours.flatten(1).unique(dim=0)) == 6
    assert timm_sebow.train(tmp_path, **TINY | {"epochs": 1}, workers=0).metrics["recipe"]["crops"]

    workers = streamed.loader._iterator._workers
    (tmp_path / "a" / "1.png").unlink()
    with pytest.raises(InputError, match=r"^\S+1\.png can no longer be read[^\n]*$"):
        list(streamed.batches([request]))
    assert streamed.loader._iterator._workers is workers


def test_every_splits_unreadable_images_are_named_at_once_or_skipped(tmp_path, make_classes, sebow, refused):
    for split in ("train", "test"):
        make_classes(tmp_path / "data" / split, {"a": 10, "b": 10}, seed=len(split))
        (tmp_path / "data" / split / "a" / f"bad-{split}.png").write_text("no picture")
    command = ["train", "--data", tmp_path / "data", "--width", 4, "--epochs", 1, "--output", tmp_path / "run"]
    line = refused(*command)
    assert "bad-train.png" in line and "bad-test.png" in line
    printed = sebow(*command, "--skip-unreadable")
    assert "Skipped 2 unreadable" in printed and "Classes: a 10, b 10." in printed
