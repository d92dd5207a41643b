import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from onnxruntime import quantization
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder

import timm_sebow
from timm_sebow.config.shared import DataConfig
from timm_sebow.data.pictures import Preprocessing, data_config
from timm_sebow.data.sources import load_data
from timm_sebow.looks.backbones import Look
from timm_sebow.runs.inputs import with_validation
from timm_sebow.runs.saved.loading import load_model
from timm_sebow.serving.exports import graphs, quantising
from timm_sebow.serving.exports.graphs import feeds, to_onnx
from timm_sebow.serving.exports.pieces import cut
from timm_sebow.serving.exports.samples import Sampler
from timm_sebow.serving.onnx_files import session
from timm_sebow.serving.settings import ExportConfig


def run(path, images):
    runner = onnxruntime.InferenceSession(path)
    names = [output.name for output in runner.get_outputs()]
    return dict(zip(names, runner.run(None, {"images": images.numpy()}), strict=True))


def with_bodies(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from with_bodies(attribute.g)


def kinds(model):
    return {node.op_type for graph in with_bodies(model.graph) for node in graph.node}


def inputs(model, paths):
    return torch.stack(list(map(Preprocessing(data_config(model)), paths)))


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    result = timm_sebow.train(
        colours, width=32, epochs=5, batch_size=16, topology=[[0, 0]], validation_share=0.3, output=folder
    )
    timm_sebow.export(timm_sebow.deploy(result.model), folder / "tree.onnx")
    return result


@torch.no_grad()
def test_a_mother_that_two_looks_share_is_written_once_and_no_resize_is_left(tmp_path):
    looks = [Look.resolve(f"test_vit@{size}").to_json() | {"arguments": {"depth": 1}} for size in (32, 48)]
    tree = timm.create_model("sebow_look_tree", looks=looks, num_classes=3, threshold=1.0).eval()
    timm_sebow.export(tree, tmp_path / "tree.onnx")
    model = onnx.load(tmp_path / "tree.onnx")
    onnx.checker.check_model(model)
    stored = sum(weight.ByteSize() for graph in with_bodies(model.graph) for weight in graph.initializer)
    assert stored < 1.2 * sum(weight.nbytes for weight in tree.parameters())
    assert "Resize" not in kinds(model)
    images = torch.randn(3, *data_config(tree)["input_size"])
    np.testing.assert_allclose(run(tmp_path / "tree.onnx", images)["output"], tree(images), atol=1e-4)


@torch.no_grad()
def test_a_forests_graph_gives_its_leaves(varied_images, tmp_path):
    forest = timm.create_model("dndf", backbone="test_resnet", num_trees=2, depth=2, num_classes=2, img_size=16).eval()
    timm_sebow.export(forest, tmp_path / "forest.onnx", routes=True)
    answers = timm_sebow.predict(tmp_path / "forest.onnx", varied_images)
    assert [answer.route for answer in answers] == [
        answer.route for answer in timm_sebow.predict(forest, varied_images)
    ]


def test_onnxruntimes_own_quantisers_keep_the_answers(trained, colours, tmp_path):
    source = trained.folder / "tree.onnx"
    images = inputs(trained.model, sorted(colours.glob("*/*")))
    expected = run(source, images)
    assert list(expected) == ["output"]
    quantization.quantize_dynamic(source, tmp_path / "dynamic.onnx", extra_options={"EnableSubgraph": True})
    quantization.quantize_static(source, tmp_path / "static.onnx", quantising.Reader([{"images": images.numpy()}]))
    assert "Conv" not in kinds(onnx.load(tmp_path / "dynamic.onnx"))
    for name in ("dynamic", "static"):
        np.testing.assert_allclose(
            np.exp(run(tmp_path / f"{name}.onnx", images)["output"]), np.exp(expected["output"]), atol=0.1
        )


def test_int8_keeps_the_answers(sebow, trained, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "milliseconds", lambda models, images: [1.0] * len(models))
    printed = sebow("export", trained.folder, "--int8", "--data", colours, "--output", tmp_path / "int8.onnx")
    held_out = trained.metrics["final"]["images"]
    assert f"On {held_out} images that the run did not see" in printed and "agrees with fp32" in printed
    assert (tmp_path / "int8.onnx").stat().st_size < 0.5 * (trained.folder / "tree.onnx").stat().st_size
    images = inputs(trained.model, sorted(colours.glob("*/*")))
    assert run(tmp_path / "int8.onnx", images)["output"].argmax(1).tolist() == trained.model(images).argmax(1).tolist()
    accuracy = timm_sebow.evaluate(trained.folder / "tree.onnx", colours)["accuracy_single_path"]
    table = sebow("evaluate", tmp_path / "int8.onnx", "--data", colours)
    assert f"{accuracy:.2%}" in table


class Pooled(nn.Module):
    """The export of its last step reads the batch size, as do those of a tree's node and of a look."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU())
        nn.init.normal_(self.layers[0].bias)

    def forward(self, images):
        return F.adaptive_avg_pool2d(self.layers(images.contiguous(memory_format=torch.channels_last)), 1)


def first_node(images):
    tree = timm.create_model("sebow_lean_vgg13", pretrained=True, inference="single_path").eval()
    tree.settle_memory()
    return cut(tree, images, routes=True, keep_known=0.95).part


@pytest.fixture
def in_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # Or its import would report to Intel.
    core = pytest.importorskip("openvino").Core()
    return lambda content: core.compile_model(core.read_model(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def test_openvino_gives_every_output_of_a_tree_as_batches_grow(in_openvino, tmp_path):
    timm_sebow.export("sebow_lean_vgg13", tmp_path / "tree.onnx", routes=True)
    compiled = in_openvino((tmp_path / "tree.onnx").read_bytes())
    torch.manual_seed(0)
    for count in (1, 5, 40):
        images = F.interpolate(torch.randn(count, 3, 4, 4), 32, mode="bicubic")
        outputs = compiled(images.numpy())
        for name, expected in run(tmp_path / "tree.onnx", images).items():
            np.testing.assert_allclose(outputs[name], expected, atol=1e-3)


@pytest.mark.parametrize("make", [first_node, lambda _: Pooled()], ids=["node", "pooled"])
@torch.no_grad()
def test_openvino_reads_int8_as_onnxruntime_does(in_openvino, make):
    torch.manual_seed(0)
    images = F.interpolate(torch.randn(8, 3, 4, 4), 32, mode="bicubic")
    graph = quantising.quantised(to_onnx(make(images), [images]), [feeds([images])])
    compiled = in_openvino(graph.SerializeToString())
    outputs = session(graph).run(None, feeds([images]))
    (maps,) = [place for place, output in enumerate(outputs) if output.ndim == 4]
    assert np.abs(compiled(feeds([images]))[maps] - outputs[maps]).mean() < 0.05 * np.abs(outputs[maps]).mean()


def judged_for_int8(model, data):
    config = ExportConfig(model=model, data=data, int8=True)
    samples = Sampler(config, model, data_config(model)).for_int8()
    return samples.judged, torch.cat([images for images, _ in samples.judged])


def test_int8_is_never_judged_on_an_image_that_was_trained_on(trained, colours, make_classes, tmp_path):
    model = load_model(trained.folder)
    originals = inputs(model, sorted(colours.glob("*/*")))
    judged, images = judged_for_int8(model, colours)
    held_out = with_validation(load_data(str(colours)), DataConfig(validation_share=0.3)).splits["validation"]
    held_paths = [file["path"] for file in held_out.images["image"]]
    assert judged.held_out and len(images) == len(held_paths)
    assert torch.cdist(images.flatten(1), inputs(model, held_paths).flatten(1)).amin(1).max() < 0.5

    # A validation split of new images and of copies is judged without the copies.
    data = shutil.copytree(colours, tmp_path / "data" / "train").parent
    make_classes(data / "val", {"red": 11, "green": 11, "blue": 11}, seed=5)
    trained_on = next(path for path in colours.glob("red/*") if str(path) not in held_paths)
    shutil.copy(trained_on, data / "val" / "red" / "copy.png")
    assert len(judged_for_int8(model, data)[0]) == 33

    # Without its run's folder, nothing tells what a model saw.
    judged, images = judged_for_int8(load_model(shutil.copytree(trained.folder / "tree", tmp_path / "alone")), colours)
    assert not judged.held_out and torch.cdist(images.flatten(1), originals.flatten(1)).min() > 1


def test_the_comparison_says_when_int8_changes_more_answers_than_its_check_allows(trained, colours):
    sample, _ = judged_for_int8(load_model(trained.folder), colours)
    fp32 = onnx.load(trained.folder / "tree.onnx")
    harmed = onnx.load(trained.folder / "tree.onnx")
    harmed.graph.node[-1].op_type = "Neg"
    assert "changes more answers" in quantising.comparison(fp32, harmed, sample)
    assert "changes more answers" not in quantising.comparison(fp32, fp32, sample)


def test_a_fits_training_images_do_not_pass_for_held_out_ones(fitted, shades, caplog):
    judged, _ = judged_for_int8(load_model(fitted.folder), shades)
    assert (judged.held_out, judged.cropped, len(judged)) == (False, False, 36) and "test images" in judged.title
    judged, _ = judged_for_int8(load_model(fitted.folder), shades / "train")
    assert not judged.held_out and "crops" in judged.title
    assert timm_sebow.evaluate(fitted.folder, shades, split="validation")["split"] == "train"
    assert "say nothing of new ones" in caplog.text


def test_evaluate_leaves_out_copies_and_re_saves_of_training_images(
    sebow, trained, colours, make_classes, tmp_path, caplog
):
    train = with_validation(load_data(str(colours)), DataConfig(validation_share=0.3)).splits["train"]
    first, second = (Path(file["path"]) for file in train.images[:2]["image"])
    data = make_classes(tmp_path / "data", {"red": 2, "green": 2, "blue": 2}, seed=5)
    new = timm_sebow.evaluate(trained.folder, data)
    for folder in (data, tmp_path / "old"):
        (folder / first.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(first, folder / first.parent.name / "copy.png")
        Image.open(second).save(folder / first.parent.name / "re-saved.bmp")

    assert timm_sebow.evaluate(trained.folder, data) == new | {"copies_left_out": 2}
    assert "2 image(s) were left out" in sebow("evaluate", trained.folder, "--data", data)
    only_old = timm_sebow.evaluate(trained.folder, [(str(path), path.parent.name) for path in tmp_path.glob("old/*/*")])
    assert (only_old["split"], only_old["images"]) == ("train", 2) and "say nothing of new ones" in caplog.text


def test_int8_is_judged_on_validation_images_and_only_reported_on_the_test_split(
    sebow, make_classes, tmp_path, monkeypatch
):
    data = tmp_path / "data"
    for seed, (split, count) in enumerate({"train": 6, "val": 15, "test": 5}.items()):
        make_classes(data / split, {"red": count, "green": count}, seed=seed)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.pretrained_cfg = {"input_size": (3, 16, 16)}
    model.num_classes = 2
    judged = []
    monkeypatch.setattr(quantising, "harm", lambda fp32, int8, labels: judged.append(len(labels)) or "costs accuracy")
    monkeypatch.setattr("timm_sebow.runs.saved.loading.load_model", lambda source: model)

    printed = sebow("export", "small", "--int8", "--data", data, "--output", tmp_path / "kept.onnx")
    assert judged == [30] and "30 validation images" in printed
    assert "On 10 test images:" in printed and "accuracy |" in printed
    assert "QuantizeLinear" not in kinds(onnx.load(tmp_path / "kept.onnx"))
    with pytest.raises(ValueError, match="only test images"):
        timm_sebow.export(model, tmp_path / "no.onnx", int8=True, data={"test": ImageFolder(data / "test")})


@pytest.mark.parametrize(
    ("fp32", "int8", "labels", "fault"),
    [
        ([0.9] * 100, [0.899] * 100, [0] * 100, None),
        ([0.51] * 100, [0.49] * 3 + [0.51] * 97, None, "changes 3.0% of the answers"),
        ([0.99] * 100, [0.9] * 100, None, "lowers the answers' probability by 9.0 points"),
        ([0.51] * 100, [0.49] + [0.51] * 99, None, None),
        ([0.51] * 100, [0.49] + [0.51] * 99, [0] * 100, "costs accuracy"),
    ],
)
def test_int8_must_agree_with_fp32_and_keep_held_out_accuracy(fp32, int8, labels, fault):
    fp32, int8 = (torch.tensor([[first, 1 - first] for first in shares]) for shares in (fp32, int8))
    assert quantising.harm(fp32, int8, labels and torch.tensor(labels)) == fault


@pytest.mark.parametrize(
    "layer", [nn.Conv2d(8, 8, 3), nn.Sequential(nn.ReLU(), nn.Linear(8, 8))], ids=["conv", "linear"]
)
def test_no_pair_of_int8_products_overflows_sixteen_bits(layer):
    """They would saturate on a CPU that has AVX2 and no VNNI, whatever this one has."""
    images = torch.randn(2, 8, 8, 8)
    model = quantising.quantised(to_onnx(layer, [images]), [feeds([images])])
    weights = [onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer]
    largest = max(np.abs(weight.astype(int)).max() for weight in weights if weight.dtype == np.int8)
    assert 0 < 2 * 255 * largest < 2**15


def test_a_graph_that_does_not_give_torchs_answers_is_not_written(refused, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "feeds", lambda state: feeds([-state[0], *state[1:]]))
    assert "does not give torch's answers" in refused("export", trained.folder, "--output", tmp_path / "tree.onnx")
    assert not list(tmp_path.glob("*.onnx"))
    assert "needs --data" in refused("export", trained.folder, "--int8")


class Resizer(nn.Module):
    def forward(self, images):
        return [
            F.interpolate(images, [12, 14], mode="bicubic"),
            F.interpolate(images, [9, 30], mode="bicubic", antialias=True),
            F.interpolate(images, scale_factor=0.45, mode="bilinear", antialias=True),
        ]


def test_antialiased_and_bicubic_resizing_become_products_with_the_same_result():
    images = torch.randn(3, 3, 20, 24)
    graph = to_onnx(Resizer(), [images])
    assert kinds(graph) == {"MatMul"}
    for ours, theirs in zip(session(graph).run(None, feeds([images])), Resizer()(images), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
