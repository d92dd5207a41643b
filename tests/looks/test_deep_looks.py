"""Looks that stop at an inner block, read several depths, or were tuned."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import timm
import torch

import timm_sebow
from timm_sebow.looks.backbones import Look
from timm_sebow.serving.exports.graphs import feeds, to_onnx
from timm_sebow.serving.exports.joining import join
from timm_sebow.serving.exports.pieces import cut
from timm_sebow.serving.exports.quantising import quantised
from timm_sebow.serving.onnx_files import session

SIDE = 48


@pytest.fixture(scope="module")
def images():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(24, 3, 1, 1, generator=generator) + torch.randn(24, 3, SIDE, SIDE, generator=generator)


@pytest.fixture(scope="module")
def deep(images):
    """Its first look is sure of a group, which binds the second, and sure of a class for half of the `images`."""
    torch.manual_seed(0)
    halved = replace(Look.resolve("test_vit@32"), depths=(2,), head=False)
    tuned = replace(Look.resolve(f"test_resnet@{SIDE}").deepened(), grid=2, tuned=True)
    pairs = {"parents": [4, 4, 5, 5, 6, 6], "names": [None] * 3}
    looks = [halved.to_json(), tuned.to_json()]
    tree = timm.create_model("sebow_look_tree", looks=looks, hierarchy=pairs, num_classes=4, threshold=0.0)
    tree.eval().requires_grad_(False).set_inference("single_path")
    for solver in tree.solvers:
        solver.weight.normal_()
    tree.solvers[0].bias[2:] = -20
    tree.set_threshold(float(tree(images).amax(1).exp().quantile(0.5)))
    assert tree.route(images)[1].sum() == len(images) // 2
    return tree


@pytest.fixture(scope="module")
def exported(deep, images):
    root = cut(deep, images, routes=True, keep_known=0.95)
    states = dict(root.feed(images))
    return root, {piece: to_onnx(piece.part, state) for piece, state in states.items()}, states


def test_the_graph_and_the_deployed_model_give_torchs_answers(deep, exported, images):
    root, graphs, _ = exported
    output, route = session(join(root, graphs)).run(None, {"images": images.numpy()})
    assert route.tolist() == deep.route(images)[1].tolist()
    np.testing.assert_allclose(output, deep(images), atol=1e-3)
    np.testing.assert_allclose(timm_sebow.deploy(deep, precision="fp32")(images), deep(images), atol=1e-3)


def test_int8_rounds_the_mother_and_leaves_the_textures_and_the_probabilities_alone(deep, exported, images):
    root, graphs, states = exported
    (second,) = root.children
    smaller = quantised(graphs[second], [feeds(states[second])])
    assert smaller.ByteSize() < 0.5 * graphs[second].ByteSize()
    shapes = onnx.shape_inference.infer_shapes(smaller).graph.value_info
    ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in shapes}
    assert {ranks[node.output[0]] for node in smaller.graph.node if node.op_type == "QuantizeLinear"} == {4}
    output, _ = session(join(root, graphs | {second: smaller})).run(None, {"images": images.numpy()})
    np.testing.assert_allclose(np.exp(output), deep(images).exp(), atol=0.03)


@pytest.mark.parametrize("look", [0, 1])
def test_heat_lies_on_the_patch_that_a_solver_reads_at_an_inner_depth(deep, look):
    tree = timm.create_model("sebow_look_tree", looks=[replace(deep.looks[look], size=96).to_json()], num_classes=2)
    tree.eval().requires_grad_(False)
    plain = torch.zeros(1, 3, 96, 96)
    marked = plain.clone()
    marked[..., 8:32, 64:88] = 2.5
    tree.centre.copy_(tree.view(0, plain)[0])
    tree.solvers[0].weight.copy_(torch.tensor([[1.0], [-1.0]]) * tree.embed(marked))

    heat = timm_sebow.explain(tree, marked[0]).heat
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row < len(heat) / 2 < column
