import pytest
import timm

from timm_sebow.core.costs import cost_figures, count_params, measure


def test_sebow_a_costs_what_the_paper_says():
    tree = timm.create_model("sebow_a_vgg13", topology=[[0], [0], [0, 0, 0]])
    figures = cost_figures(tree, (3, 32, 32), [0.5, 0.3, 0.2])
    assert [round(figures[f"macs_{path}_path"] / 1e6) for path in ("multi", "single")] == [150, 144]
    assert [figures["params"] / 1e6, figures["params_single_path"] / 1e6] == pytest.approx([1.0, 0.7], abs=0.07)


def test_single_path_cost_is_the_mean_over_the_traffic():
    tree = timm.create_model("sebow_tree", mother="vgg11", width=2, topology=[[0]], exits=[[0, 0]], num_classes=3)
    root = 64 * 9 * 3 * 2
    sender = 16 * 9 * (2 + 1) + 2
    solver = 2 * 3
    child = 16 * 9 * 2 * 2
    whole, paths = measure(tree, (3, 8, 8))
    assert [path.macs for path in paths] == [root + sender + solver, root + sender + child + solver]
    assert whole == (count_params(tree), root + sender + child + 2 * solver)
    mean = cost_figures(tree, (3, 8, 8), [0.75, 0.25])["macs_single_path"]
    assert mean == pytest.approx(root + sender + solver + child / 4)


def test_attention_counts_alike_on_any_device_and_whether_fused_or_not():
    def macs(device, fused):
        model = timm.create_model("test_vit", device=device)
        for block in model.blocks:
            block.attn.fused_attn = fused
        return measure(model, (3, 160, 160))[0].macs

    # Unfused, attention is two plain matrix products, which no counter misses.
    assert macs("cpu", True) == macs("meta", True) == macs("cpu", False)
