import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from onnxruntime import quantization
from PIL import Image

import timm_sebow
from timm_sebow.data.pictures import Preprocessing, data_config
from timm_sebow.deployment import graphs, quantising
from timm_sebow.deployment.graphs import feeds, session, to_onnx


def run(path, images):
    session = onnxruntime.InferenceSession(path)
    return dict(
        zip([each.name for each in session.get_outputs()], session.run(None, {"images": images.numpy()}), strict=True)
    )


def kinds(graph):
    bodies = [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    return [node.op_type for node in graph.node] + [kind for body in bodies for kind in kinds(body)]


def inputs(model, paths):
    return torch.stack(list(map(Preprocessing(data_config(model)), paths)))


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    result = timm_sebow.train(colours, width=32, epochs=5, batch_size=16, topology=[[0, 0]], output=folder)
    timm_sebow.export(timm_sebow.deploy(result.model), folder / "tree.onnx")
    return result


@pytest.fixture(scope="module")
def look_graph(fitted, tmp_path_factory):
    timm_sebow.export(fitted.folder, path := tmp_path_factory.mktemp("graph") / "tree.onnx", routes=True, threshold=0.8)
    return path


def test_a_look_trees_graph_gives_the_route_the_group_and_unknown(fitted, look_graph, shades, colours):
    paths = [*sorted(shades.glob("test/*/*")), colours / "green" / "0.png"]
    outputs, answers = (
        run(look_graph, inputs(fitted.model, paths)),
        timm_sebow.predict(fitted.model, paths, threshold=0.8),
    )
    stated = {each.key: json.loads(each.value) for each in onnx.load(look_graph).metadata_props}
    assert list(outputs) == ["output", "route", "unknown", "group"] and set(outputs["route"]) == {0, 1}
    assert [stated["routes"][each] for each in outputs["route"]] == [each.route for each in answers]
    assert outputs["unknown"].tolist() == [each.unknown for each in answers]
    assert [len(fitted.model.hierarchy.members[each]) for each in outputs["group"]] == [
        len(each.group) for each in answers
    ]
    assert stated["hierarchy"]["parents"] == list(fitted.model.hierarchy.parents)


@pytest.mark.parametrize("inference", ["single_path", "multi_path"])
@torch.no_grad()
def test_a_trees_graph_gives_its_route(tree, varied_images, tmp_path, inference):
    timm_sebow.export(tree, tmp_path / "tree.onnx", inference, routes=True)
    outputs = run(tmp_path / "tree.onnx", varied_images)
    assert list(outputs) == ["output", "route"] and outputs["route"].tolist() == tree.route(varied_images)[1].tolist()


@torch.no_grad()
def test_a_forests_graph_gives_its_leaves(varied_images, tmp_path):
    forest = timm.create_model("dndf", backbone="test_resnet", num_trees=2, depth=2, num_classes=2, img_size=16).eval()
    timm_sebow.export(forest, tmp_path / "forest.onnx", routes=True)
    assert (
        run(tmp_path / "forest.onnx", varied_images)["route"].tolist()
        == forest.routes(varied_images)[0][..., -1].tolist()
    )


def test_onnxruntimes_own_quantisers_keep_the_answers(trained, colours, tmp_path):
    source, images = trained.folder / "tree.onnx", inputs(trained.model, sorted(colours.glob("*/*")))
    expected = run(source, images)
    assert list(expected) == ["output"]
    quantization.quantize_dynamic(source, tmp_path / "dynamic.onnx", extra_options={"EnableSubgraph": True})
    quantization.quantize_static(source, tmp_path / "static.onnx", quantising._Reader([{"images": images.numpy()}]))
    assert "Conv" not in kinds(onnx.load(tmp_path / "dynamic.onnx").graph)
    for name in ("dynamic", "static"):
        np.testing.assert_allclose(
            np.exp(run(tmp_path / f"{name}.onnx", images)["output"]), np.exp(expected["output"]), atol=0.1
        )


def test_int8_is_taken_where_it_pays_and_not_where_it_costs(sebow, trained, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "milliseconds", lambda models, images: [1.0] * len(models))
    command = ["export", trained.folder, "--int8", "--data", colours, "--output"]
    printed = sebow(*command, tmp_path / "int8.onnx")
    assert "| fp32 |" in printed and "| int8 |" in printed
    assert (tmp_path / "int8.onnx").stat().st_size < 0.5 * (trained.folder / "tree.onnx").stat().st_size
    images = inputs(trained.model, sorted(colours.glob("*/*")))
    assert run(tmp_path / "int8.onnx", images)["output"].argmax(1).tolist() == trained.model(images).argmax(1).tolist()

    monkeypatch.setattr(quantising, "MAX_LOSS", -1)
    assert "costs accuracy" in sebow(*command, tmp_path / "kept.onnx")
    assert "QuantizeLinear" not in kinds(onnx.load(tmp_path / "kept.onnx").graph)


def test_a_graph_that_does_not_give_torchs_answers_is_not_written(refused, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "feeds", lambda state: {"in0": -state[0].contiguous().numpy()})
    assert "does not give torch's answers" in refused("export", trained.folder, "--output", tmp_path / "tree.onnx")
    assert not list(tmp_path.glob("*.onnx"))
    assert "needs --data" in refused("export", trained.folder, "--int8")


@pytest.mark.parametrize("kind", ["rotated", "transparent", "large", "deep"])
def test_the_manuals_snippet_and_the_cards_follow_predict(fitted, look_graph, tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    Path("tree.onnx").write_bytes(look_graph.read_bytes())
    pixels = np.zeros((40, 90, 3), np.uint8) + np.uint8([200, 40, 40])
    pixels[:, 40:], pixels[:15] = (40, 40, 200), (40, 190, 40)
    picture, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = 6 if kind in ("rotated", "large") else 1
    if kind == "transparent":
        picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    picture = {"large": picture.resize((3001, 1999)), "deep": Image.fromarray(pixels[..., 0] * np.uint16(200))}.get(
        kind, picture
    )
    picture.save("photo.jpg", "JPEG" if kind == "large" else "PNG", exif=exif)
    (expected,) = timm_sebow.predict(fitted.model, "photo.jpg", threshold=0.8)

    manual = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text()
    exec(next(code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "onnxruntime" in code), names := {})
    assert capsys.readouterr().out.startswith(expected.label)
    np.testing.assert_allclose(names["images"][0], inputs(fitted.model, ["photo.jpg"])[0], atol=0.06)

    card = (
        (fitted.folder / "tree" / "README.md").read_text().replace("path/to/this/folder", str(fitted.folder / "tree"))
    )
    exec(re.search(r"```python\n(.*?)```", card, re.S)[1], {})
    assert capsys.readouterr().out.splitlines()[0] == timm_sebow.predict(fitted.model, "photo.jpg")[0].label


@torch.no_grad()
def test_a_root_shrinks_its_images_without_onnxruntimes_slow_resize():
    tree = timm.create_model("sebow_tree", mother="test_resnet", learner="copied", img_size=40, shrink_to=32)
    root, images = tree.learners[0][0].eval(), torch.randn(3, 3, 40, 40)
    graph = to_onnx(root, [images])
    assert [node.op_type for node in graph.graph.node if "in0" in node.input and node.op_type != "Shape"] == ["MatMul"]
    torch.testing.assert_close(
        torch.tensor(session(graph).run(None, feeds([images]))[0]), root(images), atol=1e-4, rtol=1e-4
    )
