"""What holds for models of any shape. The examples are drawn from a fixed seed."""

from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from routing import spread_traffic
from timm.models._hub import save_for_hf

from timm_sebow import Topology
from timm_sebow.core.routed import INFERENCES
from timm_sebow.runs.saved.saving import save_model

SIDE = 16


@st.composite
def trees(draw):
    parents = []
    for _ in range(draw(st.integers(0, 3))):
        above = len(parents[-1]) if parents else 1
        parents.append(draw(st.lists(st.integers(0, above - 1), min_size=1, max_size=3)))
    plain = Topology(parents)
    exits = [node for node in plain.nodes if plain.children(node) and draw(st.booleans())]
    margins = [draw(st.sampled_from([0.0, 0.05, 0.2])) for _ in exits]
    return {
        "model_name": "sebow_tree",
        "width": draw(st.sampled_from([4, 6])),
        "topology": Topology(parents, exits),
        "exit_margins": margins if exits and draw(st.booleans()) else None,
        "sender": draw(st.sampled_from(["conv", "pooled"])),
        "global_pool": draw(st.sampled_from(["avg", "max", "avgmax"])),
    }


supernets = st.fixed_dictionaries(
    {
        "model_name": st.just("sebow_supernet"),
        "width": st.just(4),
        "learners": st.lists(st.integers(1, 3), min_size=1, max_size=2).map(lambda counts: [1, *counts]),
        "receiver": st.sampled_from(["softmax", "gumbel_hard"]),
    }
)
look_trees = st.fixed_dictionaries(
    {
        "model_name": st.just("sebow_look_tree"),
        "looks": st.lists(st.sampled_from(["test_resnet@16", "test_resnet@32", "test_vit@32"]), min_size=1, max_size=3),
    }
)
forests = st.fixed_dictionaries(
    {
        "model_name": st.just("dndf"),
        "backbone": st.just("test_resnet"),
        "num_trees": st.integers(1, 3),
        "depth": st.integers(1, 3),
    }
)


def made(arguments, seed, in_chans=3):
    """A model, and images that take several of its routes."""
    torch.manual_seed(seed)
    images = 3 * torch.randn(12, in_chans, 1, 1) + torch.randn(12, in_chans, SIDE, SIDE)
    model = timm.create_model(**arguments, num_classes=4, img_size=SIDE, in_chans=in_chans).eval()
    if arguments["model_name"] == "sebow_tree":
        spread_traffic(model, images, [0.3] * len(model.exit_margins()))
    if arguments["model_name"] == "sebow_look_tree":
        for solver in model.solvers:
            solver.scale_logits(30)
        model.set_threshold(0.5)
    return model, images


@settings(max_examples=20)
@given(trees() | look_trees, st.integers(0, 1000), st.permutations(range(12)), st.integers(1, 11))
@torch.no_grad()
def test_an_images_answer_does_not_depend_on_the_rest_of_its_batch(arguments, seed, order, cut):
    model, images = made(arguments, seed)
    model.set_inference("single_path")
    output, taken = model.route(images)
    torch.testing.assert_close(output.exp().sum(1), torch.ones(12))
    for rows in (order[:1], order[:cut], order[cut:]):
        torch.testing.assert_close(model(images[rows]), output[rows], atol=1e-3, rtol=0)
        assert torch.equal(model.route(images[rows])[1], taken[rows])


@settings(max_examples=8)
@given(look_trees, st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
@torch.no_grad()
def test_a_higher_threshold_never_gives_an_image_fewer_looks(arguments, seed, one, other):
    model, images = made(arguments, seed)
    model.hold = 1.0
    looks = []
    for threshold in sorted([one, other]):
        model.set_threshold(threshold)
        output, taken = model.route(images)
        left_early = taken < len(model.looks) - 1
        assert (output[left_early].amax(1).exp() > threshold).all()
        looks.append(taken)
    assert (looks[0] <= looks[1]).all()


@settings(max_examples=30)
@given(
    trees() | supernets | look_trees | forests,
    st.integers(0, 1000),
    st.sampled_from([1, 3]),
    st.sampled_from(INFERENCES),
    st.booleans(),
)
@torch.no_grad()
def test_a_model_loads_as_it_was_whoever_saved_it(arguments, seed, in_chans, inference, by_timm):
    model, images = made(arguments, seed, in_chans)
    if hasattr(model, "set_inference"):
        model.set_inference(inference)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        if by_timm:
            save_for_hf(model, folder, safe_serialization=True)
        else:
            save_model(model, folder, None, {}, "")
        loaded = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    assert (loaded.model_args(), loaded.inference) == (model.model_args(), model.inference)
    assert loaded.pretrained_cfg["input_size"] == (in_chans, SIDE, SIDE)
    assert torch.equal(loaded(images), model(images))
