import json
import shutil

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

import timm_sebow
from timm_sebow.core.mothers import pretrained_mother
from timm_sebow.sebow.mothers.inheritance import inherit
from timm_sebow.sebow.selection import select_by_reach
from timm_sebow.sebow.transfer import in_supernet, transfer
from timm_sebow.training.loop import Trainer

MOTHER = "test_resnet.r160_in1k"
QUICK = ["--mother", MOTHER, "--inherit", "--img-size", 32, "--batch-size", 16]


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """Stands in for the mother's weights on the Hub."""
    mother = timm.create_model(MOTHER, zero_init_last=False)
    file = tmp_path / "mother.safetensors"
    save_file(mother.state_dict(), file)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *args, **kwargs: load_file(file))
    return file


def test_the_real_resnet18_hands_down_its_features():
    mother = pretrained_mother("resnet18.a1_in1k", 64)
    images = F.interpolate(torch.randn(192, 3, 8, 8), 64, mode="bicubic")
    shape = {"mother": "resnet18.a1_in1k", "topology": [[0], [0], [0]], "img_size": 64}

    @torch.no_grad()
    def agreement(tree):
        """Of the similarities between unseen images, under the mother's features and the tree's."""
        features = (model.eval().forward_features(images[128:]).mean((2, 3)) for model in (mother, tree))
        similarities = torch.stack([torch.pdist(F.normalize(x - x.mean(0))) for x in features])
        return similarities.corrcoef()[0, 1]

    tree = timm.create_model("sebow_tree", **shape, inherit=True)
    new = agreement(timm.create_model("sebow_tree", **shape, learner="copied"))
    kept = agreement(tree)
    inherit(tree, mother, images[:128])
    assert new < kept < agreement(tree)


def test_siblings_share_their_boundaries_and_differ_inside(weights):
    supernet = timm.create_model("sebow_supernet", mother=MOTHER, inherit=True, img_size=32, num_classes=3)
    one, other = (learner.state_dict() for learner in supernet.learners[3][:2])
    original = load_file(weights)
    shortcut, inner = "layer4.0.downsample.1.weight", "layer4.0.conv1.weight"
    assert torch.equal(one[shortcut], other[shortcut]) and not torch.equal(one[inner], other[inner])
    assert all(torch.isin(ours[inner], original[inner]).all() for ours in (one, other))


def test_a_tree_takes_the_weights_of_its_own_nodes():
    shared = {"mother": "test_resnet", "learner": "copied", "img_size": 32, "num_classes": 3}
    supernet = timm.create_model("sebow_supernet", **shared).eval()
    selection = select_by_reach([[1], [0.1, 0.9], [0, 0.5, 0, 0.5]], supernet.wiring())
    tree = timm.create_model("sebow_tree", **shared, topology=selection.topology).eval()
    transfer(supernet, tree, in_supernet(selection.decisions))
    supernet.receivers[3].logits.data[:, 1] = 100
    images = torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(tree.trace(images).solver_output, supernet.trace(images).solver_output[:, [1, 3]])
    maps = torch.randn(4, tree.blueprint.width[2], 2, 2)
    torch.testing.assert_close(tree.senders["2_0"](maps), supernet.senders["2_1"](maps)[:, [1, 3]])


def test_a_search_inherits_and_its_tree_loads_without_the_mother(sebow, colours, weights, tmp_path):
    run = tmp_path / "run"
    printed = sebow("search", "--data", colours, *QUICK, "--epochs", 2, "--search-epochs", 1, "--output", run)
    assert f"--mother {MOTHER} --inherit --recipe" in printed and "100% of their MACs" in printed
    original = load_file(weights)["conv1.0.weight"].flatten(1)
    weights.unlink()
    tree = timm.create_model(f"local-dir:{run / 'tree'}", pretrained=True)
    ours = tree.learners[0][0].get_parameter("conv1.0.weight").flatten(1)
    assert (F.normalize(ours) @ F.normalize(original).T).amax(1).min() > 0.9
    assert tuple(tree.pretrained_cfg["mean"]) == timm.models.get_pretrained_cfg(MOTHER).mean
    assert json.loads((run / "metrics.json").read_text())["final"]["accuracy_single_path"] > 0.9
    assert f"base_model: timm/{MOTHER}" in (run / "tree" / "README.md").read_text()
    assert "accuracy" in sebow("train", "--data", colours, "--init", run, "--epochs", 1, "--output", tmp_path / "more")


def test_a_distilling_search_resumes_to_the_same_weights(sebow, colours, weights, tmp_path, monkeypatch):
    command = ["search", "--data", colours, *QUICK, "--distill", "--epochs", 1, "--search-epochs", 1]
    command += ["--learners", 1, 2, "--output"]
    assert "teacher 1/1" in sebow(*command, tmp_path / "whole")
    fit = Trainer.fit

    def stop_after_the_search(trainer, phase, *args, **kwargs):
        if phase not in ("teacher", "search"):
            raise RuntimeError("stopped")
        return fit(trainer, phase, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Trainer, "fit", stop_after_the_search)
        sebow(*command, tmp_path / "parts")
    assert "search: done already" in sebow(*command, tmp_path / "parts")
    whole, parts = (load_file(tmp_path / name / "tree" / "model.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_training_never_leaves_a_tree_worse_than_it_began(colours, weights):
    result = timm_sebow.train(colours, mother=MOTHER, inherit=True, img_size=32, topology=[[0, 0]], epochs=1, lr=0.3)
    assert result.metrics["curves"][-1]["accuracy_single_path"] < 0.9, "This rate was meant to wreck the weights."
    assert result.metrics["kept_epoch"] == 0
    assert result.metrics["final"]["accuracy_single_path"] >= result.metrics["probe"]["accuracy"]["validation"] > 0.9


def test_weights_that_cannot_be_had_stop_the_run_with_the_mothers_name(refused, colours, weights, tmp_path):
    shutil.copy(next(colours.glob("*/*.png")), weights)
    assert f"weights of {MOTHER!r}" in refused("train", "--data", colours, *QUICK, "--output", tmp_path / "run")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--distill"], "needs --inherit"),
        (["--inherit", "--learner", "plain"], "copied learners"),
        (["--inherit", "--search-width", 16], "no --search-width"),
        (["--inherit", "--mother", "resnet34.no_such_tag"], "not a registered"),
        (["--inherit", "--mother", "regnetx_002", "--recipe", "paper"], "fast recipe"),
        (["--inherit", "--mother", "resnet200"], "no weights"),
    ],
)
def test_flags_that_cannot_inherit_are_refused(refused, colours, tmp_path, flags, message):
    assert message in refused("search", "--data", colours, *flags, "--output", tmp_path / "run")
    assert not (tmp_path / "run").exists()
