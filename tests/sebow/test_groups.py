import pytest
import timm
import torch

from timm_sebow.sebow.groups import branch_groups

# Classes 0 and 1 look alike, and so do 2 and 3, and 4 and 5.
WEIGHTS = torch.eye(3).repeat_interleave(2, 0) + 0.05 * torch.eye(6, 3)


def groups(class_traffic, **shape):
    tree = timm.create_model("sebow_tree", width=4, num_classes=6, **shape)
    for solver in tree.solvers.values():
        solver.weight.data = WEIGHTS
    hierarchy = branch_groups(tree, class_traffic)
    return sorted(sorted(members) for members in hierarchy.members[6:-1])


def test_branches_part_classes_that_look_alike_and_likeness_groups_the_rest():
    traffic = [[9, 1, 9, 9, 0, 0], [0, 8, 0, 0, 9, 0]]
    assert groups(traffic, topology=[[0], [0, 0]]) == [[0, 2, 3], [1, 4], [2, 3]]


@pytest.mark.parametrize(
    ("margins", "expected"), [(None, [[0, 2], [1, 3, 4, 5], [4, 5]]), ([2.0], [[0, 1], [2, 3], [4, 5]])]
)
def test_an_exit_is_a_branch_unless_it_takes_the_easy_images_of_any_class(margins, expected):
    traffic = [[9, 0, 9, 0, 0, 0], [0, 9, 1, 9, 9, 9]]
    found = groups(traffic, topology=[[0]], exits=[[0, 0]], exit_margins=margins)
    assert all(group in found for group in expected) and ([0, 2] in found) == (margins is None)
