import io
import sys
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import timm
import torch
from PIL import ExifTags, Image, PngImagePlugin
from torchvision.transforms.functional import pil_to_tensor

import timm_sebow
from timm_sebow.data import batches
from timm_sebow.data.augmentation import Augmentation, Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.decoding import find_pixel_range
from timm_sebow.data.pictures import Preprocessing, data_config, decode
from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError

CONFIG = {"input_size": (3, 32, 32), "interpolation": "bicubic", "crop_pct": 0.875, "crop_mode": "center"}
CONFIG |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
TINY = {"width": 8, "epochs": 1, "batch_size": 16, "topology": [[0]]}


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


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})])
def test_a_photo_past_pillows_limit_is_read_and_one_past_ours_is_refused_plainly(tmp_path, monkeypatch, name, options):
    photo((300, 200)).save(tmp_path / name, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode({"path": tmp_path / name}).size == (300, 200) and Image.MAX_IMAGE_PIXELS == 100
    monkeypatch.setattr("timm_sebow.data.pictures.MAX_PIXELS", 100)
    with pytest.raises(InputError, match="megapixels"):
        Preprocessing(CONFIG)(tmp_path / name)


def test_heic_is_read_with_the_extra_which_other_files_do_without(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (200, 30, 30))).save(tmp_path / "IMG_1.HEIC")
    assert decode({"path": tmp_path / "IMG_1.HEIC"}).getpixel((9, 9)) == pytest.approx((200, 30, 30), abs=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"timm-sebow\[heic\]"):
        Preprocessing(CONFIG)(tmp_path / "IMG_1.HEIC")
    with pytest.raises(InputError, match="not in a format"):
        Preprocessing(CONFIG)(b"no picture")


TEN_BITS = np.random.default_rng(0).integers(1024, size=(6, 5, 3), dtype=np.uint16)
OPAQUE = np.dstack([TEN_BITS, np.full((6, 5), 65535, np.uint16)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.png", imagecodecs.png_encode(TEN_BITS)),
        ("alpha.png", imagecodecs.png_encode(OPAQUE)),
        ("a.tif", imagecodecs.tiff_encode(TEN_BITS, photometric="rgb")),
        ("lzw.tif", imagecodecs.tiff_encode(TEN_BITS, photometric="rgb", compression="lzw")),
        (
            "planes.tif",
            imagecodecs.tiff_encode(np.moveaxis(TEN_BITS, 2, 0).copy(), photometric="rgb", planarconfig="separate"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_deep_colour_keeps_its_low_bits(tmp_path, name, content):
    path = tmp_path / "a" / name
    path.parent.mkdir()
    path.write_bytes(content)
    with Image.open(path) as opened:
        for source in (str(tmp_path), [(opened, "a")]):
            assert find_pixel_range(load_data(source).splits["train"]) == (0, 1023)
        for image in (path, opened, opened):
            shown = Preprocessing(CONFIG | {"pixel_range": (0, 1023)}).picture(image)
            assert np.array_equal(shown, np.round(TEN_BITS / 1023 * 255))


def test_deep_colour_is_turned_upright_and_put_on_white():
    clear = OPAQUE.copy()
    clear[0, 0, 3] = 0
    content = imagecodecs.png_encode(clear)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
    header_end = 33
    picture = decode({"bytes": content[:header_end] + chunk.getvalue() + content[header_end:]})
    assert picture.size == (6, 5) and picture.getpixel((5, 0)) == (255, 255, 255)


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
    ((ours, _),), ((theirs, _),) = (images.batches([request]) for images in (kept, streamed))
    assert torch.equal(ours, theirs) and len(ours.flatten(1).unique(dim=0)) == 6
    assert timm_sebow.train(tmp_path, **TINY | {"epochs": 1}, workers=0).metrics["recipe"]["crops"]

    (tmp_path / "a" / "1.png").unlink()
    with pytest.raises(InputError, match=r"^\S+1\.png can no longer be read[^\n]*$"):
        list(streamed.batches([request]))


def test_every_splits_unreadable_images_are_named_at_once_or_skipped(tmp_path, make_classes, sebow, refused):
    for split in ("train", "test"):
        make_classes(tmp_path / "data" / split, {"a": 10, "b": 10}, seed=len(split))
        (tmp_path / "data" / split / "a" / f"bad-{split}.png").write_text("no picture")
    command = ["train", "--data", tmp_path / "data", "--width", 4, "--epochs", 1, "--output", tmp_path / "run"]
    line = refused(*command)
    assert "bad-train.png" in line and "bad-test.png" in line
    printed = sebow(*command, "--skip-unreadable")
    assert "Skipped 2 unreadable" in printed and "Classes: a 10, b 10." in printed


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


BANDS = np.random.default_rng(0).integers(1, 255, size=(8, 8, 13), dtype=np.uint8)
PAGE = Image.fromarray(BANDS[..., 0])
FOUR = Image.fromarray(BANDS[..., :4])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encoded(PAGE, "TIFF", save_all=True, append_images=[PAGE] * 4), "5 pages"),
        (encoded(PAGE, "TIFF", save_all=True, append_images=[PAGE], big_tiff=True), "2 pages"),
        (imagecodecs.tiff_encode(BANDS, photometric="rgb", planarconfig="contig", extrasample=0), "13 bands"),
        (encoded(Image.frombytes("RGBX", (8, 8), FOUR.tobytes()), "TIFF"), "4 bands"),
        (encoded(FOUR, "TIFF"), "fourth band"),
        (encoded(FOUR, "PNG"), "fourth band"),
        (imagecodecs.png_encode(BANDS[..., :4].astype(np.uint16) * 257), "fourth band"),
        (bytes(128) + b"DICM", "DICOM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_band_or_page_is_dropped_in_silence(content, message):
    with pytest.raises(InputError, match=message):
        Preprocessing(CONFIG)(content)


def test_a_tiff_may_have_a_preview_and_real_transparency():
    cut_out = photo((8, 8)).convert("RGBA")
    cut_out.putpixel((0, 0), (0, 0, 0, 0))
    content = encoded(cut_out, "TIFF", save_all=True, append_images=[cut_out.resize((4, 4))])
    assert decode({"bytes": content}).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("darkest", [0, 130])
def test_a_float_tensor_is_the_models_input_or_its_pixels_and_never_mistaken(darkest):
    preprocessing = Preprocessing(CONFIG | {"mean": (0.5,) * 3, "std": (0.5,) * 3})
    pixels = pil_to_tensor(photo((32, 32))).clamp(min=darkest)
    prepared = preprocessing(pixels)
    assert torch.equal(preprocessing(prepared), prepared) and torch.equal(preprocessing(pixels / 255), prepared)
    for unclear in (pixels.float(), torch.rand(3, 32, 32)):
        with pytest.raises(InputError, match="has not been normalised"):
            preprocessing(unclear)


def test_a_compiled_model_predicts_as_the_one_inside_does(tree):
    picture = photo((16, 16))
    assert timm_sebow.predict(torch.compile(tree, backend="eager"), picture) == timm_sebow.predict(tree, picture)
