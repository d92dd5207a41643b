import math
from dataclasses import replace

import pytest
import timm
import torch

import timm_sebow
from timm_sebow.sebow import recipes
from timm_sebow.sebow.losses import class_counts, mutual_information, routed_loss
from timm_sebow.sebow.network import Trace
from timm_sebow.sebow.receivers import temperature
from timm_sebow.sebow.transfer import in_chain, transfer
from timm_sebow.training.optimizers import BatchedMuon, create_optimizer, create_schedule
from timm_sebow.training.recipe import Recipe, image_size


def rates(recipe, steps, at):
    optimizer = create_optimizer(torch.nn.Conv2d(3, 4, 3), recipe)
    schedule = create_schedule(optimizer, recipe, steps)
    return [schedule.step_update(step) or optimizer.param_groups[0]["lr"] for step in at]


def test_the_papers_settings():
    search, train = (recipes.choose("paper", 50_000, 32, search) for search in (True, False))
    halved = [0.1 / 2**drops for drops in (0, 0, 1, 1, 2, 3, 3, 4)]
    for recipe, decay in ((search, 1e-4), (train, 5e-4)):
        assert rates(recipe, 1000, [0, 299, 300, 499, 500, 700, 899, 900]) == pytest.approx(halved)
        (group,) = create_optimizer(torch.nn.Linear(2, 2), recipe).param_groups
        assert (group["nesterov"], group["momentum"], group["weight_decay"]) == (True, 0.9, decay)
        assert (recipe.epochs, recipe.batch_size, recipe.shift) == (100, 128, 4)


def test_the_papers_tree_cools_down_in_its_last_tenth():
    recipe = recipes.choose("paper", 50_000, 32, lr=16.0)
    assert rates(recipe, 1000, [900, 950, 999]) == pytest.approx([1, 0.5, 0.01])


@pytest.mark.parametrize("steps", [2, 7, 1000])
@pytest.mark.parametrize("lr_drop", [0.5, 0.25])
def test_a_stored_recipe_without_a_cooldown_keeps_its_rate_to_the_last_step(lr_drop, steps):
    stored = Recipe("sgd", epochs=100, batch_size=128, lr=1.0, lr_drop=lr_drop)
    assert rates(stored, steps, [steps - 1]) == [lr_drop**4]


def test_the_fast_rate_decays_linearly_to_zero():
    assert rates(recipes.choose("fast", 1000, 32, lr=1.0), 100, [0, 50, 99]) == pytest.approx([1, 0.5, 0.01])


@pytest.mark.parametrize("sender", ["conv", "pooled"])
def test_routers_keep_their_rate_where_norms_and_solvers_get_a_lower_one(sender):
    tree = timm.create_model("sebow_tree", width=4, img_size=32, num_classes=5, sender=sender)
    usual = recipes.choose("fast", 50_000, 32, lr=1.0)

    def rate_of(weight, recipe):
        groups = create_optimizer(tree, recipe).param_groups
        (rate,) = (group["lr"] for group in groups for member in group["params"] if member is weight)
        return rate

    convolution, norm = tree.learners[0][0][:2]
    weights = [convolution.weight, norm.weight, tree.solvers["3_0"].weight, tree.senders["2_0"].fc.weight]
    assert [rate_of(weight, usual) for weight in weights] == [1, 0.2, 0.2, 0.2]
    assert [rate_of(weight, recipes.for_many_classes(usual, 1.0)) for weight in weights] == [1, 0.025, 0.025, 0.2]


def test_a_dead_filters_momentum_reaches_zero(monkeypatch):
    monkeypatch.setattr("timm_sebow.training.optimizers.cpu_has_bf16", lambda: False)
    weight = torch.nn.Parameter(torch.randn(4, 3, 3, 3))
    optimizer = BatchedMuon([{"params": [weight], "use_muon": True}], momentum=0.6)
    weight.grad = torch.randn_like(weight)
    optimizer.step()
    for _ in range(100):
        weight.grad = torch.randn_like(weight)
        weight.grad[0] = 0
        optimizer.step()
    momentum = optimizer.state[weight]["momentum_buffer"]
    assert not momentum[0].any() and momentum[1:].all()


