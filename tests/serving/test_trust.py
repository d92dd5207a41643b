"""Stories, confidence, groups and "unknown"."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import timm_sebow
from timm_sebow.core.calibration import best_inverse_temperature
from timm_sebow.core.costs import measure
from timm_sebow.data.pictures import Preprocessing, data_config


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    return timm_sebow.train(width=16, epochs=6, topology=[[0], [0, 0]], validation_share=0.25, output=folder)


def test_the_temperature_undoes_a_known_distortion():
    logits = 2 * torch.randn(20_000, 5)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert best_inverse_temperature(logits / 3, labels) == pytest.approx(3, rel=0.05)


def test_a_trained_tree_is_calibrated_has_groups_and_knows_strangers(digits):
    final = digits.metrics["final"]
    assert final["calibration_error"] < 0.04 and final["group_accuracy"] >= final["accuracy_single_path"]
    assert 0.01 < final["unknown"] < 0.12 and len(digits.model.hierarchy.names) > 1
    noise = list(np.random.default_rng(0).integers(256, size=(20, 16, 16, 3), dtype=np.uint8))
    flagged = [
        sum(answer.unknown for answer in timm_sebow.predict(digits.folder, noise, keep_known=keep))
        for keep in (0.95, 1)
    ]
    assert flagged[0] / 20 > final["unknown"] and flagged[1] == 0
    assert "top-5" not in str(digits)


def test_a_trees_heat_map_is_faithful_and_similar_images_come_from_its_table(digits):
    from sklearn.datasets import load_digits

    tree = digits.model
    drops = torch.zeros(2)
    prepare = Preprocessing(data_config(tree))
    for pixels in load_digits().images[:30]:
        x = prepare(np.uint8(pixels * 255 / 16))[None]
        told = timm_sebow.explain(tree, x)
        heat = F.interpolate(torch.from_numpy(told.heat)[None, None], 16, mode="bilinear").flatten()
        blocks = F.interpolate(torch.rand(1, 1, *told.heat.shape), 16, mode="bilinear").flatten()
        for kind, order in enumerate((heat, blocks)):
            hidden = x * torch.ones(256).index_fill(0, order.topk(51).indices, 0).view(16, 16)
            with torch.no_grad():
                drops[kind] += (tree(x).exp() - tree(hidden).exp())[0, int(told.predictions[0][0])]
    assert drops[0] > drops[1]
    assert told.similar[0].label == told.predictions[0][0]


def test_a_route_that_disagrees_with_the_answer_is_flagged(tree, varied_images):
    taken = tree.route(varied_images)[1]
    labels = tree(varied_images).argmax(1)
    for usual in (True, False):
        tree.class_traffic = [[9 * ((solver == taken[0]) == usual).item()] * 3 for solver in range(3)]
        told = timm_sebow.explain(tree, varied_images[0])
        assert (told.disagrees, "unusual" in told.story) == (not usual, not usual)
        assert tree.pretrained_cfg["label_names"][labels[0]] in told.story


def test_a_look_trees_route_is_the_looks_that_ran(fitted, shades):
    paths = sorted(shades.glob("test/*/*"))
    answers = zip(paths, timm_sebow.predict(fitted.model, paths), strict=True)
    by_route = {answer.route: (path, answer) for path, answer in answers}
    assert len(by_route) == 2
    costs = [path.macs for path in measure(fitted.model, (3, 128, 128))[1]]
    for path, answer in by_route.values():
        with torch.inference_mode():
            told = timm_sebow.explain(fitted.model, path)
        *passed, last = told.route
        assert " > ".join(step.node for step in told.route) == answer.route
        assert (last.taken, told.group, told.unknown) == (answer.label, answer.group, answer.unknown)
        assert sum(step.macs for step in told.route) == costs[len(passed)]
        assert (last.traffic, last.went_on) == (fitted.model.shares[len(passed)], None)
        assert all(step.went_on == "unsure" and step.probability <= 0.9 for step in passed)
        assert ("went on" in told.story) == bool(passed)
        assert list(told.heat_maps) == [step.node for step in passed] and told.heat.std() > 0
        documented = {"node", "choices", "probability", "taken", "look", "traffic", "classes"}
        assert json.loads(json.dumps(told.to_dict()))["route"][0].keys() >= documented
    assert all(weight.grad is None for weight in fitted.model.parameters())


def test_groups_that_decide_nothing_are_no_part_of_the_story_the_route_or_the_picture():
    groups = {"parents": [3, 3, 4, 4], "names": ["round", None]}
    tree = timm.create_model("sebow_look_tree", looks=["test_resnet@32"], num_classes=3, hierarchy=groups)
    tree.solvers[0].bias.data[0] = 9
    told = timm_sebow.explain(tree, torch.randn(3, 32, 32))
    assert told.to_dict()["groups"] == [{"name": "round", "probability": pytest.approx(1, abs=0.01)}]
    picture = timm_sebow.draw(tree)
    assert "test_resnet" in picture and "MACs" in picture and tree.training
    assert not re.search(r"\bround\b", f"{told.story} {told.route} {picture}")


def test_a_group_that_binds_the_next_look_is_part_of_the_story():
    groups = {"parents": [3, 3, 4, 4], "names": [None, None]}
    tree = timm.create_model(
        "sebow_look_tree", looks=["test_resnet@32", "test_resnet@48"], num_classes=3, hierarchy=groups
    )
    tree.solvers[0].bias.data[:2] = 20
    told = timm_sebow.explain(tree, torch.randn(3, 48, 48))
    assert [step.classes for step in told.route] == [["2", "0", "1"], ["0", "1"]]
    assert "narrowed the choice to 2 classes" in told.story


def test_similar_photos_need_the_runs_folder_and_its_data(fitted, shades, tmp_path):
    path = shades / "train" / "dark red" / "3.png"
    told = timm_sebow.explain(fitted.folder, Image.open(path))
    assert (told.similar[0].file, told.similar[0].label) == (str(path), "dark red")
    assert "Similar training images" in told._repr_html_()
    alone = shutil.copytree(fitted.folder / "tree", tmp_path / "tree")
    assert timm_sebow.explain(alone, path).similar == []
    assert not any(str(shades).encode() in file.read_bytes() for file in alone.iterdir())
