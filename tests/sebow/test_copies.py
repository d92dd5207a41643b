import importlib.util
from pathlib import Path

import pytest
import timm
import torch
from timm.models import SwinTransformer, build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

import timm_sebow
from timm_sebow.core.costs import measure
from timm_sebow.core.mothers import create
from timm_sebow.sebow.mothers.inheritance import inherit

spec = importlib.util.spec_from_file_location("sweep", Path(__file__).parents[2] / "recipes" / "mothers.py")
sweep = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sweep)

# One of each way in which timm's models are put together. recipes/mothers.py tries every family.
MOTHERS = [
    "test_resnet",
    "test_convnext",
    "test_efficientnet",
    "small_swin",
    "test_vit",
    "test_byobnet",
    "test_nfnet",
    "dla46_c",
]
default_cfgs = generate_default_cfgs({"small_swin": {"fixed_input_size": True}})


def chain(mother, **kwargs):
    shape = {"topology": [[0], [0], [0]], "num_classes": 3, "img_size": 64}
    return timm.create_model("sebow_tree", mother=mother, learner="copied", **shape | kwargs).eval()


@pytest.mark.parametrize("mother", MOTHERS)
def test_a_mother_goes_from_supernet_to_loaded_tree(mother):
    tree = sweep.round_trip(mother, 64)
    assert tree.blueprint.copy.work() < 0.9 or mother == "test_nfnet"  # her convolutions standardise their weights
    assert tree(torch.randn(3, 3, 64, 64)).exp().sum(1).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("mother", ["test_resnet", "test_convnext", "test_vit"])
def test_at_full_width_the_sections_give_her_features(mother):
    hers, images = create(mother, 64), torch.randn(2, 3, 64, 64)
    tree = chain(mother, channels={})
    inherit(tree, hers)
    expected = hers.forward_features(images)
    expected = expected.transpose(1, 2)[..., None] if expected.ndim == 3 else expected
    torch.testing.assert_close(tree.forward_features(images)[:, :-1], expected)


def test_channels_that_are_sliced_and_joined_again_stay():
    assert 0.4 < chain("rexnet_100").blueprint.copy.work() <= 0.5


def test_a_path_costs_half_of_her_or_has_the_width_asked_for():
    hers = measure(create("resnet18", 64), (3, 64, 64))[0].macs
    assert 0.4 < measure(chain("resnet18"), (3, 64, 64))[0].macs / hers <= 0.5
    assert chain("resnet18", width=[16, 32, 32, 64]).blueprint.width == (16, 32, 32, 64)


def test_a_transformers_sender_looks_at_a_square_of_patches():
    tree = chain("test_vit", topology=[[0], [0], [0, 0]])
    (heat,) = timm_sebow.explain(tree, torch.randn(3, 64, 64)).heat_maps.values()
    pixels = torch.tensor(list(heat.tobytes())).view(*heat.size, 3)
    redness = pixels[..., 0] - pixels[..., 2]
    assert (redness.amax(1) - redness.amin(1)).max() > 20  # a column of tokens would be even along each row


class Odd(nn.Module):
    """Her code counts on the width of her first layer, which no graph shows."""

    def __init__(self, trouble=None, **kwargs):
        super().__init__()
        self.one, self.two, self.trouble = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3), trouble

    def forward_features(self, x):
        x = self.one(x)
        if self.trouble == "branch" and x.mean() > 0:
            x = -x
        return self.two(x + torch.zeros(16, 1, 1, device=x.device))


@pytest.fixture(scope="module", autouse=True)
def odd_mothers():
    @register_model
    def small_swin(pretrained=False, **kwargs):
        """Two stages have a block with shifted windows."""
        shape = {"embed_dim": 16, "depths": (2, 2, 1, 1), "num_heads": (1, 2, 2, 4)}
        return build_model_with_cfg(SwinTransformer, "small_swin", pretrained, **shape, **kwargs)

    @register_model
    def stubborn_net(**kwargs):
        return Odd()

    @register_model
    def branching_net(**kwargs):
        return Odd("branch")


def test_a_section_that_cannot_be_narrowed_keeps_her_width_and_says_so(caplog):
    tree = chain("stubborn_net", topology=[[0]], pretrained_cfg={})
    assert tree.blueprint.width[0] == 16 > tree.blueprint.width[1]
    assert "Sections [0] of stubborn_net cannot be narrowed" in caplog.text


def test_a_mother_that_cannot_be_cut_is_named_with_the_reason():
    with pytest.raises(ValueError, match=r"'branching_net' cannot be a mother.*control flow"):
        chain("branching_net", pretrained_cfg={})


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"channels": [1]}, "channels must map"),
        ({"channels": {"conv1.0.weight": [10**9]}}, "size"),
        ({"channels": {"no.weight": [8]}}, "cannot be a mother"),
        ({"channels": {"conv1.0.weight": [4]}}, "cannot be a mother"),
        ({"cuts": ["layer1.0.conv1"]}, "cuts"),
        ({"img_size": 2000}, "img_size"),
        ({"stem": "small"}, "stem"),
    ],
)
def test_a_bad_description_of_copies_is_refused(kwargs, message):
    with pytest.raises(ValueError, match=message):
        chain("test_resnet", **kwargs)
