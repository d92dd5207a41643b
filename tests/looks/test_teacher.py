import argparse
import json
import shutil
import zlib

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.data import resolve_model_data_config
from torchvision.transforms.v2.functional import rgb_to_grayscale

import timm_sebow
from timm_sebow.benchmark import teaching
from timm_sebow.data.pictures import Preprocessing, data_config
from timm_sebow.data.sources import load_data
from timm_sebow.looks.agreement import lowest_safe
from timm_sebow.looks.backbones import Look
from timm_sebow.looks.candidates import Candidate
from timm_sebow.looks.mothers import classifier_of
from timm_sebow.looks.policy import POLICY
from timm_sebow.looks.settings import FitConfig
from timm_sebow.looks.teacher_classes import find_labels, read_for_teacher
from timm_sebow.runs.matching import renumbered
from timm_sebow.runs.saved.checkpoints import load_checkpoint
from timm_sebow.serving.exports.samples import Sampler
from timm_sebow.serving.settings import ExportConfig

NAMES = ["red", "green", "blue", "yellow"]
LOOK = "test_resnet.r160_in1k@32"
PREPARED = {"input_size": (3, 96, 96), "crop_pct": 0.8, "mean": (0.4, 0.4, 0.4), "std": (0.3, 0.3, 0.3)}


@pytest.fixture(scope="module")
def new_images(make_classes, tmp_path_factory):
    return make_classes(tmp_path_factory.mktemp("new"), dict.fromkeys(NAMES, 6), seed=1)


def inputs_of(model, folder):
    prepare = Preprocessing(data_config(model))
    return torch.stack([prepare(file) for name in NAMES for file in sorted((folder / name).iterdir())])


@pytest.fixture(scope="module")
def teacher(new_images):
    """It pools in its own way, and its head was replaced by hand, with a regression on the four colours."""
    torch.manual_seed(1)
    model = timm.create_model("test_resnet", global_pool="max", pretrained_cfg_overlay=PREPARED).eval()
    with torch.no_grad():
        features = model.forward_head(model.forward_features(inputs_of(model, new_images)), pre_logits=True)
    centred = features - features.mean(0)
    kernel = centred @ centred.T
    targets = 8 * torch.eye(4).repeat_interleave(6, 0)
    model.reset_classifier(4, "max")
    model.fc.weight.data = torch.linalg.solve(kernel + 0.1 * kernel.diag().mean() * torch.eye(24), targets).T @ centred
    model.fc.bias.data = -model.fc.weight.data @ features.mean(0)
    model.pretrained_cfg["label_names"] = NAMES
    return model


@pytest.fixture(scope="module")
def unlabelled(make_classes, tmp_path_factory):
    """It has no yellow."""
    folder = tmp_path_factory.mktemp("unlabelled")
    for file in make_classes(tmp_path_factory.mktemp("sorted"), dict.fromkeys(NAMES[:3], 24)).glob("*/*"):
        shutil.copy(file, folder / f"{zlib.crc32(file.read_bytes()):08x}.png")
    return folder


@pytest.fixture(scope="module")
def taught(teacher, unlabelled, random_mothers, tmp_path_factory):
    with random_mothers():
        output = tmp_path_factory.mktemp("taught")
        return timm_sebow.fit(unlabelled, teacher=teacher, agreement=0.9, looks=LOOK, tune=False, output=output)


@torch.no_grad()
def test_the_tree_takes_the_teachers_input_and_at_one_gives_its_answers(taught, teacher, new_images):
    tree = timm.create_model(f"local-dir:{taught.folder / 'tree'}", pretrained=True, threshold=1).eval()
    assert json.dumps(resolve_model_data_config(tree)) == json.dumps(resolve_model_data_config(teacher))
    assert tree.pretrained_cfg["label_names"] == NAMES
    images = inputs_of(teacher, new_images)
    torch.testing.assert_close(tree(images), teacher(images).log_softmax(1), atol=1e-3, rtol=1e-3)


def test_the_promise_is_stated_and_agreement_is_not_called_accuracy(taught):
    record = taught.metrics["imitation"]
    assert record["lower_bound"] >= 0.9 and record["accuracy"] is None
    assert taught.metrics["final"]["macs_single_path"] < record["teacher_macs"] / 2
    card = (taught.folder / "tree" / "README.md").read_text()
    for text in (str(taught), card, (taught.folder / "report.html").read_text()):
        assert "at least 90% of new images" in text and "agreement with the teacher" in text
    assert "type: accuracy" not in card


