from dataclasses import replace

import datasets
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import timm_sebow
from timm_sebow.data import subjects
from timm_sebow.data.appearance import HASH_LENGTH, empty_scan
from timm_sebow.data.copies import Seen
from timm_sebow.data.sources import load_data
from timm_sebow.data.splits import Split, number_of


def test_among_very_many_images_only_the_repeats_are_joined(monkeypatch):
    monkeypatch.setattr(subjects, "CELL", 256)
    codes = torch.nn.functional.normalize(torch.randn(50_000, 64))
    codes[-100:] = codes[:100]
    clusters = subjects._clusters(codes, 0.7)
    assert (clusters[-100:] == clusters[:100]).all()
    assert len(np.unique(clusters)) > 49_850


def test_more_strangers_are_not_more_often_taken_for_one_subject(monkeypatch):
    monkeypatch.setattr(subjects, "CELL", 512)
    monkeypatch.setattr(subjects, "STANDS_OUT", 0)

    def share_joined(count):
        codes = torch.nn.functional.normalize(torch.randn(count, 150))
        return 1 - len(np.unique(subjects._clusters(codes, 0.3))) / count

    assert share_joined(8000) <= share_joined(1000)


def test_named_groups_are_not_joined_for_the_little_that_their_images_share():
    """Clips 2i and 2i + 1 were shot in like light. That is a part of each frame, but most of a clip's mean."""
    clips = torch.arange(200).repeat_interleave(8)
    width = HASH_LENGTH + 256
    parts = torch.randn(100, width)[clips // 2], torch.randn(200, width)[clips], torch.randn(len(clips), width)
    appearances = torch.nn.functional.normalize(0.7 * parts[0] + 0.4 * parts[1] + parts[2])
    files = [{"path": f"clip{clip}_{frame}.png", "bytes": b"%d" % frame} for frame, clip in enumerate(clips.tolist())]
    split = Split(datasets.Dataset.from_dict({"image": files}), (clips % 2).numpy())
    scan = empty_scan(split, None)
    scan.hashes[:], scan.colours[:] = appearances.split([HASH_LENGTH, 256], 1)
    scan.pixel_digests.random_()
    found = subjects.find_subjects(replace(split, scan=scan))
    assert len(np.unique(found)) == 200


LOOK = "test_resnet.r160_in1k@32"
TINY = {"width": 4, "topology": [[0]], "epochs": 1, "flip": False}


def film(root, name, classes=3, clips=1, frames=20):
    """A camera pans across a scene for each clip, so its first and last frames have nothing in common."""
    generator = np.random.default_rng(0)
    for label, clip in np.ndindex(classes, clips):
        scene = Image.fromarray(generator.integers(256, size=(5, 15, 3), dtype=np.uint8)).resize(
            (96, 32), Image.BICUBIC
        )
        for frame in range(frames):
            path = root / name(f"c{label}", clip, frame)
            path.parent.mkdir(parents=True, exist_ok=True)
            scene.crop((2 * frame, 0, 2 * frame + 32, 32)).save(path)
    return root


def test_a_series_of_running_numbers_is_cut_into_its_clips(tmp_path):
    film(tmp_path, lambda label, clip, frame: f"{label}/IMG{20 * clip + frame}.png", clips=3)
    sizes = np.bincount(subjects.find_subjects(load_data(str(tmp_path)).splits["train"]))
    assert len(sizes) >= 7 and not (sizes % 20).any()  # Clips may stay joined, which is safe, but none is torn.


def test_one_clip_for_each_class_gets_no_estimate(mothers, tmp_path):
    data = film(tmp_path / "data", lambda label, clip, frame: f"{label}/frame_{frame:04}.png")
    result = timm_sebow.fit(data, looks=LOOK, output=tmp_path / "run")
    assert str(result).startswith("There is no estimate") and "%" not in str(result)
    assert "Each class</h2>" not in (result.folder / "report.html").read_text()
    assert "metrics:" not in (result.folder / "tree" / "README.md").read_text()


@pytest.mark.parametrize(("is_filled_in", "least", "most"), [(True, 30, 60), (False, 2, 2)])
def test_filled_in_forms_are_many_subjects_and_a_still_scene_is_one(tmp_path, is_filled_in, least, most):
    generator = np.random.default_rng(0)
    for kind, number in np.ndindex(2, 30):
        form = Image.fromarray(generator.integers(240, 250, (128, 128), dtype=np.uint8))
        ImageDraw.Draw(form).rectangle((10 + 60 * kind, 10, 60 + 60 * kind, 50), fill=0)
        if is_filled_in:
            ImageDraw.Draw(form).line(generator.integers(60, 125, 4).tolist(), fill=100)
        (tmp_path / str(kind)).mkdir(exist_ok=True)
        form.save(tmp_path / str(kind) / f"form_{number}.png")
    assert least <= len(set(subjects.find_subjects(load_data(str(tmp_path)).splits["train"]))) <= most


@pytest.mark.parametrize("job", ["fit", "train"])
def test_a_result_leads_with_the_clips_that_its_splits_share(mothers, sebow, tmp_path, job):
    data = tmp_path / "data"
    film(data, lambda label, clip, frame: f"{'train' if frame % 4 else 'test'}/{label}/v{clip}_{frame}.png", clips=2)
    result = getattr(timm_sebow, job)(data, output=tmp_path / "run", **({"looks": LOOK} if job == "fit" else TINY))
    count = "All" if job == "fit" else "15 of the"  # `train` holds out one clip of each class.
    lead = f"{count} 30 test images seem to show a training subject"
    assert str(result).startswith(lead) and lead in (result.folder / "report.html").read_text()
    printed = sebow("evaluate", result.folder, "--data", data / "test")
    assert printed.startswith(f"Warning: {count} 30 images seem to show a training subject")


def test_clips_that_each_split_numbers_anew_are_not_shared(tmp_path):
    film(
        tmp_path, lambda label, clip, frame: f"{('train', 'test')[clip // 2]}/{label}/v{clip % 2}_{frame}.png", clips=4
    )
    train, test = load_data(str(tmp_path)).splits.values()
    assert not Seen.of(train).subjects_in(test).any()


def test_stated_subjects_are_known_again_in_another_table(make_classes, tmp_path):
    for name, patients in {"first": "aabbccdd", "later": "xxyz" + "ad  "}.items():
        files = sorted(make_classes(tmp_path / name, {"red": 4, "green": 4}, seed=ord(name[0])).glob("*/*"))
        rows = [f"{file},{patient}" for file, patient in zip(files, patients, strict=True)]
        (tmp_path / name / "people.csv").write_text("\n".join(["file,patient_id", *rows]))
    result = timm_sebow.train(tmp_path / "first", **TINY, output=tmp_path / "run")
    trained = Seen.load(result.folder).subjects.tolist()
    shared = timm_sebow.evaluate(result.folder, tmp_path / "later")["shared_subjects"]
    assert shared["stated"] and shared["images"] == sum(number_of(name) in trained for name in "ad") > 0
