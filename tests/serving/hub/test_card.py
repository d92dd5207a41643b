import json
import re
from xml.etree import ElementTree

import timm
from huggingface_hub import ModelCard

from timm_sebow.runs.saved.card import write_card

NAMES = ["<script>alert(1)</script>", "a\n```\n# heading", "{results}"]
DATA = "x\n---\n<b>[link](y)"
METRICS = {
    "job": "train",
    "data": {"name": DATA, "credit": "![](z) <img src=z>"},
    "settings": {"recipe": "fast", "epochs": 2, "img_size": 16, "seed": 0},
    "hardware": {"name": "a CPU"},
    "images": {"train": 10},
    "final": {"split": "test", "images": 4, "leaf_traffic": [0.5, 0.5], "params": 1, "params_single_path": 1}
    | {f"{figure}_{path}_path": 0.75 for figure in ("accuracy", "top5", "macs") for path in ("multi", "single")},
}


def test_users_names_stay_text_in_the_card(tree):
    card = ModelCard(write_card(tree, NAMES, METRICS))
    assert card.data.library_name == "timm"
    assert [result.metric_value for result in card.data.eval_results] == [0.75, 0.75]
    before, block = card.text.split("\n```json\n")
    classes, after = block.split("\n```\n")
    assert json.loads(classes) == NAMES
    assert not any(markup in before + after for markup in ("<", "[link]", "![](z)", "\n---"))


def test_a_plain_models_card_names_it_and_its_data_and_speaks_of_no_paths():
    metrics = METRICS | {"data": {"name": "parts", "credit": None}, "final": METRICS["final"] | {"leaf_traffic": []}}
    card = write_card(timm.create_model("test_resnet"), ["a", "b"], metrics)
    assert re.findall("^#.*", card, re.M) == ["# `test_resnet` for parts", "## Results", "## Use", "## How it was made"]
    assert "-path" not in card and "leaf" not in card


def test_users_names_stay_text_in_the_picture(branching):
    picture = ElementTree.parse(branching / "tree.svg")
    assert {element.tag.split("}")[1] for element in picture.iter()} == {"svg", "g", "rect", "path", "text", "title"}
    assert "chat é\\x1b[31m" in [element.text for element in picture.iter()]