@torch.no_grad()
def test_a_class_that_the_folder_lacks_goes_to_the_teacher(taught, new_images):
    predictions = timm_sebow.predict(taught.model, new_images / "yellow")
    assert {prediction.label for prediction in predictions} == {"yellow"}
    assert "no image like this one" in str(timm_sebow.explain(taught.folder, new_images / "yellow" / "0.png"))

    images = inputs_of(taught.model, new_images)
    output, taken = taught.model.route(images)
    assert (taken[:18] == 0).float().mean() > 0.6
    torch.testing.assert_close(taught.model.trace_answer(images).output, output, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.jit.script(taught.model)(images), output, atol=1e-4, rtol=1e-4)


def test_int8_takes_unlabelled_images_and_claims_no_accuracy_on_them(taught, unlabelled):
    config = ExportConfig(model=taught.model, int8=True, data=unlabelled)
    samples = Sampler(config, taught.model, data_config(taught.model)).for_int8()
    assert len(samples.calibration) and len(samples.judged) and not samples.judged.held_out


def test_a_checkpoint_of_train_py_gets_its_names_and_both_accuracies_from_labels(
    teacher, mothers, make_classes, sebow, tmp_path
):
    order = torch.tensor(sorted(range(4), key=NAMES.__getitem__))
    state = {name: tensor[order] if "fc." in name else tensor for name, tensor in teacher.state_dict().items()}
    flags = argparse.Namespace(model="test_resnet", gp="max", **PREPARED)
    torch.save({"state_dict": state, "args": flags}, tmp_path / "best.pth.tar")
    make_classes(tmp_path / "data" / "train", dict.fromkeys(NAMES, 10))
    make_classes(tmp_path / "data" / "test", dict.fromkeys(NAMES, 2), seed=2)
    given = ["--teacher", tmp_path / "best.pth.tar", "--agreement", 0.8, "--looks", LOOK, "--tune", "yes"]
    printed = sebow("fit", "--data", tmp_path / "data", *given, "--flip", "no", "--output", tmp_path / "run")
    assert "By the labels of 8 test images, the tree is right for 100.0% and the teacher for 100.0%" in printed
    config = (tmp_path / "run" / "tree" / "config.json").read_text()
    assert json.loads(config)["label_names"] == sorted(NAMES)
    assert "best.pth" not in config + (tmp_path / "run" / "tree" / "README.md").read_text()


def test_a_pretrained_teacher_has_imagenets_names_and_students_with_their_own_heads(mothers, unlabelled):
    result = timm_sebow.fit(unlabelled, teacher="test_resnet.r160_in1k@64", agreement=0.8, looks=LOOK, tune=False)
    assert result.metrics["class_names"][:2] == ["tench", "goldfish"]
    assert result.metrics["imitation"]["looks"] == [f"{LOOK} (own head)", "test_resnet.r160_in1k@64 (own head)"]


