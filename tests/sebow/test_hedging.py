import pytest
import timm
import torch

import timm_sebow


@pytest.mark.parametrize(("second_branch", "expected"), [(None, 0.4), (0.35, 0.4), (0.25, 0.586667), (0.0, 0.586667)])
@torch.no_grad()
def test_two_of_three_leaves_worked_by_hand(second_branch, expected):
    tree = timm.create_model("sebow_tree", topology=[[0, 0, 0]], width=8, num_classes=2, img_size=16).eval()
    fixed = {"senders.0_0.fc": [0.6, 0.1, 0.3], "solvers.1_0": [0.4, 0.6], "solvers.1_2": [0.96, 0.04]}
    for name, probabilities in fixed.items():
        tree.get_submodule(name).weight.zero_()
        tree.get_submodule(name).bias.copy_(torch.tensor(probabilities).log())
    tree.set_inference("single_path", second_branch)
    # (0.6 × 0.4 + 0.3 × 0.96) / 0.9
    assert tree(torch.randn(1, 3, 16, 16)).exp()[0, 0].item() == pytest.approx(expected, abs=1e-5)


@torch.no_grad()
def test_only_unsure_images_take_a_second_branch(tree, varied_images):
    plain = tree(varied_images)
    seen = []
    tree.set_inference("single_path", second_branch=0.3)
    hooks = [leaf.register_forward_hook(lambda *call: seen.append(len(call[2]))) for leaf in tree.learners[2]]
    hedged = tree(varied_images)
    for hook in hooks:
        hook.remove()
    assert 0 < (hedged - plain).abs().amax(1).gt(1e-5).sum() < 64
    assert (tree.route(varied_images)[1] > 0).sum() < sum(seen) < 128
    for form in (torch.jit.script(tree), timm_sebow.deploy(tree, precision="fp32", second_branch=0.3)):
        torch.testing.assert_close(form(varied_images), hedged, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("setting", [("single_path", 0.6), ("single_path", "0.1"), ("multi_path", 0.1)])
def test_a_bad_setting_is_refused(tree, setting):
    with pytest.raises(ValueError, match="second_branch"):
        tree.set_inference(*setting)
