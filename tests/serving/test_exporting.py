import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import Image

import timm_sebow
from timm_sebow.runs.saved.loading import load_model

INSTALLED = [str(Path(package.__file__).parent).encode() for package in (timm_sebow, timm, torch)]


@pytest.fixture(scope="module")
def graph(branching, tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "tree.onnx"
    timm_sebow.export(branching, path, routes=True)
    return path


@pytest.fixture(scope="module")
def labelled(branching, varied_images):
    """Pairs of a picture and one of the tree's classes."""
    names = load_model(branching).pretrained_cfg["label_names"]
    pixels = (128 + 50 * varied_images).clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()
    return [(Image.fromarray(image), names[row % 3]) for row, image in enumerate(pixels)]


def batches(tree, images):
    """One that reaches every solver, one for each that leaves the others empty, and a single image."""
    taken = tree.trace(images).taken
    assert taken.unique().tolist() == [0, 1, 2]
    return [images, *(images[taken == solver] for solver in range(3)), images[:1]]


@torch.no_grad()
def test_the_single_path_graph_matches_torch_and_skips_the_branches_not_taken(graph, tree, varied_images, tmp_path):
    assert [path.name for path in graph.parent.iterdir()] == ["tree.onnx"]
    assert not any(folder in graph.read_bytes() for folder in INSTALLED)
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    convolutions = []
    for images in batches(tree, varied_images):
        session = onnxruntime.InferenceSession(graph, options)
        output, route = session.run(None, {"images": images.numpy()})
        assert route.tolist() == tree.route(images)[1].tolist()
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
    timm_sebow.export(tree, tmp_path / "tree.onnx", inference="multi_path", routes=True)
    assert tree.inference == "single_path"
    tree.set_inference("multi_path")
    session = onnxruntime.InferenceSession(tmp_path / "tree.onnx")
    for images in batches(tree, varied_images):
        output, route = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(output, tree(images), atol=1e-4)
        assert route.tolist() == tree.route(images)[1].tolist()


@pytest.mark.parametrize("inference", ["multi_path", "single_path"])
@torch.no_grad()
def test_a_program_matches_torch_and_holds_no_path_or_image(tree, varied_images, labelled, tmp_path, inference):
    timm_sebow.export(tree, tmp_path / "tree.pt2", inference, data=labelled)
    with zipfile.ZipFile(io.BytesIO((tmp_path / "tree.pt2").read_bytes())) as archive:
        content = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    assert not any(folder in content for folder in [*INSTALLED, str(tmp_path).encode()])
    loaded = torch.export.load(tmp_path / "tree.pt2")
    assert not loaded.example_inputs[0][0].any()
    program = loaded.module()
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


def test_a_model_too_large_for_onnx_is_refused_before_any_work(tree, tmp_path):
    tree.register_buffer("large", torch.zeros(1).expand(600_000_000))
    with pytest.raises(ValueError, match=r"2\.4 GB.*\.pt2"):
        timm_sebow.export(tree, tmp_path / "tree.onnx")


def test_predict_gives_the_models_answers_from_its_file(sebow, graph, tree, varied_images, colours):
    expected = timm_sebow.predict(tree, varied_images)
    for source in (graph, onnxruntime.InferenceSession(graph)):
        for ours, theirs in zip(timm_sebow.predict(source, varied_images), expected, strict=True):
            assert (ours.label, ours.route, ours.unknown) == (theirs.label, theirs.route, None)
            assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-4)
    path = colours / "red" / "0.png"
    row = json.loads(sebow("predict", graph, path, "--format", "jsonl"))
    assert row["confidence"] == pytest.approx(timm_sebow.predict(tree, path)[0].confidence, abs=1e-4)


def test_evaluate_gives_the_models_figures_from_its_file(graph, tree, labelled):
    ours = timm_sebow.evaluate(graph, labelled)
    theirs = timm_sebow.evaluate(tree, labelled)
    for key in ("images", "accuracy_single_path", "per_class_accuracy", "leaf_traffic", "confusions"):
        assert ours[key] == theirs[key]


def test_a_file_with_the_first_releases_metadata_is_read(graph, tree, colours, tmp_path):
    model = onnx.load(graph)
    del model.graph.output[1:]
    config = timm.data.resolve_model_data_config(tree)
    stated = {"label_names": json.dumps(tree.pretrained_cfg["label_names"]), "preprocessing": json.dumps(config)}
    onnx.helper.set_model_props(model, stated)
    onnx.save(model, tmp_path / "old.onnx")
    (ours,) = timm_sebow.predict(tmp_path / "old.onnx", colours / "red" / "0.png")
    (theirs,) = timm_sebow.predict(tree, colours / "red" / "0.png")
    assert ours.route == "" and ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-4)


def test_files_and_settings_that_cannot_be_followed_are_refused(refused, graph, colours, tmp_path):
    model = onnx.load(graph)
    stated = {entry.key: entry.value for entry in model.metadata_props}
    for name, metadata in (("foreign", {}), ("newer", stated | {"format_version": "99"})):
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, tmp_path / f"{name}.onnx")
    (tmp_path / "cut.onnx").write_bytes(graph.read_bytes()[:1000])
    messages = {"foreign": "sebow export", "newer": "upgrade", "cut": "Cannot load", "missing": "no file"}
    for name, message in messages.items():
        assert message in refused("predict", tmp_path / f"{name}.onnx", colours)
    assert "takes no --threshold" in refused("predict", graph, colours, "--threshold", 0.5)
    assert "takes no --second-branch" in refused("evaluate", graph, "--data", colours, "--second-branch", 0.1)
    assert "Only predict and evaluate" in refused("explain", graph, "--image", colours / "red" / "0.png")
    with pytest.raises(ValueError, match=r"shape \[3, 16, 16\]"):
        timm_sebow.predict(graph, torch.randn(3, 8, 8))


def test_evaluate_warns_of_unused_leaves_unless_classes_are_missing(tree, labelled, caplog):
    alike = [(labelled[0][0].point(lambda level, row=row: level + row), labelled[row][1]) for row in range(3)]
    timm_sebow.evaluate(tree, alike[:2])
    assert "leaves" not in caplog.text
    timm_sebow.evaluate(tree, alike)
    assert "2 of the 3 leaves" in caplog.text


def test_export_runs_on_the_threads_that_it_is_given(sebow, branching, tmp_path, monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setattr("timm_sebow.serving.exports.exporting._program", lambda *_: b"%d" % torch.get_num_threads())
    sebow("export", branching, "--threads", before + 1, "--output", tmp_path / "tree.pt2")
    assert int((tmp_path / "tree.pt2").read_bytes()) == before + 1 and torch.get_num_threads() == before