def test_what_cannot_be_promised_is_said_plainly(teacher, unlabelled, mothers, taught, tmp_path):
    with pytest.raises(ValueError, match=r"72 images are too few .* takes 114 images"):
        timm_sebow.fit(unlabelled, teacher=teacher, looks=LOOK, output=tmp_path / "run")
    with pytest.raises(ValueError, match="No saving is possible"):
        timm_sebow.fit(unlabelled, teacher=teacher, agreement=0.9, looks="test_resnet@128", output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    other = timm.create_model("test_resnet", num_classes=4, pretrained_cfg_overlay=PREPARED)
    with pytest.raises(ValueError, match="--teacher was"):
        timm_sebow.fit(unlabelled, teacher=other, agreement=0.9, looks=LOOK, tune=False, output=taught.folder)


def test_a_teacher_that_no_look_can_learn_stays_alone(unlabelled, mothers):
    model = timm.create_model("test_resnet", num_classes=60, pretrained_cfg_overlay=PREPARED).eval()
    with torch.no_grad():  # It knows each image by heart, and gives hardly two the same class.
        prepare = Preprocessing(data_config(model))
        images = torch.stack([prepare(file) for file in sorted(unlabelled.iterdir())[:60]])
        features = model.forward_head(model.forward_features(images), pre_logits=True)
    model.fc.weight.data = torch.linalg.pinv(features.double()).T.float().contiguous()
    model.fc.bias.data.zero_()
    result = timm_sebow.fit(unlabelled, teacher=model, agreement=0.9, looks=LOOK, tune=False)
    assert "No saving is possible" in str(result) and len(result.model.looks) == 1


def test_the_promise_holds_in_nine_draws_of_ten_even_for_an_overconfident_look():
    sureness = torch.rand(5000) ** 0.1
    is_right = torch.rand(5000) < sureness**3
    agrees = torch.stack([is_right | (sureness <= threshold) for threshold in POLICY.teacher_thresholds]).double()
    broken = 0
    for rows in torch.randint(5000, (30, 200)):
        chosen = lowest_safe(agrees[:, rows].mean(1).tolist(), 200, 0.9)
        assert POLICY.teacher_thresholds[chosen] < 0.99
        broken += agrees[chosen].mean() < 0.9
    assert broken <= 3


@pytest.mark.parametrize("prepared", [{"crop_mode": "border"}, {"interpolation": "nearest"}])
def test_the_teacher_is_shown_the_pixels_of_timms_own_transform(prepared, mothers, make_classes, tmp_path, monkeypatch):
    data = make_classes(tmp_path / "data", {"red": 6, "green": 6}, size=(70, 210))
    Image.open(data / "red" / "0.png").resize((2100, 1400), Image.NEAREST).save(data / "red" / "large.jpg")
    teacher = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=PREPARED | prepared)
    shown, features = {}, Candidate.features

    def noting(self, pixels, accelerator):
        shown.setdefault(self.key, []).append(pixels)
        return features(self, pixels, accelerator)

    monkeypatch.setattr(Candidate, "features", noting)
    tree = timm_sebow.fit(data, teacher=teacher, agreement=0.05, looks=LOOK, tune=False).model
    transform = timm.data.create_transform(**resolve_model_data_config(teacher), use_prefetcher=True)
    files = sorted(data.glob("*/*"))
    expected = torch.stack([transform(Image.open(file)) for file in files])
    predicted_from = [Preprocessing(data_config(tree)).pixels(Image.open(file)) for file in files]
    assert len(shown) == 2
    for pixels in (*map(torch.cat, shown.values()), torch.stack(predicted_from)):
        assert (pixels.float() - expected).abs().max() <= (0 if "interpolation" in prepared else 3)


def test_the_log_says_what_was_assumed_of_a_teacher(tmp_path, colours, caplog):
    caplog.set_level("INFO", "timm_sebow")
    last, averaged = (timm.create_model("test_resnet").state_dict() for _ in range(2))
    torch.save({"state_dict": last, "state_dict_ema": averaged}, tmp_path / "last.pth")
    checkpoint = load_checkpoint(f"test_resnet:{tmp_path / 'last.pth'}")
    torch.testing.assert_close(checkpoint.model.state_dict(), averaged)
    read_for_teacher(FitConfig(data=colours, teacher=checkpoint), None)
    assert all(said in caplog.text for said in ("(EMA)", "by default, at 160 pixels", "assumed to be ImageNet's"))


