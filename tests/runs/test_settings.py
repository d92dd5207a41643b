import shlex

import pytest

from timm_sebow.config.base import command_line
from timm_sebow.data.sources import load_data
from timm_sebow.sebow import defaults, sizes
from timm_sebow.sebow.planning import plan_search, plan_train
from timm_sebow.sebow.settings import SearchConfig, TrainConfig


def test_a_printed_command_can_be_pasted_into_a_shell():
    line = command_line({"data": "Ada's photos", "topology": "[[0],[0,0]]", "exits": [[1, 0]], "width": [8, 16]})
    assert line.endswith("--topology '[[0],[0,0]]' --exits '[[1,0]]' --width 8 16")
    assert shlex.split(line)[:2] == ["--data", "Ada's photos"]


@pytest.mark.parametrize(
    ("many_images", "many_classes", "settings", "smoothing"),
    [(1000, 10, {}, 0.3), (1000, 11, {}, 0.1), (2000, 10, {}, 0.1), (1000, 10, {"recipe": "paper"}, 0.0)],
)
def test_many_images_of_many_classes_change_the_trees_recipe_and_not_the_supernets(
    monkeypatch, many_images, many_classes, settings, smoothing
):
    monkeypatch.setattr(defaults, "MANY_IMAGES", many_images)
    monkeypatch.setattr(defaults, "MANY_CLASSES", many_classes)
    digits = load_data(None).for_training(0)
    plan = plan_search(SearchConfig(width=(8,), **settings), digits, 1)
    assert plan.recipe.label_smoothing == smoothing
    assert plan.search_recipe.label_smoothing == min(smoothing, 0.1)


def test_a_tree_with_exits_keeps_the_usual_recipe_on_many_classes(monkeypatch):
    monkeypatch.setattr(defaults, "MANY_IMAGES", 1000)
    monkeypatch.setattr(defaults, "MANY_CLASSES", 10)
    monkeypatch.setattr(sizes, "MIN_IMAGES", 100)
    digits = load_data(None).for_training(0)
    searched = plan_search(SearchConfig(), digits, 1)
    given = plan_train(TrainConfig(width=(8,), topology=[[0], [0]], exits=[[1, 0]]), digits, 1)
    assert searched.exit_budget
    assert searched.recipe.adamw_scale == given.recipe.adamw_scale == 0.2
