"""What is decoded, what leaves a test figure, and what only looks alike."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

import timm_sebow
from timm_sebow.data import decoding, pictures
from timm_sebow.data.ahead import ahead
from timm_sebow.data.appearance import with_scans
from timm_sebow.data.augmentation import Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.copies import Seen, look_alike_figures
from timm_sebow.data.sources import load_data
from timm_sebow.data.subjects import find_subjects
from timm_sebow.runs.findings import _duplicates

TINY = {"width": 4, "topology": [[0]], "epochs": 1}


@pytest.fixture
def washers(tmp_path):
    """40 training and 20 test parts in one of two places under one camera. Each has its own speck."""
    for part in range(60):
        picture = Image.new("RGB", (32, 32), "grey")
        left = 2 + 8 * (part // 2 % 2)
        ImageDraw.Draw(picture).ellipse((left, 6, left + 20, 26), outline="white", width=5)
        picture.putpixel((part % 30, part // 30), (100, 100, 100))
        folder = tmp_path / "washers" / ("train" if part < 40 else "test") / ("good", "bad")[part % 2]
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{part}.png")
    return tmp_path / "washers"


def test_only_the_same_bytes_or_pixels_leave_the_figures_and_look_alikes_get_a_line(washers, tmp_path):
    shutil.copy(washers / "train/good/0.png", washers / "test/good/copy.png")
    Image.open(washers / "train/good/2.png").save(washers / "test/good/pixels.bmp")
    Image.effect_noise((32, 32), 80).save(washers / "test/good/other.png")
    result = timm_sebow.train(washers, **TINY, output=tmp_path / "run")
    final = result.metrics["final"]
    assert (final["images"], final["copies_left_out"]) == (21, 2)
    assert final["look_alikes"]["images"] > 0
    assert "of the 21 images look like training images" in str(result)
    assert timm_sebow.evaluate(result.folder, washers)["look_alikes"]["images"] == final["look_alikes"]["images"]


def test_the_second_figure_is_that_of_the_other_images(washers, tmp_path):
    Image.effect_noise((32, 32), 80).save(washers / "test/good/other.png")
    train, test = with_scans(load_data(str(washers))).splits.values()
    Seen.of(train).save(tmp_path)
    right = torch.arange(21) < 20
    assert look_alike_figures(tmp_path, test, right, None)["look_alikes"] == {"images": 20, "accuracy_without": 0}


def test_stated_subjects_win_over_likeness(washers, tmp_path):
    rows = [f"{path.relative_to(washers)},{path.stem}" for path in washers.rglob("*.png")]
    (washers / "parts.csv").write_text("\n".join(["file,part_id", *rows]))
    train, test = with_scans(load_data(str(washers))).splits.values()
    assert len(set(find_subjects(train))) == 40
    Seen.of(train).save(tmp_path)
    assert look_alike_figures(tmp_path, test, torch.ones(20, dtype=torch.bool), None) == {}


def test_parts_under_one_camera_are_no_near_duplicates(washers):
    assert _duplicates(load_data(str(washers)), None) == []
    shutil.copy(washers / "train/bad/1.png", washers / "test/bad/0.png")
    assert _duplicates(load_data(str(washers)), None) == [(("test", 0), ("train", 0))]


def test_the_first_format_of_seen_still_knows_a_file_by_its_bytes(washers, tmp_path):
    train = load_data(str(washers)).splits["train"]
    tensors = {name: tensor for name, tensor in vars(Seen.of(train)).items() if name != "pixel_digests"}
    save_file(tensors, tmp_path / "seen.safetensors", {"format_version": "1"})
    assert Seen.load(tmp_path).copies_in(train).all()


def test_a_run_decodes_each_image_once(washers, monkeypatch):
    decoded = Counter()
    decode = decoding.decode
    for module in (decoding, pictures):
        monkeypatch.setattr(module, "decode", lambda file, *more: decoded.update([file["path"]]) or decode(file, *more))
    monkeypatch.setattr("timm_sebow.runs.remembering.MOST_FOR_CONTRAST", 1)
    timm_sebow.train(washers, **TINY)
    assert (len(decoded), decoded.total()) == (60, 60 + 1)


@pytest.mark.parametrize("size", [(3, 32, 32), (3, 20, 20), (1, 32, 32)])
def test_kept_pixels_give_the_batches_that_the_files_do(washers, size):
    config = {"input_size": size, "interpolation": "bicubic", "crop_pct": 1.0, "crop_mode": "squash"}
    data = load_data(str(washers))
    kept, read = (open_sets(source, config, 0, False)["train"] for source in (with_scans(data, 10**6), data))
    request = Request(torch.arange(40))
    assert torch.equal(next(kept.batches([request]))[0], next(read.batches([request]))[0])


def test_small_images_are_decoded_without_threads(washers, monkeypatch):
    asked = []
    monkeypatch.setattr(decoding, "ahead", lambda function, items, threads: asked.append(threads) or [])
    train = load_data(str(washers)).splits["train"]
    for side in (32, 224):
        list(decoding.Reader(side).read("train", train, np.asarray))
    assert asked == [0, torch.get_num_threads()]


def test_threads_work_ahead_and_keep_the_order():
    items = iter(range(10))
    results = ahead(str, items, threads=2, lead=4)
    assert (next(results), next(items)) == ("0", 5)
    assert list(results) == list("12346789")


def test_fit_measures_with_workers_by_default(mothers, washers, monkeypatch):
    asked = []
    monkeypatch.setattr("timm_sebow.data.batches.ahead", lambda *given: asked.append(given[2]) or ahead(*given))
    timm_sebow.fit(washers, looks="test_resnet.r160_in1k@32", tune=False)
    assert asked and all(asked)
