"""The names by which a model's classes are matched to the data's."""

import json
import shutil

import pytest
import timm
import torch
from timm.data import ImageNetInfo

import timm_sebow
from timm_sebow.core.imagenet import imagenet_names, synsets
from timm_sebow.runs.matching import class_numbers

HUB_NAMES = ImageNetInfo().label_descriptions()
HUB_NAMES[517] = "crane2"
SPELLINGS = {"short": imagenet_names(), "wordnet": synsets(), "hub": HUB_NAMES}


@pytest.mark.parametrize("data", SPELLINGS)
@pytest.mark.parametrize("model", SPELLINGS)
def test_imagenets_classes_match_however_they_are_called(model, data):
    assert class_numbers(SPELLINGS[data][::-1], SPELLINGS[model]).tolist() == list(range(1000))[::-1]


def test_a_crane_alone_is_neither_the_bird_nor_the_machine():
    assert class_numbers(["crane", "n99999999", "Goldfish"], imagenet_names()).tolist() == [-1, -1, 1]


def test_folders_of_wordnet_ids_are_evaluated(make_classes, tmp_path):
    model = timm.create_model("test_resnet", num_classes=3)
    model.pretrained_cfg |= {"label_names": ["tench", "other", "goldfish"], "input_size": (3, 32, 32)}
    data = make_classes(tmp_path / "data", {"n01440764": 2, "n01443537": 3})
    assert timm_sebow.evaluate(model, data)["per_class_images"] == [2, 0, 3]


@pytest.mark.parametrize(
    ("label_names", "expected"),
    [({"2": "c", "0": "a", "1": "b"}, {"a", "b", "c"}), ({"2": "c", "0": "a"}, {"a", "1", "c"}), ({"3": "d"}, None)],
)
def test_label_names_may_be_a_dict(branching, tree, varied_images, tmp_path, label_names, expected):
    folder = shutil.copytree(branching, tmp_path / "tree")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"label_names": label_names}))
    if expected is None:
        with pytest.raises(ValueError, match="label_names"):
            timm_sebow.predict(folder, varied_images[:1])
        return
    (answer,) = timm_sebow.predict(folder, varied_images[:1], top=3)
    with torch.no_grad():
        best = int(tree(varied_images[:1]).argmax())
    assert set(answer.probabilities) == expected and answer.label == label_names.get(str(best), str(best))
