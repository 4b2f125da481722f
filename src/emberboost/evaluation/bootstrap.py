"""Weighted sums over the rows, and over bootstrap resamples of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

N_RESAMPLES = 1000
CONFIDENCE = 0.95
_MAX_BLOCKS = 1000

Draws = NDArray[Any]  # [draw, ...]: draw 0 is the rows themselves, the others are resamples.


class Bootstrap:
    """Rows are dealt at random into blocks, and whole blocks are drawn, so a resample needs no pass over the rows."""

    def __init__(self, weight: NDArray[Any], n_resamples: int, clusters: NDArray[Any] | None = None) -> None:
        """Rows of one cluster are not independent, and stay in one block."""
        units = np.arange(len(weight)) if clusters is None else np.unique(clusters, return_inverse=True)[1]
        n_units, random = int(units.max()) + 1, np.random.default_rng(0)
        self.weight, self.n_blocks = weight, min(n_units, _MAX_BLOCKS)
        self.block = (random.permutation(n_units) % self.n_blocks)[units]
        n_resamples = n_resamples if n_units > 1 else 0
        drawn = random.integers(self.n_blocks, size=(n_resamples, self.n_blocks))
        drawn += self.n_blocks * np.arange(n_resamples)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        self.counts = np.vstack([np.ones(self.n_blocks), counts])  # [draw, block]
        self.total = self.sum(1.0)

    def sum(self, values: Any) -> Draws:
        return self.counts @ np.bincount(self.block, self.weight * values, self.n_blocks)

    def mean(self, values: Any) -> Draws:
        return self.sum(values) / self.total

    def histogram(self, cells: NDArray[Any], n_cells: int, values: Any = 1.0) -> Draws:
        """[draw, cell]: the sum over each cell's rows."""
        sums = np.bincount(self.block * n_cells + cells, self.weight * values, self.n_blocks * n_cells)
        return self.counts @ sums.reshape(self.n_blocks, n_cells)


def interval(draws: Draws) -> tuple[float, float]:
    """The percentile interval, over the resamples in which the figure exists."""
    known = draws[1:][np.isfinite(draws[1:])]
    if len(known) == 0 or not np.isfinite(draws[0]):
        return np.nan, np.nan
    low, high = np.quantile(known, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
