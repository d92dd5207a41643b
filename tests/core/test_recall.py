import pytest
import torch

from timm_sebow.core.class_tree import given_hierarchy
from timm_sebow.core.recall import RecallTuner, effective_count, is_promised, recall_targets
from timm_sebow.core.targets import Target, bias_of
from timm_sebow.runs.reports.recall import recall_sentences

NAMES = ["Crack", "hole", "fine", "a+b"]


def noisy(per_class, classes=3, gap=1.5):
    labels = torch.arange(classes).repeat(per_class)
    return gap * torch.eye(classes)[labels] + torch.randn(len(labels), classes), labels


def tuner_for(logits, labels, subjects=None):
    subjects = torch.arange(len(labels)) if subjects is None else subjects
    return RecallTuner(lambda bias: logits + bias, labels, subjects, logits.shape[1])


def with_targets(logits, labels, targets, subjects=None):
    tuner = tuner_for(logits, labels, subjects)
    tuned = tuner.tune(targets)
    return bias_of(tuned, logits.shape[1]), tuner.record(tuned)


def said(record):
    return " ".join(recall_sentences({"recall": record}))


def test_a_target_holds_on_new_images_nine_times_in_ten():
    new_logits, new_labels = noisy(20_000)
    kept = 0
    for _ in range(60):
        bias = bias_of(tuner_for(*noisy(100)).tune([Target("crack", (0,), 0.9)]), 3)
        kept += float(((new_logits + bias).argmax(1) == 0)[new_labels == 0].float().mean()) >= 0.9
    assert 50 <= kept < 60


def test_several_targets_are_met_together_or_said_not_to_be():
    logits, labels = noisy(300)
    _, met = with_targets(logits, labels, [Target("crack", (0,), 0.78), Target("hole", (1,), 0.78)])
    assert all(map(is_promised, met))
    _, met = with_targets(logits, labels, [Target("crack", (0,), 0.97), Target("hole", (1,), 0.97)])
    assert "cannot be had beside the other targets" in said(met)


def test_a_group_counts_any_of_its_classes_as_caught():
    logits, labels = noisy(300)
    bias, (met,) = with_targets(logits, labels, [Target("defects", (0, 1), 0.95)])
    assert bias[0] == bias[1] > 0 == bias[2]
    assert met["recall"] == pytest.approx(float(((logits + bias).argmax(1) < 2)[labels < 2].float().mean()))


def test_a_subjects_images_count_as_far_as_they_fare_differently():
    subjects = torch.arange(600) // 20
    own_luck = torch.randn(600)
    shared_luck = torch.randn(30)[subjects]
    assert effective_count(subjects, own_luck) > 350
    assert 40 < effective_count(subjects, own_luck + shared_luck) < 200
    assert effective_count(subjects, shared_luck) == effective_count(subjects) == 30
    assert effective_count(torch.zeros(600), own_luck) == 1


def test_too_few_cases_for_a_promise_aim_at_the_target_and_not_at_the_last_image():
    logits, labels = noisy(200)
    subjects = torch.arange(600) // 60
    logits[:, 0] += 2 * torch.randn(10)[subjects] * (labels == 0)
    _, (met,) = with_targets(logits, labels, [Target("crack", (0,), 0.95)], subjects)
    assert met["subjects"] < 45 and 0.95 < met["recall"] < 0.965
    assert "cannot be promised" in said([met]) and "45 cases" in said([met])


def test_a_promise_that_rests_on_a_few_wrong_labels_is_given_up():
    logits, labels = noisy(140, classes=2, gap=2.5)
    logits[[0, 2, 4, 6], 0] = logits[[0, 2, 4, 6], 1] - 5
    _, (met,) = with_targets(logits, labels, [Target("crack", (0,), 0.95)])
    assert met["recall"] > 0.95 and met["false_alarms"] < 0.5
    assert "A promise would take too many false alarms" in said([met])


@pytest.mark.parametrize("spread", [0, 1])
def test_a_target_never_makes_a_constant_classifier(spread):
    logits, labels = noisy(100, classes=2, gap=0)
    logits = spread * logits + torch.tensor([0.0, 1.0])
    bias, (met,) = with_targets(logits, labels, [Target("crack", (0,), 0.999)])
    assert ((logits + bias).argmax(1) == 1).sum() >= 5
    assert "cannot be had" in said([met])


def test_a_class_with_no_held_out_image_gets_no_bias():
    logits, labels = noisy(50)
    bias, record = with_targets(logits[labels > 0], labels[labels > 0], [Target("crack", (0,), 0.9)])
    assert not bias.any() and "no held-out image" in said(record)


def test_nothing_is_promised_where_no_subject_was_held_out():
    _, record = with_targets(*noisy(100, gap=6), [Target("crack", (0,), 0.9)])
    final = {"recall": record, "images": 300, "split": "cross-validation"}
    assert "is met" in " ".join(recall_sentences({"recall": record, "final": final}))
    (sentence,) = recall_sentences({"recall": record, "final": final | {"no_estimate": True}})
    assert "cannot be promised" in sentence


def test_each_alternative_is_what_its_own_target_gives():
    logits, labels = noisy(100)
    _, (met,) = with_targets(logits, labels, [Target("crack", (0,), 0.9)])
    assert [other["target"] for other in met["alternatives"]] == [0.8, 0.95, 0.98, 0.99]
    for other in met["alternatives"]:
        _, (asked,) = with_targets(logits, labels, [Target("crack", (0,), other["target"])])
        assert (asked["recall"], asked["false_alarms"]) == (other["recall"], other["false_alarms"])


def test_targets_name_classes_groups_and_sums_of_them():
    groups = given_hierarchy({"defects": ["Crack", "hole"]}, NAMES)
    targets = recall_targets({"crack": 0.9, "defects": 0.9, "hole+fine": 0.9, "a+b": 0.9}, NAMES, groups)
    assert [target.classes for target in targets] == [(0,), (0, 1), (1, 2), (3,)]
