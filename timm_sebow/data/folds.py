"""Which images are held out together."""

import numpy as np


def held_out_share(labels: np.ndarray, subjects: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """A mask [n] of whole subjects, with about this share of each class.

    Every class keeps a subject, and gives one if it has two.
    """
    subjects = np.arange(len(labels)) if subjects is None else np.unique(subjects, return_inverse=True)[1]
    members = np.split(np.argsort(subjects, kind="stable"), np.cumsum(np.bincount(subjects))[:-1])
    totals = np.bincount(labels)
    wanted = np.maximum(1, np.round(share * totals))
    given = np.zeros_like(totals)
    held = np.zeros(len(labels), dtype=bool)
    for subject in np.random.default_rng(seed).permutation(len(members)):
        rows = members[subject]
        classes, counts = np.unique(labels[rows], return_counts=True)
        if (given[classes] + counts >= totals[classes]).any():
            continue
        shortfall = wanted[classes] - given[classes]
        comes_nearer = np.abs(shortfall - counts).sum() < np.abs(shortfall).sum()
        if comes_nearer or (given[classes] == 0).any():
            held[rows] = True
            given[classes] += counts
    return held
