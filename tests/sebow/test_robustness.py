"""A model's state survives what other libraries do to it."""

import json

import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from timm.utils import ModelEmaV2

from timm_sebow.runs.saved.saving import save_model

MODELS = {
    "sebow_lean_vgg13": {},
    "sebow_tree": {"mother": "test_resnet", "learner": "copied", "img_size": 64},
    "dndf": {"backbone": "test_resnet", "img_size": 64},
    "sebow_look_tree": {"looks": ["test_resnet@64", "test_vit@64"]},
}


def make(name, **kwargs):
    return timm.create_model(name, **MODELS[name], num_classes=3, **kwargs)


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_averaging_casting_and_building_on_meta_keep_the_answers(name):
    model = make(name).eval()
    images = torch.randn(2, 3, 64, 64)
    averaged = ModelEmaV2(model, decay=0.9998)
    averaged.update(model)
    empty = make(name, device="meta").to_empty(device="cpu").eval()
    empty.load_state_dict(model.state_dict())
    integers = [key for key, value in model.state_dict().items() if not value.is_floating_point()]
    for other in (averaged.module, empty, ModelEmaV2(model).module.double().float()):
        assert all(torch.equal(other.state_dict()[key], model.state_dict()[key]) for key in integers)
        torch.testing.assert_close(other(images), model(images), atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:A forest's leaves")
@pytest.mark.parametrize("name", MODELS)
def test_a_training_batch_of_one_image_has_a_finite_loss(name):
    assert make(name).train()(torch.randn(1, 3, 64, 64)).isfinite().all()


@pytest.mark.parametrize("name", MODELS)
def test_one_class_gets_a_warning(name):
    with pytest.warns(UserWarning, match="two classes"):
        timm.create_model(name, **MODELS[name], num_classes=1)


@pytest.mark.parametrize("name", MODELS)
def test_the_present_inference_is_saved(name, tmp_path):
    model = make(name, inference="single_path")
    model.set_inference("multi_path")
    save_model(model, tmp_path / "ours", None, {}, "")
    save_for_hf(model, tmp_path / "timms", safe_serialization=True)
    assert all(
        json.loads(path.read_text())["model_args"]["inference"] == "multi_path"
        for path in tmp_path.glob("*/config.json")
    )


@torch.no_grad()
def test_a_trace_of_single_path_inference_freezes_no_route(tree, varied_images):
    traced = torch.jit.trace(tree, varied_images[:1])
    torch.testing.assert_close(traced(varied_images), tree(varied_images), atol=1e-4, rtol=1e-4)
