"""A researcher's own sender, loss, rule of selection and module."""

import json
import re
import runpy
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from accelerate.state import AcceleratorState
from timm.layers import DropPath
from torch import nn

import timm_sebow
from timm_sebow.core.costs import measure
from timm_sebow.runs.saved.rebuilding import why_not_rebuilt
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.runs.settings import typed_as
from timm_sebow.sebow import senders
from timm_sebow.sebow.defaults import FAST_TREE, ROUTER_SCALE
from timm_sebow.training.optimizers import create_optimizer

ROOT = Path(__file__).parents[2]
TINY = {"width": 4, "learners": [1, 2], "search_epochs": 1, "epochs": 1, "precision": "fp32"}


class MaxSender(nn.Module):
    def __init__(self, channels, choices):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(channels, 100), nn.Linear(100, choices))

    def forward(self, maps):
        return self.layers(maps.amax((2, 3)))


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(senders, "_SENDERS", senders._SENDERS | {"max": MaxSender})


def small_tree(**arguments):
    return timm.create_model("sebow_tree", width=4, topology=[[0, 0]], num_classes=3, img_size=16, **arguments).eval()


def two_leaves(reach, wiring):
    return timm_sebow.Topology([[0, 0]])


def test_the_pages_examples_run_and_print_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "changing.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {"__name__": "__main__"})
    *runs, last = capsys.readouterr().out.splitlines()
    assert [line.split("(")[0].split()[0] for line in runs] == ["Topology"] * 3 + ["Sequential"]
    assert all(int(line.split()[-1].rstrip("%")) > 60 for line in runs)
    assert last == "Tree <svg"


def test_the_own_loop_learns_and_its_tree_loads_again(tmp_path, monkeypatch):
    def publish(tree, repo_id):
        save_model(tree, tmp_path / repo_id, None, {}, "")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timm_sebow, "publish", publish)
    script = ROOT / "recipes" / "own_loop.py"
    try:
        assert runpy.run_path(script)["main"]("saved") > 0.9
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert len(script.read_text().splitlines()) < 80
    assert timm.create_model("local-dir:saved", pretrained=True).pretrained_cfg["input_size"] == (1, 16, 16)


def test_a_registered_sender_is_counted_and_trains_at_the_routers_rate():
    tree = small_tree(sender="max")
    macs = measure(tree, (3, 16, 16))[0].macs - measure(small_tree(sender="pooled"), (3, 16, 16))[0].macs
    assert macs == 4 * 100 + 100 * 2 - 4 * 2
    torch.testing.assert_close(tree.trace(torch.randn(2, 3, 16, 16)).solver_reach.exp().sum(1), torch.ones(2))

    recipe = type(FAST_TREE)(**vars(FAST_TREE) | {"adamw_scale": 0.01})
    groups = create_optimizer(tree, recipe).param_groups
    (routers,) = (group["params"] for group in groups if group["lr"] == recipe.lr * ROUTER_SCALE)
    assert set(routers) == set(tree.senders.parameters())


def test_a_sender_is_saved_by_name_and_loading_says_what_to_import(tmp_path, varied_images):
    tree = small_tree(sender="max")
    save_model(tree, tmp_path / "tree", None, {}, "")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True).eval()
    torch.testing.assert_close(loaded(varied_images), tree(varied_images))
    assert timm_sebow.explain(loaded, varied_images[0]).heat_maps
    del senders._SENDERS["max"]
    with pytest.raises(ValueError, match=r"'max' is not registered: first import '.*test_changing'"):
        timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True)


def test_a_built_in_sender_cannot_be_replaced():
    with pytest.raises(ValueError, match="choose another"):
        timm_sebow.register_sender("conv")(MaxSender)


class Sharper(senders.Sender):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("sender", [partial(MaxSender, 4, 2), partial(Sharper, 4, 2, 4)])
def test_a_tree_with_a_swapped_sender_is_neither_saved_nor_trained(sender, colours, tmp_path):
    tree = small_tree()
    tree.senders["0_0"] = sender()
    with pytest.raises(ValueError, match=rf"layer senders\.0_0 is .*{sender.func.__name__}"):
        save_model(tree, tmp_path / "tree", None, {}, "")
    with pytest.raises(ValueError, match=r"layer senders\.0_0"):
        timm_sebow.train(colours, init=tree, output=tmp_path / "run")
    assert not (tmp_path / "tree").exists() and not (tmp_path / "run").exists()


def test_a_changed_stride_is_noticed_and_a_drop_rate_is_no_change():
    model = timm.create_model("test_resnet", drop_rate=0.1, drop_path_rate=0.1)
    assert why_not_rebuilt(model) is None
    model.conv1[0].stride = (1, 1)
    assert "layer conv1.0 is" in why_not_rebuilt(model)