def test_an_int8_file_is_said_not_to_keep_the_promise(taught, unlabelled, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("timm_sebow.serving.exports.exporting._onnx", lambda *_: b"")  # It takes many seconds.
    for int8 in (False, True):
        timm_sebow.export(taught.model, tmp_path / f"{int8}.onnx", int8=int8, data=unlabelled)
        assert ("does not hold for an int8 file" in caplog.text) == int8


def test_bare_weights_need_their_architecture(tmp_path):
    model = timm.create_model("test_vit", num_classes=3, img_size=64).eval()
    save_file(model.state_dict(), tmp_path / "own.safetensors")
    with pytest.raises(ValueError, match="put the architecture first"):
        load_checkpoint(tmp_path / "own.safetensors")
    look, backbone = classifier_of(load_checkpoint(f"test_vit:{tmp_path / 'own.safetensors'}@64"))
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(backbone(images)[:, -look.classes :], model(images))


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_a_grey_teacher_gives_its_own_answers_for_rgb_images(architecture, tmp_path):
    model = timm.create_model(architecture, num_classes=3, in_chans=1).eval()
    save_file(model.state_dict(), tmp_path / "own.safetensors")
    timm.models.save_for_hf(model, tmp_path / "saved", safe_serialization=True, model_args={"in_chans": 1})
    images = torch.randn(2, 3, 160, 160)
    expected = model(rgb_to_grayscale(images))
    for source in (model, f"{architecture}:{tmp_path / 'own.safetensors'}", tmp_path / "saved"):
        look, backbone = classifier_of(load_checkpoint(source))
        assert len(look.mean) == 3 and len(set(look.mean)) == len(set(look.std)) == 1
        torch.testing.assert_close(backbone(images)[:, -3:], expected, atol=1e-3, rtol=1e-3)


def test_a_grey_teacher_that_standardises_its_weights_is_refused():
    with pytest.raises(ValueError, match="cannot be made to take RGB"):
        load_checkpoint(timm.create_model("test_nfnet", num_classes=3, in_chans=1))


def test_a_model_that_timm_could_not_build_again_is_refused():
    model = timm.create_model("test_resnet", num_classes=3)
    model.act1 = torch.nn.Tanh()
    with pytest.raises(ValueError, match="does not answer as timm's test_resnet"):
        classifier_of(load_checkpoint(model))


def test_a_file_that_needs_code_is_not_loaded(tmp_path):
    torch.save(timm.create_model("test_resnet"), tmp_path / "whole.pth")
    with pytest.raises(ValueError, match="without running code"):
        load_checkpoint(f"test_resnet:{tmp_path / 'whole.pth'}")


@pytest.mark.parametrize("arguments", [{"checkpoint_path": "other.pth"}, {"pretrained": True}, {"act_layer": {}}, 3])
def test_a_saved_look_cannot_tell_timm_what_to_load(arguments):
    with pytest.raises(ValueError, match="argument"):
        Look.resolve(Look.resolve(LOOK).to_json() | {"arguments": arguments})


def test_a_tree_inherits_from_a_checkpoint_and_takes_its_normalisation(make_classes, tmp_path):
    mother = timm.create_model(
        "test_resnet", num_classes=3, pretrained_cfg_overlay=PREPARED | {"input_size": (3, 32, 32)}
    )
    timm.models.save_for_hf(mother, tmp_path / "secret", safe_serialization=True)
    data = make_classes(tmp_path / "data", {"red": 8, "green": 8})
    settings = {"topology": [[0], [0]], "epochs": 1, "lr": 1e-9, "flip": False, "output": tmp_path / "run"}
    tree = timm_sebow.train(data, mother=tmp_path / "secret", inherit=True, **settings).model
    assert tuple(tree.pretrained_cfg["mean"]) == PREPARED["mean"]
    torch.testing.assert_close(next(tree.learners.parameters()), next(mother.parameters()), atol=1e-4, rtol=0)
    assert all(b"secret" not in file.read_bytes() for file in (tmp_path / "run" / "tree").iterdir())


def test_a_checkpoint_serves_as_a_look(teacher, make_classes, tmp_path):
    result = timm_sebow.fit(make_classes(tmp_path, {"red": 6, "green": 6}), looks=[teacher], tune=False)
    assert result.model.looks[0].mean == PREPARED["mean"]
    torch.testing.assert_close(result.model.viewers[0].mother.layer1.state_dict(), teacher.layer1.state_dict())


def test_the_benchmark_finds_no_broken_promise_where_looks_agree(taught, teacher, new_images, monkeypatch):
    monkeypatch.setattr(teaching, "DRAWS", 2)
    data = load_data(str(new_images))
    split = renumbered(data.splits["train"], data.class_names, taught.model)
    agreement, accuracy, macs, broken = teaching.compare_answers(taught.model, teacher, split, 200)
    assert agreement.ours == accuracy.ours == accuracy.theirs == [100]
    assert macs.to_json()["ratio"] > 1.5
    assert broken.ours == [0]


def test_labels_that_cannot_be_read_are_not_dropped_in_silence(make_classes, tmp_path, caplog):
    data = make_classes(tmp_path / "data", {"red": 3, "green": 3})
    (data / "labels.csv").write_text("file,label\n")
    assert not find_labels(FitConfig(data=data), None, None, None).by_digest
    assert "the labels cannot be read" in caplog.text and "labels.csv" in caplog.text
