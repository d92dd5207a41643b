import pytest
import torch
import torch.nn.functional as F

from timm_sebow.forests.layer import Forest
from timm_sebow.forests.subsets import random_columns, random_patches
from timm_sebow.forests.tables.growth import grow, plan_rounds
from timm_sebow.forests.tables.sweep import Sweep

CLASSES = 4


def complete(depth, trees=3, columns=6, **kwargs):
    return Forest(random_columns(trees, columns, columns), CLASSES, [2**level for level in range(depth)], **kwargs)


def grown():
    """Trees of different shapes, on different features, with sparse splits."""
    forest = Forest(random_columns(3, 6, 5), CLASSES, [1], max_features=3)
    for count in (1, 2, 2, 3):
        forest.counts.uniform_(0.01, 1)
        grow(forest, count, torch.randn(50, 6))
    assert len(forest.divides.unique(dim=0)) == 3
    return forest


def samples(count=200):
    x = torch.randn(count, 6)
    return x, (x[:, 0] > 0) * 2 + (x[:, 1] * x[:, 2] > 0)


def loss_per_tree(forest, x, labels):
    return -forest.mix(forest.reach(x))[:, labels, torch.arange(len(labels))].log().sum(1)


def test_reach_is_the_product_of_the_turns_on_each_path():
    forest, (x, _) = grown(), samples(5)
    reach = forest.reach(x)
    for tree in range(3):
        expected = [torch.ones(5)]
        for split, leaf in enumerate(forest.divides[tree]):
            right = torch.sigmoid(x[:, forest.features[tree]] @ forest.weight[tree, split] + forest.bias[tree, split])
            expected.append(expected[leaf] * right)
            expected[leaf] = expected[leaf] * (1 - right)
        torch.testing.assert_close(reach[tree], torch.stack(expected))
    mean = torch.einsum("tkl,tlb->bk", forest.distributions(), reach) / 3
    torch.testing.assert_close(forest(x).exp(), mean)


def test_the_sweep_gives_the_gradients_of_autograd_and_the_same_counts():
    forest, (x, labels) = grown(), samples()
    expected = torch.autograd.grad(loss_per_tree(forest, x, labels).sum(), [forest.weight, forest.bias])
    counts = Sweep(forest).backward(forest.inputs(x), labels)
    torch.testing.assert_close([forest.weight.grad, forest.bias.grad], list(expected), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(counts, forest.leaf_counts(forest.reach(x), F.one_hot(labels).float()))
    assert forest.weight.grad[~forest.mask].count_nonzero() == 0


@pytest.mark.parametrize("make", [grown, lambda: complete(4)])
def test_the_leaf_update_never_raises_the_training_loss(make):
    forest, (x, labels) = make().requires_grad_(False), samples()
    losses = [loss_per_tree(forest, x, labels)]
    for _ in range(30):
        batches = zip(x.split(64), F.one_hot(labels).float().split(64), strict=True)
        forest.update_leaves(sum(forest.leaf_counts(forest.reach(rows), targets) for rows, targets in batches))
        losses.append(loss_per_tree(forest, x, labels))
    assert torch.stack(losses).diff(dim=0).max() <= 1e-4  # Rounding, in a sum of 200 terms.
    assert (losses[-1] < 0.97 * losses[1]).all()
    torch.testing.assert_close(forest.distributions().sum(1), torch.ones_like(forest.counts[:, 0]))


def test_hard_routing_is_the_limit_of_soft_routing():
    forest, (x, _) = complete(4, max_features=3).eval().requires_grad_(False), samples()
    forest.counts.uniform_(0.01, 1)
    forest.hard = True
    hard = forest(x)
    forest.hard = False
    assert not torch.allclose(forest(x), hard, atol=1e-2)
    forest.weight.mul_(1e7), forest.bias.mul_(1e7)
    torch.testing.assert_close(forest(x), hard, atol=1e-4, rtol=0)


def test_hard_routing_reads_one_split_per_level():
    forest = complete(6)
    forest.counts.uniform_()
    leaves, values = forest.descend(torch.randn(1, 6))
    values.sum().backward()
    assert forest.bias.grad.count_nonzero(1).tolist() == [6, 6, 6]
    assert torch.equal(leaves, ((values > 0) * 2 ** torch.arange(6)).sum(2))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "autocast"])
@pytest.mark.parametrize("scale", [1.0, 1e30])
def test_depth_15_stays_finite(scale, precision):
    forest, (x, labels) = complete(15, trees=1), samples(4)
    forest.counts.zero_()[:, 0] = 1  # Every leaf is sure of a class that most samples do not have.
    forest.weight.data *= scale
    if precision == "bf16":
        forest, x = forest.bfloat16(), x.bfloat16()
    with torch.autocast("cpu", enabled=precision == "autocast"):
        output = forest(x)
    F.nll_loss(output, labels).backward()
    forest.update_leaves(forest.leaf_counts(forest.reach(x), F.one_hot(labels, CLASSES).float()))
    assert all(values.isfinite().all() for values in (output, forest.weight.grad, forest.bias.grad, forest(x)))
    torch.testing.assert_close(output.exp().sum(1), torch.ones(4), atol=1e-3, rtol=0)


def test_splits_and_trees_get_subsets_of_their_own():
    forest = Forest(random_columns(4, 30, 10), CLASSES, [1, 2, 4], max_features=3)
    assert all(len(row.unique()) == 10 for row in forest.features) and len(forest.features.unique(dim=0)) == 4
    assert (forest.weight.count_nonzero(2) == 3).all() and len(forest.mask[0].unique(dim=0)) > 3


def test_patches_are_rectangles_with_all_channels():
    patches = random_patches(20, (8, 12, 3), 4 * 6 * 3)
    assert len(patches.unique(dim=0)) > 10
    image = torch.arange(8 * 12 * 3).view(8, 12, 3)
    for patch in patches:
        top, left = divmod(int(patch.min()) // 3, 12)
        assert torch.equal(patch.sort().values, image[top : top + 4, left : left + 6].flatten())


def test_growth_divides_the_leaves_of_highest_entropy_and_keeps_the_predictions():
    forest, (x, _) = complete(2, trees=2), samples()
    forest.counts[:] = torch.tensor([37.0, 1, 1, 1])[:, None]
    forest.counts[0, :, 3] = forest.counts[1, :, 1] = 10
    before = forest(x)
    grow(forest, 1, x)
    assert forest.divides[:, -1].tolist() == [3, 1]
    torch.testing.assert_close(forest(x), before)


@pytest.mark.parametrize(("leaves", "depth"), [(2, 1), (8, None), (100, 7), (100, 30), (1024, 10), (700, 10)])
def test_rounds_reach_the_size_within_the_depth(leaves, depth):
    rounds = plan_rounds(leaves, depth)
    assert sum(rounds) + 1 == leaves and len(rounds) <= (depth or leaves)
    assert all(1 <= count <= sum(rounds[:index]) + 1 for index, count in enumerate(rounds))
