import math

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from routing import spread_traffic

from timm_sebow import Topology

UNEVEN = {"topology": [[0, 0], [0, 0, 1], [0, 0, 2]], "exits": [[1, 1], [0, 0]]}


def make(**kwargs):
    return timm.create_model("sebow_tree", **{"width": 8, "num_classes": 5, "img_size": 16} | kwargs).eval()


def varied(count):
    return 3 * torch.randn(count, 3, 1, 1) + torch.randn(count, 3, 16, 16)


def spread(tree, images):
    spread_traffic(tree, images)
    return tree


@st.composite
def topologies(draw):
    parents = []
    above = 1
    for _ in range(draw(st.integers(0, 3))):
        parents.append(draw(st.lists(st.integers(0, above - 1), min_size=1, max_size=4)))
        above = len(parents[-1])
    plain = Topology(parents)
    return Topology(parents, [node for node in plain.nodes if plain.children(node) and draw(st.booleans())])


@torch.no_grad()
def test_two_leaf_mixture_worked_by_hand():
    tree = make(topology=[[0, 0]], num_classes=2)
    fixed = {"senders.0_0.fc": [0.75, 0.25], "solvers.1_0": [0.4, 0.6], "solvers.1_1": [0.96, 0.04]}
    for name, probabilities in fixed.items():
        tree.get_submodule(name).weight.zero_()
        tree.get_submodule(name).bias.copy_(torch.tensor(probabilities).log() + 1.5)
    image = torch.randn(1, 3, 16, 16)

    # 0.75 × 0.4 + 0.25 × 0.96 = 0.54. Mixing the logits would give 0.62.
    assert tree(image).exp()[0].tolist() == pytest.approx([0.54, 0.46])
    assert torch.nn.functional.cross_entropy(tree(image), torch.tensor([1])).item() == pytest.approx(-math.log(0.46))
    tree.set_inference("single_path")
    assert tree(image).exp()[0].tolist() == pytest.approx([0.4, 0.6])


@settings(max_examples=30)
@given(topologies(), st.integers(0, 1000), st.sampled_from([1.0, 1e4]))
@torch.no_grad()
def test_probabilities_sum_to_one_and_the_two_inferences_agree(topology, seed, scale):
    torch.manual_seed(seed)
    images = varied(12)
    tree = spread(make(topology=topology), images)
    for sender in tree.senders.values():
        sender.fc.weight *= scale
        sender.fc.bias *= scale
    trace = tree.trace(images)
    torch.testing.assert_close(trace.solver_reach.exp().sum(1), torch.ones(12))
    torch.testing.assert_close(tree(images).exp().sum(1), torch.ones(12))
    torch.testing.assert_close(tree.forward_head(tree.forward_features(images)).exp().sum(1), torch.ones(12))
    tree.set_inference("single_path")
    torch.testing.assert_close(tree(images), trace.solver_output[torch.arange(12), trace.taken], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_single_path_follows_each_senders_first_choice_not_the_likeliest_leaf():
    tree = make(topology=[[0, 0], [0, 0, 1]], inference="single_path")
    for key, probabilities in {"0_0": [0.6, 0.4], "1_0": [0.45, 0.55]}.items():
        tree.senders[key].fc.weight.zero_()
        tree.senders[key].fc.bias.copy_(torch.tensor(probabilities).log())
    trace = tree.trace(varied(1))
    assert trace.solver_reach.exp()[0].tolist() == pytest.approx([0.27, 0.33, 0.4])
    assert trace.taken.tolist() == [1]


@torch.no_grad()
def test_single_path_runs_each_learner_once_on_its_own_images_only():
    images = varied(64)
    tree = spread(make(topology=[[0], [0, 0], [0, 0, 1, 1]], inference="single_path"), images)
    tree.senders["2_1"].fc.bias[1] = -1e4
    traffic = tree.trace(images).taken.bincount(minlength=4).tolist()
    assert all(traffic[:3])

    calls = {index: [] for index in range(4)}
    for index, learner in enumerate(tree.learners[3]):
        learner.register_forward_hook(lambda _, inputs, output, index=index: calls[index].append(len(output)))
    batched = tree(images)
    assert calls == {0: [traffic[0]], 1: [traffic[1]], 2: [traffic[2]], 3: []}
    torch.testing.assert_close(batched, torch.cat([tree(image[None]) for image in images]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("inference", ["multi_path", "single_path"])
@torch.no_grad()
def test_head_on_features_and_torchscript_match_forward(inference):
    images = varied(32)
    tree = spread(make(**UNEVEN, width=[8, 10, 12, 16], inference=inference), images)
    features = tree.forward_features(images)
    assert features.shape == (32, tree.num_features, 1, 1)
    torch.testing.assert_close(tree.forward_head(features), tree(images), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.jit.script(tree)(images), tree(images))
    assert tree(images[:0]).shape == (0, 5)


def test_training_reaches_every_parameter_even_when_set_to_single_path():
    tree = make(**UNEVEN, inference="single_path").train()
    tree.set_grad_checkpointing()
    torch.nn.functional.nll_loss(tree(varied(4)), torch.tensor([0, 1, 2, 3])).backward()
    assert all(parameter.grad is not None for parameter in tree.parameters())


@torch.no_grad()
def test_routing_arithmetic_stays_in_fp32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        output = make(**UNEVEN)(varied(8))
    torch.testing.assert_close(output.exp().sum(1), torch.ones(8))


def test_refuses_an_unknown_inference():
    with pytest.raises(ValueError, match="single_path"):
        make().set_inference("single")


@torch.no_grad()
def test_routing_names_the_solver_that_the_dense_pass_would_take():
    images = varied(64)
    tree = spread(make(**UNEVEN), images)
    trace = tree.trace(images)
    output, taken = tree.route(images)
    assert torch.equal(taken, trace.taken)
    torch.testing.assert_close(output, trace.solver_output[range(64), taken], atol=1e-4, rtol=1e-4)
    assert tree.route(images[5:6])[1] == taken[5]
