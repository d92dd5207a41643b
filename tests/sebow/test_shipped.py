import json
import re
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from timm.data import resolve_model_data_config
from timm.models import generate_default_cfgs

import timm_sebow
from timm_sebow.core.hierarchy import Hierarchy
from timm_sebow.core.imagenet import imagenet_names
from timm_sebow.core.shipped import CARDS, WEIGHTS
from timm_sebow.core.topology import Topology
from timm_sebow.runs.reports.traffic import Traffic
from timm_sebow.sebow import pretrained as shipped

NAMES = sorted(path.parent.name for path in WEIGHTS.glob("*/model.safetensors"))


def test_every_pretrained_name_has_one_card_picture_and_record():
    with_cards = sorted(folder.name for folder in CARDS.iterdir())
    assert sorted(timm.list_pretrained("sebow*")) == with_cards == sorted([*NAMES, "sebow_look_tree.in1k"])
    for name in with_cards:
        assert {path.name for path in (CARDS / name).iterdir()} >= {"README.md", "tree.svg", "record.json"}
    for name in NAMES:
        assert {path.name for path in (WEIGHTS / name).iterdir()} == {"config.json", "model.safetensors"}


def test_more_tags_leave_a_name_meaning_cifar10_and_bring_their_own_shape(monkeypatch):
    config = json.loads((WEIGHTS / "sebow_b_vgg13.cifar10" / "config.json").read_text())
    other = config | {"model_args": config["model_args"] | {"width": [8] * 4, "topology": [[0], [0], [0, 0, 0]]}}
    tags = {"birds": other, "cifar100": other, "cifar10": config}
    monkeypatch.setattr(shipped, "_CONFIGS", {f"sebow_b_vgg13.{tag}": saved for tag, saved in tags.items()})
    registered = generate_default_cfgs(shipped.shipped_cfgs())["sebow_b_vgg13"]
    assert registered.default_with_tag[0] == "cifar10"

    cfg = replace(registered.cfgs["cifar100"], tag="cifar100")
    assert len(timm.create_model("sebow_b_vgg13", pretrained_cfg=cfg).solvers) == 3


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_its_recorded_outputs(name):
    recorded = load_file(CARDS / name / "outputs.safetensors")
    tree = timm.create_model(name, pretrained=True).eval()
    for inference in ("multi_path", "single_path"):
        tree.set_inference(inference)
        torch.testing.assert_close(tree(recorded["images"].float()), recorded[inference], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_it_branches_and_its_card_states_its_record(name):
    record = json.loads((CARDS / name / "record.json").read_text())
    final = record["final"]
    card = (CARDS / name / "README.md").read_text()
    assert f"\n# `{name}`" in card and all(stage["command"] in card for stage in record["stages"])
    assert f"{final['accuracy_single_path']:.2%}" in card
    assert sum(share >= 0.05 for share in final["leaf_traffic"]) >= 2


@pytest.mark.parametrize("name", NAMES)
def test_it_loads_in_multi_path_inference_and_its_record_holds_no_path(name):
    assert json.loads((WEIGHTS / name / "config.json").read_text())["model_args"]["inference"] == "multi_path"
    assert not re.search(r'[" ](/|~/|[A-Z]:\\)\w', (CARDS / name / "record.json").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_the_classes_that_mostly_take_a_first_branch_are_a_group(name):
    arguments = json.loads((WEIGHTS / name / "config.json").read_text())["model_args"]
    topology = Topology(arguments["topology"])
    traffic = Traffic(topology, arguments["class_traffic"])
    branches = next(topology.children(node) for node in topology.nodes if len(topology.children(node)) > 1)
    usual = np.argmax([traffic.nodes[branch] for branch in branches], 0)
    groups = list(map(sorted, Hierarchy.from_json(arguments["hierarchy"]).members))
    for branch in range(len(branches)):
        assert np.flatnonzero((usual == branch) & (traffic.total > 0)).tolist() in groups


@pytest.mark.parametrize("name", ["sebow_a_vgg13.cifar10", "sebow_b_vgg13.cifar10"])
def test_a_distilled_trees_card_has_the_figure_without_a_teacher(name):
    run = json.loads((CARDS / name / "record.json").read_text())["one_command"]
    card = (CARDS / name / "README.md").read_text()
    assert run["command"] in card and f"{run['final']['accuracy_single_path']:.2%}" in card
    assert not {"--teacher", "--init"} & set(run["command"].split())


def test_tiny_imagenets_classes_have_readable_names():
    names = timm.get_pretrained_cfg("sebow_c_vgg13.tiny-imagenet").label_names
    assert names[0] == "goldfish" and len(set(names)) == 200 and set(names) <= set(imagenet_names())


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith(".cifar10")])
def test_it_explains_itself_without_its_tag(name):
    tree = timm.create_model(name.partition(".")[0], pretrained=True)
    assert tree.pretrained_cfg["tag"] == "cifar10"
    explained = timm_sebow.explain(tree, torch.randn(resolve_model_data_config(tree)["input_size"])).to_dict()
    assert explained["label"] in tree.pretrained_cfg["label_names"]
    assert 0 < explained["route"][-1]["traffic"] < 1


@pytest.mark.parametrize(("name", "most_params"), [("sebow_lean_vgg13", 4_200_000), ("sebow_b_vgg13", 2_800_000)])
def test_a_cifar100_tree_comes_from_one_search_from_scratch_and_keeps_its_size(name, most_params):
    (stage,) = json.loads((CARDS / f"{name}.cifar100" / "record.json").read_text())["stages"]
    assert stage["command"].startswith("sebow search --data cifar100 ")
    assert not {"--teacher", "--inherit"} & set(stage["command"].split())
    tree = timm.create_model(f"{name}.cifar100", pretrained=True)
    assert sum(weight.numel() for weight in tree.parameters()) <= most_params
    assert timm_sebow.explain(tree, torch.randn(3, 32, 32)).to_dict()["label"] in tree.pretrained_cfg["label_names"]
    assert tree.num_classes == 100


@pytest.mark.parametrize("name", NAMES)
def test_its_weights_fit_the_name_built_without_them(name):
    new = timm.create_model(name, checkpoint_path=WEIGHTS / name / "model.safetensors")
    assert new.topology == timm.create_model(name, pretrained=True).topology


def test_other_classes_and_channels_keep_the_learners():
    name = "sebow_a_vgg13.cifar10"
    whole = timm.create_model(name, pretrained=True)
    tuned = timm.create_model(name, pretrained=True, num_classes=37, in_chans=1).eval()
    assert tuned(torch.randn(2, 1, 32, 32)).shape == (2, 37)
    torch.testing.assert_close(tuned.learners[1:].state_dict(), whole.learners[1:].state_dict())


@pytest.mark.parametrize("change", [{"topology": [[0], [0], [0]]}, {"width": 16}, {"width": 16, "num_classes": 3}])
def test_its_weights_are_refused_by_another_architecture(change):
    with pytest.raises(ValueError, match="do not fit"):
        timm.create_model("sebow_a_vgg13.cifar10", pretrained=True, **change)


def test_a_pretrained_tree_runs_under_torchscript():
    tree = timm.create_model("sebow_lean_vgg13", pretrained=True, inference="single_path").eval()
    images = torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(torch.jit.script(tree)(images), tree(images))


def test_a_pretrained_backbone_loads_without_a_warning(caplog):
    timm.create_model("sebow_a_vgg13", pretrained=True, features_only=True)
    assert "Unexpected keys" not in caplog.text
