import numpy as np
import torch

from timm_sebow.data import subjects


def test_among_very_many_images_only_the_repeats_are_joined(monkeypatch):
    monkeypatch.setattr(subjects, "CELL", 256)
    codes = torch.nn.functional.normalize(torch.randn(50_000, 64))
    codes[-100:] = codes[:100]
    clusters = subjects._clusters(codes, 0.9)
    assert (clusters[-100:] == clusters[:100]).all()
    assert len(np.unique(clusters)) > 49_850
