import pytest
import timm
import torch
from timm.layers import SEModule
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn

from timm_sebow.sebow.mothers.blueprint import Blueprint


def layers(module, kind):
    return [layer for layer in module.modules() if isinstance(layer, kind)]


@pytest.mark.parametrize(
    "mother",
    ["vgg11", "vgg16_bn", "resnet18", "resnet26d", "resnet10t", "seresnext26d_32x4d", "resnetblur18", "resnetrs50"],
)
@pytest.mark.parametrize("img_size", [24, 72])
@torch.no_grad()
def test_sections_report_their_true_channels_and_reductions(mother, img_size):
    x = torch.randn(2, 1, img_size, img_size)
    for section in Blueprint.resolve(mother, 16, img_size).sections(in_chans=1):
        x = section.learner()(x)
        assert x.shape[1:3] == (section.channels, -(-img_size // section.reduction))


def test_learners_are_made_of_the_mothers_own_blocks():
    def sections(mother):
        return [section.learner() for section in Blueprint.resolve(mother, 16, 32).sections(3)]

    assert [len(layers(section, nn.Conv2d)) for section in sections("vgg16")] == [2, 2, 3, 3]
    assert [len(layers(section, BasicBlock)) for section in sections("resnet34")] == [3, 4, 6, 3]
    last = sections("seresnext26d_32x4d")[-1]
    assert (len(layers(last, Bottleneck)), len(layers(last, SEModule)), last[0].conv2.groups) == (2, 2, 32)


@pytest.mark.parametrize(
    ("mother", "width"), [("vgg13_bn", [64, 128, 256, 512, 512]), ("resnet18", [64, 64, 128, 256, 512])]
)
@torch.no_grad()
def test_at_her_own_widths_the_sections_chained_are_the_mother(mother, width):
    hers = timm.create_model(mother, device="meta")
    hers = hers.features if mother.startswith("vgg") else nn.Sequential(*list(hers.children())[:-2])
    hers = hers.to_empty(device="cpu").eval()
    ours = nn.Sequential(*(section.learner() for section in Blueprint.resolve(mother, width, 224).sections(3))).eval()
    kinds = (nn.Conv2d, nn.BatchNorm2d)
    for source, target in zip(layers(ours, kinds), layers(hers, kinds), strict=True):
        if isinstance(source, nn.BatchNorm2d):
            source.weight.uniform_(0.5, 1.5)
        elif target.bias is not None:
            target.bias.zero_()
        target.load_state_dict(source.state_dict(), strict=False)
    images = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(ours(images), hers(images))


def test_small_images_keep_their_resolution_through_a_resnets_stem():
    def reductions(img_size):
        return [section.reduction for section in Blueprint.resolve("resnet50", 8, img_size, sections=4).sections(3)]

    assert (reductions(64), reductions(65)) == ([1, 2, 4, 8], [4, 8, 16, 32])


def test_siblings_start_from_different_weights():
    section = Blueprint.resolve("ecaresnet26t", 16, 32).sections(3)[1]
    pairs = zip(section.learner().parameters(), section.learner().parameters(), strict=True)
    assert all(not torch.equal(one, other) for one, other in pairs if one.ndim > 1)
