from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from routing import spread_traffic
from torch.utils.flop_counter import FlopCounterMode

import timm_sebow
from timm_sebow.core.costs import measure
from timm_sebow.core.solver import lead
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.sebow.losses import routed_loss
from timm_sebow.sebow.recipes import choose

SHAPE = {"topology": [[0], [0, 0]], "exits": [[0, 0], [1, 0]], "width": 8, "num_classes": 3, "img_size": 16}


def make(**kwargs):
    return timm.create_model("sebow_tree", **SHAPE | {"exit_margins": [1, 1]} | kwargs).eval()


@pytest.fixture
@torch.no_grad()
def gated(varied_images):
    """A quarter of the images leave at each exit, and the rest are spread over both leaves."""
    tree = make(inference="single_path")
    for solver in tree.solvers.values():
        solver.weight.normal_()
    spread_traffic(tree, varied_images, [0.25, 0.25])
    assert tree.trace(varied_images).taken.bincount().min() >= 4
    return tree


@torch.no_grad()
def test_an_image_leaves_at_the_first_exit_that_is_sure_enough(gated, varied_images):
    trace = gated.trace(varied_images)
    first, second = (lead(trace.solver_output, 3)[:, :2] > torch.tensor(gated.exit_margins())).T
    output, taken = gated.route(varied_images)
    assert torch.equal(taken == 0, first) and torch.equal(taken == 1, second & ~first)
    assert torch.equal(taken, trace.taken)
    torch.testing.assert_close(output, trace.solver_output[range(64), taken], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(trace.solver_reach.exp().sum(1), torch.ones(64))
    assert list(gated.senders) == ["1_0"]


@torch.no_grad()
def test_the_stated_macs_are_those_that_run(gated, varied_images):
    stated = torch.tensor([path.macs for path in measure(gated, (3, 16, 16))[1]])[gated.route(varied_images)[1]]
    with FlopCounterMode(display=False) as counter:
        gated(varied_images)
    assert counter.get_total_flops() / 2 == pytest.approx(stated.sum().item(), rel=1e-3)


@torch.no_grad()
def test_multi_path_and_the_widest_second_branch_mix_the_leaves_alone(gated, varied_images):
    plain = make(exits=[], exit_margins=None)
    plain.load_state_dict(gated.state_dict(), strict=False)
    for setting in (["multi_path"], ["single_path", 0.0]):
        gated.set_inference(*setting)
        torch.testing.assert_close(gated(varied_images), plain(varied_images), atol=1e-4, rtol=1e-4)


def test_in_training_every_solver_learns_from_every_image(gated, varied_images):
    reach = gated.train().trace(varied_images).solver_reach.exp()
    torch.testing.assert_close(reach[:, :2], torch.tensor([0.2, 0.16]).expand(64, 2))

    # With only the term that is weighted by reach, on an image that would leave at the first exit.
    sure = varied_images[gated.eval().route(varied_images)[1] == 0][:2]
    recipe = replace(choose("fast", 100, 16), every_leaf=0.0, information=0.0)
    routed_loss(gated.train().trace(sure), torch.tensor([0, 1]), recipe).backward()
    assert all(solver.weight.grad.abs().sum() > 0 for solver in gated.solvers.values())


@torch.no_grad()
def test_every_form_of_the_tree_takes_the_same_exits(gated, varied_images, tmp_path):
    save_model(gated, tmp_path / "tree", ["a", "b", "c"], {}, "")
    timm_sebow.export(gated, tmp_path / "tree.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "tree.onnx")
    forms = [
        timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True, inference="single_path").eval(),
        torch.jit.script(gated),
        timm_sebow.deploy(gated, precision="fp32"),
        lambda x: gated.forward_head(gated.forward_features(x)),
        lambda x: session.run(None, {"images": x.numpy()})[0],
    ]
    for form in forms:
        np.testing.assert_allclose(form(varied_images), gated(varied_images), atol=1e-3)


def test_an_explanation_ends_at_the_exit(gated, varied_images):
    taken = gated.route(varied_images)[1].tolist()
    for solver, route in enumerate([["0.0"], ["0.0", "1.0"], ["0.0", "1.0", "2.0"]]):
        explanation = timm_sebow.explain(gated, varied_images[taken.index(solver)])
        assert [step.node for step in explanation.route] == route
        assert (route[-1] if solver < 2 else "1.0") in explanation.heat_maps


@pytest.mark.parametrize("margins", [[1], [1, -1], [1, float("nan")], [1, "2"], 2, [1, 1e9]])
def test_bad_margins_are_refused(margins):
    with pytest.raises(ValueError, match="exit_margins"):
        make(exit_margins=margins)
