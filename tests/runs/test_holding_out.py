"""What `search` and `train` judge on."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import timm_sebow
from timm_sebow.config.shared import DataConfig
from timm_sebow.data.folds import held_out_share
from timm_sebow.data.sources import load_data
from timm_sebow.runs import holding_out
from timm_sebow.runs.inputs import with_validation

SUBJECTS = 20
SHOTS = 4


def shots_of_one_subject(generator, count):
    scene = Image.fromarray(generator.integers(0, 256, (6, 6, 3), dtype=np.uint8)).resize((26, 26), Image.BICUBIC)
    for _ in range(count):
        left, top = generator.integers(0, 3, 2)
        pixels = np.asarray(scene.crop((left, top, left + 24, top + 24))) * generator.uniform(0.8, 1)
        yield Image.fromarray(pixels.astype(np.uint8))


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    """Two classes that nothing tells apart, of subjects that were each shot several times, and each file's subject."""
    root = tmp_path_factory.mktemp("data") / "repeated"
    generator = np.random.default_rng(0)
    subject_of = {}
    for subject in range(2 * SUBJECTS):
        folder = root / "ab"[subject % 2]
        folder.mkdir(parents=True, exist_ok=True)
        for shot in shots_of_one_subject(generator, SHOTS):
            name = f"{generator.bytes(6).hex()}.png"
            shot.save(folder / name)
            subject_of[name] = subject
    return root, subject_of


def names(split):
    return [file["path"].rpartition("/")[2] for file in split.sample(len(split))]


def subjects_by_split(data, subject_of):
    return [{subject_of[name] for name in names(data.splits[split])} for split in ("train", "validation")]


def test_no_subject_is_on_both_sides_though_only_the_pictures_show_them(repeated):
    root, subject_of = repeated
    data = with_validation(load_data(str(root)), DataConfig(validation_share=0.25))
    train, validation = subjects_by_split(data, subject_of)
    assert train.isdisjoint(validation)
    assert len(validation) == pytest.approx(SUBJECTS / 2, abs=3)
    assert set(data.splits["validation"].labels) == {0, 1}


def test_a_run_claims_nothing_for_learning_its_subjects_by_heart(repeated, caplog, tmp_path):
    with caplog.at_level("INFO", "timm_sebow"):
        result = timm_sebow.train(
            repeated[0], width=16, topology=[[0]], epochs=8, validation_share=0.4, flip=False, output=tmp_path
        )
    assert "160 images show about" in caplog.text
    assert timm_sebow.evaluate(tmp_path, repeated[0], split="train")["accuracy_single_path"] > 0.9
    final = result.metrics["final"]
    assert final["accuracy_single_path"] < 0.7
    sampling = result.metrics["validation_error"]
    assert sampling["subjects"] < final["images"] / 3
    assert sampling["standard_error"] > 1.2 * 0.5 / final["images"] ** 0.5
    assert f"images show {sampling['subjects']} subjects, so on new ones" in str(result)


def test_resuming_and_evaluating_keep_the_split_though_other_subjects_would_be_found(repeated, tmp_path, monkeypatch):
    settings = {"width": 4, "topology": [[0]], "epochs": 1, "output": tmp_path}
    first = timm_sebow.train(repeated[0], **settings).metrics
    shutil.rmtree(tmp_path / "tree")
    monkeypatch.setattr(holding_out, "find_subjects", lambda split: np.arange(len(split)))
    assert timm_sebow.train(repeated[0], **settings).metrics["final"] == first["final"]
    again = timm_sebow.evaluate(tmp_path, repeated[0], split="validation")
    assert again["images"] == first["final"]["images"]
    assert again["loss"] == pytest.approx(first["final"]["loss"], abs=1e-4)


@pytest.mark.parametrize("most_compared", [0, 1000])
def test_stated_subjects_stay_together_even_among_too_many_images_to_compare(
    colours, tmp_path, monkeypatch, most_compared
):
    monkeypatch.setattr(holding_out, "MOST_COMPARED", most_compared)
    paths = sorted(shutil.copytree(colours, tmp_path / "data").glob("*/*.png"))
    rows = [f"{path.parent.name}/{path.name},{path.parent.name},{int(path.stem) % 10}" for path in paths]
    (tmp_path / "data" / "labels.csv").write_text("\n".join(["file,label,patient_id", *rows]))
    data = with_validation(load_data(str(tmp_path / "data")), DataConfig())
    train, validation = subjects_by_split(data, {path.name: int(path.stem) % 10 for path in paths})
    assert validation and train.isdisjoint(validation)


def test_a_given_validation_split_serves_without_its_copies_of_training_images(colours, make_classes, tmp_path):
    shutil.copytree(colours, tmp_path / "train")
    make_classes(tmp_path / "val", {"red": 4, "green": 4, "blue": 4}, seed=1)
    shutil.copy(colours / "red" / "7.png", tmp_path / "val" / "red" / "copy.png")
    data = with_validation(load_data(str(tmp_path)), DataConfig())
    assert (len(data.splits["train"]), len(data.splits["validation"])) == (110, 12)
    assert "copy.png" not in names(data.splits["validation"])


def test_a_validation_split_of_nothing_but_copies_is_replaced(colours, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(colours, tmp_path / split)
    data = with_validation(load_data(str(tmp_path)), DataConfig())
    assert len(data.splits["train"]) + len(data.splits["validation"]) == 110
    assert set(data.splits["train"].digests).isdisjoint(data.splits["validation"].digests)


def test_with_one_subject_a_class_validation_is_said_to_mean_little(colours, tmp_path, caplog):
    for name in ("red", "blue"):
        (tmp_path / name).mkdir()
        for index in range(5):
            shutil.copy(colours / name / "0.png", tmp_path / name / f"{index}.png")
    result = timm_sebow.train(tmp_path, width=4, epochs=1)
    assert "says nothing of new ones" in caplog.text
    assert str(result).startswith("There is no estimate") and "%" not in str(result)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1), st.floats(0.01, 0.99), st.integers(0, 9))
def test_any_share_holds_out_whole_subjects_and_leaves_every_class_to_learn(images, share, seed):
    labels, subjects = np.array(images).T
    held = held_out_share(labels, subjects, share, seed)
    assert set(subjects[held]).isdisjoint(subjects[~held])
    assert set(labels[~held]) == set(labels)


@pytest.mark.parametrize("change", ["subjects", "the end of a file"])
def test_a_finished_run_refuses_changed_data(make_classes, tmp_path, change):
    data = make_classes(tmp_path / "data", {"red": 4, "green": 4}, size=(180, 180))
    Image.effect_noise((180, 180), 50).convert("RGB").save(data / "red" / "0.bmp")
    settings = {"width": 4, "topology": [[0]], "epochs": 1, "img_size": 16, "flip": False, "output": tmp_path / "run"}
    timm_sebow.train(data, **settings)
    if change == "subjects":
        rows = [f"{file},{file.stem}" for file in data.glob("*/*")]
        (data / "people.csv").write_text("\n".join(["file,patient_id", *rows]))
    else:
        picture = Image.open(data / "red" / "0.bmp")
        picture.putpixel((0, 0), (1, 2, 3))  # A BMP ends with its top row.
        picture.save(data / "red" / "0.bmp")
    with pytest.raises(ValueError, match="other images, classes, splits or subjects"):
        timm_sebow.train(data, **settings)
