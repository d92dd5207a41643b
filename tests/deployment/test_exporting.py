import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch

import timm_sebow


def batches(tree, images):
    """One that reaches every solver, one for each that leaves the others empty, and a single image."""
    taken = tree.trace(images).taken
    assert taken.unique().tolist() == [0, 1, 2]
    return [images, *(images[taken == solver] for solver in range(3)), images[:1]]


@torch.no_grad()
def test_the_single_path_graph_matches_torch_and_skips_the_branches_not_taken(
    sebow, branching, tree, varied_images, tmp_path
):
    sebow("export", branching, "--output", tmp_path / "tree.onnx")
    assert [path.name for path in tmp_path.glob("*tree*")] == ["tree.onnx"]
    assert b"timm_sebow" not in (tmp_path / "tree.onnx").read_bytes()
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    convolutions = []
    for images in batches(tree, varied_images):
        session = onnxruntime.InferenceSession(tmp_path / "tree.onnx", options)
        (output,) = session.run(["output"], {"images": images.numpy()})
        np.testing.assert_allclose(output, tree(images), atol=1e-4)
        with open(session.end_profiling()) as profile:
            convolutions.append(sum("Conv" in event["args"].get("op_name", "") for event in json.load(profile)))
    # Learners and senders have two each: the exit needs one of each, and a leaf three learners and two senders.
    assert convolutions[:4] == [12, 4, 10, 10]
    assert session.get_inputs()[0].shape == ["batch", 3, 16, 16]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["label_names"]) == tree.pretrained_cfg["label_names"]
    assert json.loads(metadata["preprocessing"])["input_size"] == [3, 16, 16]


@torch.no_grad()
def test_the_multi_path_graph_matches_torch(tree, varied_images, tmp_path):
    timm_sebow.export(tree, tmp_path / "tree.onnx", inference="multi_path")
    assert tree.inference == "single_path"
    tree.set_inference("multi_path")
    session = onnxruntime.InferenceSession(tmp_path / "tree.onnx")
    for images in batches(tree, varied_images):
        np.testing.assert_allclose(session.run(None, {"images": images.numpy()})[0], tree(images), atol=1e-4)


@pytest.mark.parametrize("inference", ["multi_path", "single_path"])
@torch.no_grad()
def test_a_torch_export_program_matches_torch(tree, varied_images, tmp_path, inference):
    timm_sebow.export(tree, tmp_path / "tree.pt2", inference)
    program = torch.export.load(tmp_path / "tree.pt2").module()
    tree.set_inference(inference)
    for images in batches(tree, varied_images):
        torch.testing.assert_close(program(images), tree(images), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_resnet_tree_exports_too(varied_images):
    tree = timm.create_model("sebow_tree", mother="resnet10t", width=8, img_size=16, topology=[[0, 0]]).eval()
    tree.set_inference("single_path")
    program = torch.export.export(tree, (varied_images[:2],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.testing.assert_close(program.module()(varied_images), tree(varied_images), atol=1e-4, rtol=1e-4)


def test_bad_outputs_are_refused(refused, branching, tmp_path):
    (tmp_path / "old.onnx").write_text("mine")
    assert "exists already" in refused("export", branching, "--output", tmp_path / "old.onnx")
    assert (tmp_path / "old.onnx").read_text() == "mine"
    assert ".pt2" in refused("export", branching, "--output", tmp_path / "tree.bin")
