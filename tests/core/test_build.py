import pytest
import timm
import torch

from timm_sebow.core.costs import count_params
from timm_sebow.sebow.network import FORMAT_VERSION


@pytest.mark.parametrize(
    ("name", "classes", "topology", "millions"),
    [
        ("sebow_a_vgg13", 10, [[0], [0], [0]], 0.6),
        ("sebow_a_vgg13", 10, [[0], [0], [0, 0, 0]], 1.0),
        ("sebow_b_vgg13", 10, [[0], [0, 0], [0, 0, 1]], 2.7),
        ("sebow_b_vgg13", 100, [[0], [0], [0, 0]], 1.9),
        ("sebow_c_vgg13", 10, [[0], [0], [0, 0]], 5.8),
        ("sebow_c_vgg13", 100, [[0], [0], [0]], 4.2),
        ("sebow_c_vgg13", 1000, [[0], [0], [0], [0]], 5.6),
        ("sebow_a_vgg13_supernet", 10, None, 2.9),
        ("sebow_c_vgg13_supernet", 100, None, 20.5),
    ],
)
def test_sizes_match_the_paper(name, classes, topology, millions):
    model = timm.create_model(name, num_classes=classes, topology=topology, device="meta")
    assert count_params(model) / 1e6 == pytest.approx(millions, abs=0.07)


def test_defaults_follow_the_mother_and_the_image_size():
    large = timm.create_model("sebow_tree", mother="resnet18.a1_in1k", width=8)
    assert large.pretrained_cfg["input_size"] == (3, 224, 224)
    assert large.pretrained_cfg["crop_pct"] == timm.models.get_pretrained_cfg("resnet18.a1_in1k").crop_pct
    assert (large.topology.counts, large.model_args()["stem"]) == ([1, 1, 1, 1, 2], "mother")
    small = timm.create_model("sebow_supernet", mother="resnet18", width=8, img_size=32)
    assert (small.counts, small.model_args()["stem"], small.pretrained_cfg["pool_size"]) == (
        [1, 2, 4, 8],
        "small",
        (4, 4),
    )


@pytest.mark.parametrize("name", ["sebow_tree", "sebow_supernet"])
def test_features_only_keeps_just_what_it_uses(name):
    model = timm.create_model(name, width=8, features_only=True, out_indices=(1, -3))
    levels = model(torch.randn(2, 3, 32, 32))
    assert [level.shape[1] for level in levels] == model.feature_info.channels()
    assert [level.shape[2] for level in levels] == [8, 4]
    sum(level.sum() for level in levels).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"mother": "no_such_net"}, "not a registered"),
        ({"mother": "local-dir:."}, "not a registered"),
        ({"mother": "resnet18.hf-hub:a/b"}, "not a registered"),
        ({"mother": ["vgg13"]}, "not a registered"),
        ({"mother": "sebow_tree"}, "cannot be a mother"),
        ({"mother": "convnext_atto", "learner": "plain"}, "VGGs and ResNets"),
        ({"mother": "resnet18", "learner": "plain", "inherit": True}, "copied learners"),
        ({"mother": "test_vit", "img_size": (32, 64)}, "square"),
        ({"mother": "resnext50_32x4d", "width": 8}, "16 or more"),
        ({"mother": "resnet50_gn", "width": 48}, "cannot be narrowed"),
        ({"width": 0}, "width"),
        ({"width": 10**9}, "width"),
        ({"width": "96"}, "width"),
        ({"width": [8, 8], "topology": [[0], [0]]}, "one for each of 3"),
        ({"width": 2048, "topology": [[0] * 64]}, "limit"),
        ({"num_classes": 10**9}, "num_classes"),
        ({"img_size": 10**6}, "img_size"),
        ({"topology": [[0]] * 5}, "sections"),
        ({"topology": [[0]], "sections": 3}, "sections"),
        ({"cuts": ["features.9", "features.4"]}, "cuts"),
        ({"stem": "tiny"}, "stem"),
        ({"sender": "other"}, "sender"),
        ({"format_version": FORMAT_VERSION + 1}, "upgrade"),
        ({"class_traffic": [[1, 2], [3]]}, "class_traffic"),
        ({"class_traffic": [["<b>"]]}, "class_traffic"),
        ({"global_pool": ""}, "num_classes=0"),
    ],
)
def test_bad_arguments_are_refused_by_name(kwargs, message):
    with pytest.raises(ValueError, match=message):
        timm.create_model("sebow_tree", **kwargs)


@pytest.mark.parametrize("learners", [[2, 2], [1, 0], [1, 1000], "1,2"])
def test_bad_learner_counts_are_refused(learners):
    with pytest.raises(ValueError, match="learners"):
        timm.create_model("sebow_supernet", learners=learners)


def test_a_name_without_weights_says_so():
    with pytest.raises(RuntimeError, match="No pretrained weights"):
        timm.create_model("sebow_a_vgg13_supernet", pretrained=True)
