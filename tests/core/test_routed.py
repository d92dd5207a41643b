"""Every routed model keeps the same promises."""

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from timm_sebow.core.hierarchy import Hierarchy
from timm_sebow.core.routed import RoutedModel, name_routes
from timm_sebow.looks.cascade import HOLD, answering_look, outputs_by_look, route


def remember(solvers):
    """So that some images are unknown, and some are not."""
    for solver in solvers:
        solver.centre = torch.zeros(solver.remembered)
        solver.means = torch.nn.functional.normalize(torch.randn(solver.out_features, solver.remembered))
        solver.cutoffs = torch.full((3,), 0.1)


@pytest.fixture(params=["tree", "look tree", "forest"])
def model(request, tree, varied_images):
    if request.param == "forest":
        return timm.create_model(
            "dndf", backbone="test_resnet", num_trees=2, depth=2, num_classes=3, img_size=16
        ).eval()
    if request.param == "tree":
        remember(tree.solvers.values())
        return tree
    looks = ["test_resnet.r160_in1k@16", "test_resnet.r160_in1k@24", "test_resnet.r160_in1k@32"]
    looker = timm.create_model("sebow_look_tree", looks=looks, num_classes=3, threshold=0.0).eval()
    remember(looker.solvers)
    with torch.no_grad():
        for solver in looker.solvers:
            solver.weight.normal_()
        looker.set_threshold(float(looker.answer(varied_images).output.amax(1).exp().median()) + 1e-3)
    return looker


def through_stages(stage, *state):
    answer, way, onward = stage.run(*state)
    if way is not None and 0 <= int(way) < len(stage.onward):
        return through_stages(stage.onward[int(way)], *onward)
    return answer


@torch.no_grad()
def test_stages_the_trace_and_forward_all_give_the_answer(model, varied_images):
    assert isinstance(model, RoutedModel)
    answer = model.answer(varied_images)
    traced = model.trace_answer(varied_images)
    assert len(set(name_routes(answer.taken, model.route_names()))) > 1
    torch.testing.assert_close(traced[1:], answer[1:])

    for row, image in enumerate(varied_images[:16].split(1)):
        expected = [None if part is None else part[row : row + 1] for part in answer]
        torch.testing.assert_close(list(through_stages(model.first_stage(), image)), expected, atol=1e-4, rtol=1e-4)
    for inference, expected in (("single_path", answer), ("multi_path", traced)):
        model.set_inference(inference)
        torch.testing.assert_close(model(varied_images), expected.output, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 2**32), st.integers(1, 4), st.floats(0, 1))
def test_an_image_leaves_at_the_first_look_that_is_sure_or_at_the_last(seed, looks, threshold):
    logits = list(4 * torch.randn(looks, 8, 5, generator=torch.Generator().manual_seed(seed)))
    layout = Hierarchy.flat(5).layout
    output, taken = route(logits, layout, threshold, HOLD)
    outputs = outputs_by_look(logits, layout, threshold, HOLD)
    assert torch.equal(taken, answering_look(outputs, threshold))
    for row, look in enumerate(taken.tolist()):
        sure = [bool(own[row].max().exp() > threshold) for own in outputs]
        assert not any(sure[:look]) and (sure[look] or look == looks - 1)
        assert torch.equal(output[row], outputs[look][row])
