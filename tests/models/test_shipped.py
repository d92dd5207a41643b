import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file
from timm.data import resolve_model_data_config

import timm_sebow
from timm_sebow.models.shipped import WEIGHTS

RECORDS = Path(__file__).parents[2] / "records"
NAMES = sorted(folder.name for folder in RECORDS.iterdir())


def test_every_pretrained_name_has_a_record():
    assert NAMES and sorted(timm.list_pretrained("sebow*")) == NAMES


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("inference", ["multi_path", "single_path"])
def test_it_gives_its_recorded_outputs(name, inference):
    recorded = load_file(RECORDS / name / "outputs.safetensors")
    tree = timm.create_model(name, pretrained=True, inference=inference).eval()
    torch.testing.assert_close(tree(recorded["images"].float()), recorded[inference], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_it_branches_and_its_card_states_its_record(name):
    final = json.loads((RECORDS / name / "record.json").read_text())["final"]
    card = (WEIGHTS / name / "README.md").read_text()
    assert f"{final['accuracy_single_path']:.2%}" in card
    assert sum(share >= 0.05 for share in final["leaf_traffic"]) >= 2


@pytest.mark.parametrize("name", NAMES)
def test_it_explains_itself_without_its_tag(name):
    tree = timm.create_model(name.partition(".")[0], pretrained=True)
    explained = timm_sebow.explain(tree, torch.randn(resolve_model_data_config(tree)["input_size"])).to_dict()
    assert explained["label"] in tree.pretrained_cfg["label_names"]
    assert 0 < explained["route"][-1]["traffic"] < 1


@pytest.mark.parametrize("name", NAMES)
def test_its_weights_fit_the_name_built_without_them(name):
    new = timm.create_model(name.partition(".")[0], checkpoint_path=WEIGHTS / name / "model.safetensors")
    assert new.topology == timm.create_model(name, pretrained=True).topology


@pytest.mark.parametrize("name", NAMES)
def test_other_classes_and_channels_keep_the_learners(name):
    whole = timm.create_model(name, pretrained=True)
    tuned = timm.create_model(name, pretrained=True, num_classes=37, in_chans=1).eval()
    assert tuned(torch.randn(2, 1, 32, 32)).shape == (2, 37)
    torch.testing.assert_close(tuned.learners[1:].state_dict(), whole.learners[1:].state_dict())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("change", [{"topology": [[0], [0], [0]]}, {"width": 16}, {"width": 16, "num_classes": 3}])
def test_its_weights_are_refused_by_another_architecture(name, change):
    with pytest.raises(ValueError, match="do not fit"):
        timm.create_model(name, pretrained=True, **change)
