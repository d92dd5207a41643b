import pytest
import torch

from timm_sebow.core.class_tree import given_hierarchy
from timm_sebow.core.recall import Target, recall_targets, set_recall
from timm_sebow.runs.reports.results import recall_sentences

NAMES = ["Crack", "hole", "fine", "a+b"]


def noisy(per_class, classes=3):
    labels = torch.arange(classes).repeat(per_class)
    return 1.5 * torch.eye(classes)[labels] + torch.randn(len(labels), classes), labels


def with_targets(logits, labels, targets, subjects=None):
    subjects = torch.arange(len(labels)) if subjects is None else subjects
    return set_recall(lambda bias: (logits + bias).argmax(1), targets, labels, subjects, logits.shape[1])


def test_a_target_holds_on_new_images_nine_times_in_ten():
    new_logits, new_labels = noisy(20_000)
    kept = 0
    for _ in range(60):
        bias, _ = with_targets(*noisy(100), [Target("crack", (0,), 0.9)])
        kept += float(((new_logits + bias).argmax(1) == 0)[new_labels == 0].float().mean()) >= 0.9
    assert 50 <= kept < 60


def test_several_targets_are_met_together_or_said_not_to_be():
    logits, labels = noisy(300)
    _, met = with_targets(logits, labels, [Target("crack", (0,), 0.78), Target("hole", (1,), 0.78)])
    assert all(own["lower_bound"] >= 0.78 for own in met)
    _, met = with_targets(logits, labels, [Target("crack", (0,), 0.97), Target("hole", (1,), 0.97)])
    assert "cannot be had beside the other targets" in " ".join(recall_sentences(met))


def test_a_group_counts_any_of_its_classes_as_caught():
    logits, labels = noisy(300)
    bias, (met,) = with_targets(logits, labels, [Target("defects", (0, 1), 0.95)])
    assert bias[0] == bias[1] > 0 == bias[2]
    assert met["recall"] == pytest.approx(float(((logits + bias).argmax(1) < 2)[labels < 2].float().mean()))


def test_many_images_of_few_subjects_promise_nothing():
    logits, labels = noisy(100)
    _, met = with_targets(logits, labels, [Target("crack", (0,), 0.95)], subjects=torch.arange(300) // 30)
    (sentence,) = recall_sentences(met)
    assert (
        "cannot be promised: it catches 100.0% of 10 held-out subjects" in sentence and "takes 45 subjects" in sentence
    )


def test_targets_name_classes_groups_and_sums_of_them():
    groups = given_hierarchy({"defects": ["Crack", "hole"]}, NAMES)
    targets = recall_targets({"crack": 0.9, "defects": 0.9, "hole+fine": 0.9, "a+b": 0.9}, NAMES, groups)
    assert [target.classes for target in targets] == [(0,), (0, 1), (1, 2), (3,)]
