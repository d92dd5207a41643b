import pytest
import timm
import torch
from torch import nn

import timm_sebow


def norms(model):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())


def unsettle(model):
    """New BatchNorms change nothing, which would hide a wrong folding."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.running_mean, layer.running_var, *layer.parameters()):
                values.data.uniform_(0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize("inference", ["single_path", "multi_path"])
def test_it_answers_as_the_tree_does_and_leaves_it_whole(tree, varied_images, inference):
    before = norms(unsettle(tree).train())
    with torch.inference_mode():
        deployed = timm_sebow.deploy(tree, inference, "fp32")
    assert (norms(deployed), norms(tree), tree.training, tree.inference) == (0, before, True, "single_path")
    tree.eval().set_inference(inference)
    torch.testing.assert_close(deployed(varied_images), tree(varied_images), atol=1e-4, rtol=1e-4)
    assert deployed.pretrained_cfg["label_names"] == tree.pretrained_cfg["label_names"]


def test_in_bf16_it_takes_and_gives_fp32(tree, varied_images):
    output = timm_sebow.deploy(tree, "multi_path", "bf16")(varied_images)
    tree.set_inference("multi_path")
    torch.testing.assert_close(output.exp(), tree(varied_images).exp(), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("sebow_tree", {"mother": "resnet10t", "width": 8, "img_size": 32}),
        ("sebow_tree", {"mother": "test_efficientnet", "channels": {}, "img_size": 32}),
        ("dndf", {"backbone": "test_resnet", "img_size": 32}),
        ("resnetv2_18", {}),  # Its shortcuts read a convolution's output before its BatchNorm.
    ],
)
def test_blocks_of_any_kind_are_folded_where_that_changes_nothing(name, kwargs):
    model = unsettle(timm.create_model(name, num_classes=3, **kwargs))
    images = torch.randn(4, 3, 32, 32)
    deployed = timm_sebow.deploy(model, "multi_path", "fp32")
    assert norms(deployed) < norms(model)
    torch.testing.assert_close(deployed(images), model(images), atol=1e-4, rtol=1e-3)


def test_an_unknown_precision_is_refused(tree):
    with pytest.raises(ValueError, match="precision"):
        timm_sebow.deploy(tree, precision="int8")
