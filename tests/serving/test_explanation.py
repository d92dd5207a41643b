import json
from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from timm_sebow import explain
from timm_sebow.runs.reports.overview import draw
from timm_sebow.sebow.story import sender_heat


@torch.no_grad()
def test_the_explanation_is_what_the_tree_did(tree, varied_images):
    trace = tree.trace(varied_images)
    names = tree.pretrained_cfg["label_names"]
    routes = [["0.0"], ["0.0", "1.0", "2.0"], ["0.0", "1.0", "2.1"]]
    for solver, route in enumerate(routes):
        row = int((trace.taken == solver).nonzero()[0])
        explanation = explain(tree, varied_images[row])
        told = json.loads(json.dumps(explanation.to_dict()))
        confidence, label = trace.solver_output[row, solver].exp().max(0)
        assert (told["label"], told["confidence"]) == (names[label], pytest.approx(confidence.item(), abs=1e-4))
        assert [step["node"] for step in told["route"]] == route
        reach = np.prod([step["probability"] for step in told["route"]])
        assert reach == pytest.approx(trace.solver_reach[row, solver].exp().item(), abs=1e-4)
        assert list(explanation.heat_maps) == route[:2]
    assert [step["traffic"] for step in told["route"]] == [1, 0.75, 0.5]
    assert [step["classes"] for step in told["route"][1:]] == [[names[2], names[1]], [names[2]]]
    assert list(told["route"][0]["choices"]) == ["1.0", "exit"]


def test_every_kind_of_image_gives_the_same_explanation_and_the_model_is_left_alone(tree, colours):
    path = colours / "red" / "0.png"
    picture = Image.open(path)
    tensor = timm.data.create_transform(**timm.data.resolve_model_data_config(tree))(picture)
    tree.train().set_inference("multi_path")
    tree.learners[0].eval()
    told = [explain(tree, image).to_dict() for image in (path, str(path), picture, np.array(picture), tensor[None])]
    assert all(account == told[0] for account in told)
    assert (tree.training, tree.learners[0].training, tree.inference) == (True, False, "multi_path")
    assert np.array_equal(explain(tree, tensor).picture, picture)


def test_names_stay_text_in_print_and_in_a_notebook(tree, varied_images):
    explanation = explain(tree, varied_images[0])
    assert "\x1b" not in str(explanation)
    assert "chose " in str(explanation)
    page = explanation._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<img") == 2 + len(explanation.heat_maps)


def test_a_tree_without_statistics_or_names_still_gives_its_route():
    tree = timm.create_model("sebow_tree", width=8, img_size=16, num_classes=2, in_chans=1)
    explanation = explain(tree, Image.new("RGB", (30, 20)))
    told = explanation.to_dict()
    assert told["label"] in ("0", "1")
    assert [(step["classes"], step["traffic"]) for step in told["route"]] == [(None, None)] * 4
    assert "node 0.0 &gt; 1.0 &gt; 2.0" in explanation._repr_html_()


@torch.no_grad()
def test_the_heat_map_adds_up_to_the_senders_choice(tree, varied_images):
    sender = tree.senders["0_0"]
    maps = tree.learners[0][0](varied_images[:1])
    logits = sender.fc(sender.features(maps).mean((2, 3)))[0] - sender.fc.bias
    torch.testing.assert_close(sender_heat(sender, maps, 1).mean(), logits[1] - logits.mean(), atol=1e-3, rtol=1e-3)


def test_bad_input_is_refused(tree, varied_images, tmp_path):
    for image, message in [(varied_images, "one image"), (7, "must be a path"), (tmp_path / "none.png", "Cannot read")]:
        with pytest.raises(ValueError, match=message):
            explain(tree, image)
    with pytest.raises(ValueError, match="Only trees and forests"):
        explain(timm.create_model("sebow_supernet", width=8), varied_images[0])


@torch.no_grad()
def test_a_forest_is_explained_by_its_turns_and_drawn_from_its_counts(varied_images):
    forest = timm.create_model("dndf", backbone="test_resnet", num_trees=2, depth=4, num_classes=2, img_size=16).eval()
    told = explain(forest, varied_images[0]).to_dict()
    assert [step["nodes"] for step in told["route"]] == forest.routes(varied_images[:1])[0][0].tolist()

    # All of class "a" turns right and then left twice, which is node 4 of level 3.
    counts = forest.forests[0].counts.zero_()
    counts[0, 0, 1] = 3
    counts[0, 1, 0] = 1
    texts = [element.text for element in ElementTree.fromstring(draw(forest, ["a", "b"])).iter()]
    assert texts[texts.index("3.4") + 1] == "75%"