def test_temperature_is_the_papers_and_stretches():
    assert [temperature(epoch * 7, 700) for epoch in range(100)] == [10 / (epoch + 1) for epoch in range(100)]
    assert (temperature(0, 600), temperature(599, 600)) == (10, 0.1)


@pytest.mark.parametrize("epochs", [1, 2, 5, 20])
def test_images_only_grow_and_end_at_full_size(epochs):
    recipe = recipes.choose("fast", 50_000, 32, epochs=epochs)
    sizes = [image_size(recipe, epoch, 32) for epoch in range(epochs)]
    assert sizes == sorted(sizes)
    assert sizes[-1] == 32


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("mixture", -math.log(0.75 * 0.4 + 0.25 * 0.96)),
        ("expected", -0.75 * math.log(0.4) - 0.25 * math.log(0.96)),
        ("every_leaf", -(math.log(0.4) + math.log(0.96)) / 2),
    ],
)
def test_loss_terms_worked_by_hand(term, value):
    reach, output = torch.tensor([[0.75, 0.25]]).log(), torch.tensor([[[0.4, 0.6], [0.96, 0.04]]]).log()
    recipe = replace(recipes.choose("paper", 1000, 32), **{"mixture": 0.0, term: 1.0})
    assert routed_loss(Trace(reach, reach, output, None), torch.tensor([0]), recipe).item() == pytest.approx(value)


def test_mutual_information_is_log_two_for_a_leaf_per_class_and_zero_for_none():
    reach = torch.tensor([[0.0, -200], [0, -200], [-200, 0], [-200, 0]], requires_grad=True)
    trace = Trace(reach, reach, torch.zeros(4, 2, 3), None)
    assert mutual_information(class_counts(trace, torch.tensor([0, 1, 0, 1])) / 4).item() == pytest.approx(0)
    information = mutual_information(class_counts(trace, torch.tensor([0, 0, 1, 1])) / 4)
    assert information.item() == pytest.approx(math.log(2))
    assert torch.autograd.grad(information, reach)[0].isfinite().all()


@torch.no_grad()
def test_a_tree_grown_from_a_chain_starts_with_the_chains_outputs():
    chain, tree = (
        timm.create_model("sebow_tree", width=8, num_classes=4, topology=topology).eval()
        for topology in ([[0], [0]], [[0, 0], [0, 1, 1]])
    )
    transfer(chain, tree, in_chain)
    images = torch.randn(3, 3, 16, 16)
    torch.testing.assert_close(tree(images), chain(images))


def test_pretrained_weights_get_small_steps_and_a_transformer_far_smaller_ones_than_its_classifier():
    rates = {}
    for name, head_scale in (("test_resnet", 1), ("test_vit", 10)):
        model = timm.create_model(name)
        recipe = recipes.for_pretrained(recipes.choose("fast", 5000, 64), model, 5000, epochs=None, lr=None)
        body, head = create_optimizer(model, recipe).param_groups
        assert (head["lr"], head["params"]) == (head_scale * body["lr"], list(model.get_classifier().parameters()))
        rates[name] = body["lr"]
    assert rates["test_vit"] < rates["test_resnet"] < 0.01
    paper = recipes.choose("paper", 5000, 64)
    assert recipes.for_pretrained(paper, model, 5000, None, None) == paper


@torch.no_grad()
def test_the_papers_sender_tells_images_apart_after_weight_decay_and_gives_up_no_leaf(colours, varied_images):
    tree = timm_sebow.train(colours, recipe="paper", width=8, topology=[[0, 0, 0]], epochs=1).model.train()
    (sender,) = tree.senders.values()
    for weight in sender.features.parameters():
        weight *= 0.3
    assert tree.trace(varied_images).taken.bincount(minlength=3).min() > 0
    sender.fc.bias[0] = 100
    assert tree.trace(varied_images).solver_reach.exp().min() > 0.0009
