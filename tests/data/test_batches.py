import multiprocessing

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps

from timm_sebow.data import batches
from timm_sebow.data.augmentation import Augmentation, Request, cut_out
from timm_sebow.data.batches import ImageSet, open_sets
from timm_sebow.data.decoding import Reader
from timm_sebow.data.pictures import decode
from timm_sebow.data.sources import load_data
from timm_sebow.errors import InputError

CONFIG = {"input_size": (3, 16, 16), "interpolation": "bilinear", "crop_pct": 1.0, "crop_mode": "center"}
GREY = np.arange(96, dtype=np.uint8).reshape(8, 12) * 2


def read(path):
    return np.asarray(decode({"bytes": None, "path": str(path)}))


def in_memory(split, crops=False):
    images = ImageSet(split, CONFIG, crops=crops)
    images.load("train", Reader(16), progress=False)
    return images


def only(images, request):
    ((pixels, _),) = images.batches([request])
    return pixels


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16"])
def test_every_colour_mode_gives_the_same_picture(tmp_path, mode):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / "image.tiff")
    assert np.array_equal(read(tmp_path / "image.tiff"), np.dstack([GREY] * 3))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "image.png", exif=exif)
    assert np.array_equal(read(tmp_path / "image.png")[..., 0], GREY)


def test_a_black_drawing_on_a_transparent_ground_stays_visible(tmp_path):
    ImageOps.expand(Image.new("RGBA", (1, 1), "black"), 1, (0, 0, 0, 0)).save(tmp_path / "image.png")
    assert read(tmp_path / "image.png")[1, :, 0].tolist() == [255, 0, 255]


@pytest.mark.parametrize("limit", [0, 10**9])
def test_every_unreadable_image_is_named_up_front(tmp_path, make_classes, monkeypatch, limit):
    monkeypatch.setattr(batches, "MEMORY_LIMIT", limit)
    make_classes(tmp_path, {"a": 3, "b": 3})
    (tmp_path / "a" / "cut.png").write_bytes((tmp_path / "a" / "0.png").read_bytes()[:200])
    (tmp_path / "b" / "empty.jpg").touch()
    with pytest.raises(InputError, match=r"2 image.*cut\.png.*empty\.jpg"):
        open_sets(load_data(str(tmp_path)), CONFIG, workers=0, progress=False)


def test_memory_and_streamed_sets_evaluate_the_same_pixels(tmp_path, make_classes):
    make_classes(tmp_path, {"wide": 2}, size=(20, 50))
    make_classes(tmp_path, {"small": 2}, size=(9, 5))
    split, request = load_data(str(tmp_path)).splits["train"], Request(torch.arange(4))
    pixels = only(in_memory(split), request)
    assert (pixels.shape, pixels.dtype) == ((4, 3, 16, 16), torch.uint8)
    assert torch.equal(pixels, only(ImageSet(split, CONFIG, workers=0), request))


def test_a_streamed_batch_depends_on_its_seed_and_not_on_the_workers(colours):
    split = load_data(str(colours)).splits["train"]
    request = Request(torch.arange(8), Augmentation(flip=True, shift=2, min_crop=0.3, alternate=True), seed=5)
    here = only(ImageSet(split, CONFIG, workers=0), request)
    assert torch.equal(here, only(ImageSet(split, CONFIG, workers=2), request))
    assert not torch.equal(here, only(ImageSet(split, CONFIG, workers=0), request._replace(seed=6)))


def test_streaming_starts_no_process_which_would_run_an_unguarded_script_again(colours):
    images = ImageSet(load_data(str(colours)).splits["train"], CONFIG, workers=2)
    requests = [Request(rows) for rows in torch.arange(110).split(10)]
    before = multiprocessing.active_children()
    for request, (pixels, _) in zip(requests, images.batches(requests), strict=True):
        assert multiprocessing.active_children() == before
        assert torch.equal(pixels, only(images, request))


def test_flips_alternate_between_epochs_unless_they_are_off(colours):
    images, rows = in_memory(load_data(str(colours)).splits["train"]), torch.arange(6)
    first, second = (only(images, Request(rows, Augmentation(True, 0, 1, True), epoch)) for epoch in (0, 1))
    assert torch.equal(first, second.flip(3))
    assert torch.equal(only(images, Request(rows, Augmentation(False, 0, 1, True), 1)), only(images, Request(rows)))


def test_each_image_gets_a_shift_of_its_own_within_the_limit(colours):
    images, rows = in_memory(load_data(str(colours)).splits["train"]), torch.zeros(200).long()
    padded = torch.nn.functional.pad(only(images, Request(rows[:1]))[0], (1, 1, 1, 1))
    shifts = {padded[:, top : top + 16, left : left + 16].numpy().tobytes() for top in range(3) for left in range(3)}
    assert {
        image.numpy().tobytes() for image in only(images, Request(rows, Augmentation(False, 1, 1, False)))
    } == shifts


def test_a_large_jpeg_decoded_at_reduced_scale_gives_nearly_the_same_input(tmp_path):
    (tmp_path / "a").mkdir()
    Image.effect_mandelbrot((1600, 1200), (-2, -1, 1, 1), 50).convert("RGB").save(tmp_path / "a" / "photo.jpg")
    images = in_memory(load_data(str(tmp_path)).splits["train"])
    full = timm.data.create_transform(**CONFIG, use_prefetcher=True)(Image.open(tmp_path / "a" / "photo.jpg"))
    assert (only(images, Request(torch.tensor([0])))[0].int() - full).abs().max() <= 2


def test_cutout_paints_one_square_in_each_image():
    images = torch.zeros(200, 3, 16, 16, dtype=torch.uint8)
    painted = cut_out(images, 6, torch.Generator().manual_seed(0)) == 128
    rows, columns = painted[:, 0].any(2).sum(1), painted[:, 0].any(1).sum(1)
    assert torch.equal(painted.sum((1, 2, 3)), 3 * rows * columns)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (3, 6, 3, 6)
