import json

import timm
import torch

import timm_sebow
from timm_sebow.core.shipped import CARDS
from timm_sebow.looks.in1k import NAME


@torch.no_grad()
def test_it_is_timms_classifiers_with_their_own_heads_and_explains_itself(mothers):
    tree = timm.create_model(NAME, pretrained=True, threshold=1).eval()
    resnet = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    image = torch.randn(1, 3, 224, 224)
    assert tree.inference == "single_path" and "state_dict" not in tree.pretrained_cfg
    assert tree(image).topk(5).indices.tolist() == resnet(image).topk(5).indices.tolist()

    names = tree.pretrained_cfg["label_names"]
    assert names[1] == "goldfish" and len(set(names)) == 1000
    tree.set_threshold(0)
    assert "The first look answered" in str(timm_sebow.explain(tree, image[0]))
    assert max(len(tree.hierarchy.path(label)) for label in range(1000)) > 3


def test_a_new_tree_takes_nothing_from_it():
    cfg = timm.create_model("sebow_look_tree", looks=["test_resnet@32"]).pretrained_cfg
    assert not {"tag", "file", "label_names"} & {key for key, value in cfg.items() if value}


def test_its_card_states_its_record():
    record = json.loads((CARDS / NAME / "record.json").read_text())
    card = (CARDS / NAME / "README.md").read_text()
    assert f"{record['final']['accuracy_single_path']:.2%}" in card and f"{record['resnet']['accuracy']:.2%}" in card
    picture = (CARDS / NAME / "tree.svg").read_text()
    assert all(f"{share:.1%}" in picture for share in record["final"]["leaf_traffic"]) and "resnet50" in picture
