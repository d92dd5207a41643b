import torch
from hypothesis import given
from hypothesis import strategies as st

from timm_sebow.data.folds import Folds, even_sample, held_out_share

IMAGES = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 14), st.booleans()), min_size=1, max_size=80)


def columns(images):
    """Labels, subjects, and whether each image may train."""
    return [torch.tensor(column) for column in zip(*images, strict=True)]


@given(IMAGES, st.integers(0, 9))
def test_a_judged_image_has_its_class_but_not_its_subject_in_training(images, seed):
    labels, subjects, trains = columns(images)
    folds = Folds.of(labels, subjects, trains, seed)
    for fold in folds:
        judged = folds.judged & (folds.index == fold)
        training = folds.training_rows(fold)
        assert trains[training].all()
        assert torch.isin(labels[judged], labels[training]).all()
        assert not torch.isin(subjects[judged], subjects[training]).any()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80))
def test_every_image_is_judged_whose_class_has_another(labels):
    labels = torch.tensor(labels)
    assert Folds.of(labels).judged.equal(labels.bincount()[labels] > 1)


@given(IMAGES, st.floats(0.05, 0.95))
def test_a_validation_split_takes_whole_subjects_and_no_whole_class(images, share):
    labels, subjects, _ = (column.numpy() for column in columns(images))
    held = held_out_share(labels, subjects, share, 0)
    assert not set(subjects[held]) & set(subjects[~held]) and set(labels[~held]) == set(labels)


@given(IMAGES, st.integers(1, 80))
def test_a_larger_sample_holds_a_smaller_one_and_classes_take_turns(images, size):
    labels, subjects, _ = columns(images)
    small, large = (even_sample(labels, most, subjects) for most in (size, size + 7))
    assert torch.isin(small, large).all() and len(small) == min(size, len(labels))
    taken = labels[small].bincount(minlength=5)
    assert (taken[taken < labels.bincount(minlength=5)] >= taken.max() - 1).all()
