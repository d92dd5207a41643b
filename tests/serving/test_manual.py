"""A look tree's file, and the programs that docs/deploying.md and docs/explaining.md show."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import timm_sebow
from timm_sebow.data.pictures import Preprocessing, data_config

MANUAL = Path(__file__).parents[2] / "docs" / "deploying.md"


def snippet(page, mark):
    return next(code for code in re.findall(r"```python\n(.*?)```", page, re.S) if mark in code)


@pytest.fixture(scope="module")
def look_graph(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "tree.onnx"
    timm_sebow.export(fitted.folder, path, routes=True, threshold=0.8)
    return path


def test_a_look_trees_graph_gives_the_route_the_group_and_unknown(fitted, look_graph, shades, colours):
    paths = [*sorted(shades.glob("test/*/*")), colours / "green" / "0.png"]
    expected = timm_sebow.predict(fitted.model, paths, threshold=0.8)
    assert len({answer.route for answer in expected}) == 2
    for ours, theirs in zip(timm_sebow.predict(look_graph, paths), expected, strict=True):
        assert (ours.label, ours.route, ours.unknown) == (theirs.label, theirs.route, theirs.unknown)
        assert ours.group == theirs.group

    prepare = Preprocessing(data_config(fitted.model))
    runner = onnxruntime.InferenceSession(look_graph)
    (nodes,) = runner.run(["group"], {"images": np.stack([prepare(path) for path in paths])})
    assert [output.name for output in runner.get_outputs()] == ["output", "route", "unknown", "group"]
    assert [len(fitted.model.hierarchy.members[node]) for node in nodes] == [len(answer.group) for answer in expected]
    assert not any(node.op_type == "Resize" for node in onnx.load(look_graph).graph.node)


def save_photo(kind, path):
    pixels = np.zeros((40, 90, 3), np.uint8) + np.uint8([200, 40, 40])
    pixels[:, 40:] = (40, 40, 200)
    pixels[:15] = (40, 190, 40)
    picture = Image.fromarray(pixels[..., 0] * np.uint16(200) if kind == "deep" else pixels)
    if kind == "transparent":
        picture.putalpha(Image.linear_gradient("L").resize(picture.size).point(lambda level: min(255, 2 * level)))
    if kind == "large":
        picture = picture.resize((3001, 1999))
    exif = Image.Exif()
    exif[0x0112] = 6 if kind in ("rotated", "large") else 1
    picture.save(path, "JPEG" if kind == "large" else "PNG", exif=exif)


@pytest.mark.parametrize(("crop_mode", "crop_pct"), [("center", 0.9), ("squash", 1.0)])
@pytest.mark.parametrize("kind", ["rotated", "transparent", "large", "deep"])
def test_the_onnx_snippet_follows_predict(look_graph, tmp_path, monkeypatch, capsys, kind, crop_mode, crop_pct):
    monkeypatch.chdir(tmp_path)
    save_photo(kind, "photo.jpg")
    model = onnx.load(look_graph)
    stated = {entry.key: entry.value for entry in model.metadata_props}
    how = json.loads(stated["preprocessing"]) | {"crop_mode": crop_mode, "crop_pct": crop_pct}
    onnx.helper.set_model_props(model, stated | {"preprocessing": json.dumps(how)})
    onnx.save(model, "flowers.onnx")

    names = {}
    exec(snippet(MANUAL.read_text(encoding="utf-8"), "get_modelmeta"), names)
    assert capsys.readouterr().out.startswith(timm_sebow.predict("flowers.onnx", "photo.jpg")[0].label)
    np.testing.assert_allclose(names["images"][0], Preprocessing(how)("photo.jpg"), atol=0.06)


def test_the_cards_snippet_follows_predict(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_photo("rotated", "photo.jpg")
    card = (fitted.folder / "tree" / "README.md").read_text(encoding="utf-8")
    exec(snippet(card, "predict").replace("path/to/this/folder", str(fitted.folder / "tree")), {})
    assert capsys.readouterr().out.splitlines()[0] == timm_sebow.predict(fitted.model, "photo.jpg")[0].label


class ThreadingServer(ThreadingMixIn, WSGIServer):
    pass


def test_the_web_service_answers_uploads_at_once_and_refuses_what_is_no_image(fitted, shades):
    names = {}
    exec(snippet(MANUAL.read_text(encoding="utf-8"), "wsgi").replace("runs/flowers", fitted.folder.as_posix()), names)
    paths = sorted(shades.glob("test/*/0.png"))
    uploads = [*(path.read_bytes() for path in paths), b"not a picture", b""]

    with make_server("127.0.0.1", 0, names["app"], ThreadingServer) as server:

        def post(upload):
            with closing(HTTPConnection(*server.server_address)) as connection:
                connection.request("POST", "/", upload)
                response = connection.getresponse()
                return response.status, json.load(response)

        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with ThreadPoolExecutor(4) as pool:
                replies = list(pool.map(post, uploads))
        finally:
            server.shutdown()

    assert [status for status, _ in replies] == [200] * len(paths) + [400, 400]
    for (_, answer), expected in zip(replies, timm_sebow.predict(fitted.model, paths, top=3), strict=False):
        assert answer["label"] == expected.label
        assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-3)
    assert "Cannot read" in replies[-2][1]["error"]


def test_the_snippets_on_predicting_and_explaining_tell_of_the_same_answer(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_photo("rotated", "photo.jpg")
    page = MANUAL.with_name("explaining.md").read_text(encoding="utf-8")
    names = {}
    for mark in ("predict(", 'explain("runs'):
        exec(snippet(page, mark).replace("runs/caltech101", fitted.folder.as_posix()), names)
    fields, probabilities, headline, *_ = capsys.readouterr().out.splitlines()
    label = names["answer"].label
    assert fields.startswith(label) and probabilities.startswith(f"{{'{label}'") and headline.startswith(label)
