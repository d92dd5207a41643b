from dataclasses import replace

import datasets
import numpy as np
import torch

from timm_sebow.data import subjects
from timm_sebow.data.appearance import HASH_LENGTH, empty_scan
from timm_sebow.data.splits import Split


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


def test_named_groups_are_not_joined_for_the_little_that_their_images_share():
    """Clips 2i and 2i + 1 were shot in like light. That is a part of each frame, but most of a clip's mean."""
    clips = torch.arange(200).repeat_interleave(8)
    width = HASH_LENGTH + 256
    parts = torch.randn(100, width)[clips // 2], torch.randn(200, width)[clips], torch.randn(len(clips), width)
    appearances = torch.nn.functional.normalize(0.7 * parts[0] + 0.4 * parts[1] + parts[2])
    files = [{"path": f"clip{clip}_{frame}.png", "bytes": b"%d" % frame} for frame, clip in enumerate(clips.tolist())]
    split = Split(datasets.Dataset.from_dict({"image": files}), (clips % 2).numpy())
    scan = empty_scan(split, None)
    scan.hashes[:], scan.colours[:] = appearances.split([HASH_LENGTH, 256], 1)
    scan.pixel_digests.random_()
    found = subjects.find_subjects(replace(split, scan=scan))
    assert len(np.unique(found)) == 200
