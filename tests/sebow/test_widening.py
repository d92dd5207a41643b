import json

import pytest
import timm
import torch

from timm_sebow.sebow.widening import widen


@torch.no_grad()
def test_a_widened_tree_computes_the_same(tree, varied_images):
    wide = widen(tree, [8, 12, 16]).eval()
    assert wide.blueprint.width == (8, 12, 16)
    assert wide.pretrained_cfg["label_names"] == tree.pretrained_cfg["label_names"]  # or a run would drop its solvers
    for ours, theirs in zip(wide.trace(varied_images)[:4], tree.trace(varied_images)[:4], strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_what_cannot_be_widened_is_refused(tree):
    with pytest.raises(ValueError, match="only widen"):
        widen(tree, [4])
    grouped = timm.create_model("sebow_tree", mother="resnext50_32x4d", width=16, img_size=16, topology=[[0, 0]])
    for name, weight in grouped.named_parameters():
        if name.endswith("bn3.weight"):  # A new block's last scale is zero, which would hide the block.
            torch.nn.init.ones_(weight)
    with pytest.raises(ValueError, match="cannot be widened"):
        widen(grouped, [32])


def test_a_run_widens_its_starting_tree(sebow, branching, colours, tmp_path):
    flags = ["--width", 12, "--epochs", 1, "--cutout", 4, "--validation-share", 0.2, "--train-share", 0.5]
    sebow("train", "--init", branching, *flags, "--data", colours, "--output", tmp_path)
    wide = timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True)
    assert (wide.blueprint.width, wide.topology.exits) == ((12, 12, 12), [[0, 0]])
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert (record["images"], record["recipe"]["cutout"]) == ({"train": 44, "validation": 22}, 4)
