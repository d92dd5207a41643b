import numpy as np
import torch

from timm_sebow.data import subjects


def test_among_very_many_images_only_the_repeats_are_joined(monkeypatch):
    monkeypatch.setattr(subjects, "CELL", 256)
    codes = torch.nn.functional.normalize(torch.randn(50_000, 64))
    codes[-100:] = codes[:100]
    clusters = subjects._clusters(codes, 0.7)
    assert (clusters[-100:] == clusters[:100]).all()
    assert len(np.unique(clusters)) > 49_850


def test_more_strangers_are_not_more_often_taken_for_one_subject(monkeypatch):
    monkeypatch.setattr(subjects, "CELL", 512)
    monkeypatch.setattr(subjects, "STANDS_OUT", 0)

    def share_joined(count):
        codes = torch.nn.functional.normalize(torch.randn(count, 150))
        return 1 - len(np.unique(subjects._clusters(codes, 0.3))) / count

    assert share_joined(8000) <= share_joined(1000)