def test_a_run_uses_and_records_the_functions_and_refuses_others(colours, tmp_path):
    solvers = set()

    def counted(trace, labels):
        solvers.add(len(trace.pooled))
        return timm_sebow.mixture_loss(trace, labels)

    settings = TINY | {"learners": [1, 3], "output": tmp_path / "run"}
    result = timm_sebow.search(colours, loss=counted, select=two_leaves, **settings)
    assert solvers == {3, 2} and result.model.topology == two_leaves(None, None)
    requested = json.loads((tmp_path / "run" / "checkpoints" / "run.json").read_text())["requested"]
    assert (requested["loss"], requested["select"]) == ("counted", "two_leaves")
    with pytest.raises(ValueError, match="loss was counted and is now mixture_loss"):
        timm_sebow.search(colours, loss=timm_sebow.mixture_loss, select=two_leaves, **settings)


def test_functions_without_names_are_told_apart():
    smoothed = [partial(timm_sebow.mixture_loss, label_smoothing=share) for share in (0.1, 0.2)]
    functions = [*smoothed, lambda trace, labels: 1, lambda trace, labels: 2]
    assert len({typed_as("loss", function) for function in functions}) == 4


def test_the_weights_of_the_terms_are_flags(sebow, colours, tmp_path):
    flags = ["--width", 4, "--epochs", 1, "--sender", "pooled", "--mixture-weight", 1, "--information-weight", 0]
    sebow("train", "--data", colours, "--output", tmp_path, *flags)
    recipe = json.loads((tmp_path / "metrics.json").read_text())["recipe"]
    assert (recipe["mixture"], recipe["expected"], recipe["information"]) == (1, 1, 0)
    assert timm.create_model(f"local-dir:{tmp_path / 'tree'}").sender_kind == "pooled"


def test_a_module_that_timm_cannot_build_is_in_the_result_alone(colours, tmp_path, caplog):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    before = module[2].weight.clone()
    result = timm_sebow.train(colours, model=module, epochs=3, lr=0.1, output=tmp_path)
    assert "not saved, as timm.create_model did not make it" in caplog.text and not (tmp_path / "tree").exists()
    assert torch.equal(module[2].weight, before)
    assert timm_sebow.predict(result.model, colours / "red" / "0.png")[0].label == "red"


def test_a_trained_timm_module_is_fine_tuned_and_saved(colours, tmp_path):
    module = timm.create_model("test_resnet")
    nn.init.uniform_(module.bn1.weight)
    result = timm_sebow.train(colours, model=module, epochs=1, img_size=32, flip=False, output=tmp_path)
    assert result.metrics["recipe"]["optimizer"] == "adamw"
    assert timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True).num_classes == 3


def test_select_tree_counts_classes_alike_if_asked(varied_images):
    supernet = timm.create_model("sebow_supernet", width=4, learners=[1, 2], num_classes=2, img_size=16)
    labels = (torch.arange(64) < 4).long()
    seen = []
    for balance in (False, True):
        batches = zip(varied_images.split(20), labels.split(20), strict=True)
        timm_sebow.select_tree(supernet, batches, lambda reach, _: seen.append(reach[0]) or two_leaves(0, 0), balance)
    assert supernet.training
    reach = supernet.eval().trace(varied_images).solver_reach.exp()
    torch.testing.assert_close(
        torch.tensor(seen), torch.stack([reach.mean(0), (reach[:4].mean(0) + reach[4:].mean(0)) / 2])
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"model_name": "sebow_tree", "mother": "resnet18", "width": 8, "img_size": 32},
        {"model_name": "sebow_tree", "mother": "test_convnext", "channels": {}, "img_size": 64},
        {"model_name": "sebow_look_tree", "looks": ["test_resnet@32"]},
    ],
)
def test_drop_path_rate_reaches_the_mothers_blocks(arguments):
    model = timm.create_model(**arguments, drop_path_rate=0.4)
    assert max(layer.drop_prob for layer in model.modules() if isinstance(layer, DropPath)) == pytest.approx(0.4)
    assert why_not_rebuilt(model) is None


def test_a_look_tree_gives_its_first_looks_inner_maps(varied_images):
    tree = timm.create_model("sebow_look_tree", looks=["test_resnet@32", "test_vit@64"]).eval()
    features, levels = tree.forward_intermediates(varied_images[:2], indices=2)
    torch.testing.assert_close(features, tree.forward_features(varied_images[:2]))
    assert [level.shape[1] for level in levels] == [level["num_chs"] for level in tree.feature_info[-2:]]


def test_a_picture_is_svg_text_that_a_notebook_shows(tree):
    picture = timm_sebow.draw(tree)
    assert picture._repr_svg_() == str(picture) and str(picture).startswith("<svg")
    with pytest.raises(ValueError, match="Only trees and forests"):
        timm_sebow.draw(timm.create_model("test_resnet"))


def test_a_transformers_tree_is_selected_for_the_supernets_image_size():
    supernet = timm.create_model("sebow_supernet", mother="test_vit", channels={}, img_size=32, num_classes=3)
    images = torch.randn(4, 3, 32, 32)
    tree = timm_sebow.select_tree(supernet, [(images, torch.arange(4) % 3)])
    assert tree(images).shape == (4, 3) and why_not_rebuilt(tree) is None
