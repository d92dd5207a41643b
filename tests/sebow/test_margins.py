import pytest
import torch

from timm_sebow import Topology
from timm_sebow.sebow.exits import choose_margins, with_exits
from timm_sebow.sebow.spec import TreeSpec

TOPOLOGY = Topology([[0], [0], [0, 0]], [[1, 0], [2, 0]])
MACS = [40, 60, 100, 100]
IMAGES = 2000


def predict_split():
    """The first exit is always wrong, and the second is right where its lead is over 3."""
    leads = 10 * torch.rand(IMAGES, 4)
    losses = torch.stack([torch.full([IMAGES], 5.0), (leads[:, 1] < 3).float(), *torch.full([2, IMAGES], 0.01)], 1)
    return torch.randint(2, 4, [IMAGES]), leads, losses


def test_exits_stand_in_the_two_sections_before_the_last_but_never_at_the_root():
    assert with_exits(TreeSpec("vgg13", "plain", 2, 32), Topology([[0], [0, 0], [0, 1], [0, 1]])).exits == [
        [2, 0],
        [2, 1],
        [3, 0],
        [3, 1],
    ]
    assert with_exits(TreeSpec("vgg13", "plain", 2, 32), Topology([[0, 0], [0]])).exits == [[1, 0]]
    assert with_exits(TreeSpec("vgg13", "plain", 2, 32), Topology([[0, 0]])).exits == []


def test_a_useless_exit_is_dropped_and_a_good_one_takes_what_it_gets_right():
    assert choose_margins(TOPOLOGY, *predict_split(), MACS, 100) == {(2, 0): pytest.approx(3, abs=0.2)}


@pytest.mark.parametrize("budget", [70, 62, 50])
def test_new_images_keep_the_budget_and_spend_most_of_it(budget):
    margins = choose_margins(TOPOLOGY, *predict_split(), MACS, budget)
    _, leads, _ = predict_split()
    costs = torch.where(leads[:, 1] > margins[2, 0], 60.0, 100.0).masked_fill(leads[:, 0] > margins.get((1, 0), 99), 40)
    assert 0.95 * budget < costs.mean() <= budget
