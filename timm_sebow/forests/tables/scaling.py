"""A table's rows as the splits want them: centred, of unit spread, bounded, and with no gaps."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# The statistics come from a sample of about this many cells.
SAMPLE_CELLS = 2_000_000
# In standard deviations. Beyond it, a value says no more than "very large".
LIMIT = 8.0


@dataclass(frozen=True)
class Scaling:
    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, table: np.ndarray, shared: bool, random: np.random.Generator) -> "Scaling":
        """With `shared`, all columns get one scale, so that an image's nearly constant pixels stay quiet."""
        count = min(len(table), max(1000, SAMPLE_CELLS // table.shape[1]))
        sample = table[np.sort(random.choice(len(table), count, replace=False))].astype(np.float64)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A column may be empty.
            # One wild value would squeeze the rest of its column into a point. A rare flag's ones are not wild.
            low = np.nanquantile(sample, 0.01, axis=0, method="higher")
            high = np.nanquantile(sample, 0.99, axis=0, method="lower")
            margin = np.where(high > low, high - low, np.inf)
            sample = sample.clip(low - margin, high + margin)
            center = np.nan_to_num(np.nanmean(sample, 0))
            scale = np.nan_to_num(np.nanstd(sample, 0))
        scale[scale <= 1e-12 * np.abs(center)] = 0  # What rounding leaves of a constant column.
        if count < len(table):  # A rare value may have escaped the sample.
            span = np.fmax.reduce(table).astype(np.float64) - np.fmin.reduce(table)
            scale = np.where(scale > 0, scale, np.nan_to_num(span) / LIMIT)
        if shared:
            scale[:] = scale.mean()
        # A column that never varied has taught nothing, so its later values must not count.
        return cls(center, np.where(scale > 0, scale, np.inf))

    def __call__(self, rows: np.ndarray) -> Tensor:
        """A missing value becomes its column's mean."""
        return torch.from_numpy((rows - self.center) / self.scale).float().nan_to_num_().clamp_(-LIMIT, LIMIT)
