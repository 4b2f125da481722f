"""Weighted sums over the rows, and over bootstrap resamples of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

N_RESAMPLES = 1000
CONFIDENCE = 0.95
_MAX_BLOCKS = 1000
_SLOW_RESAMPLES, _SLOW_ROWS, _LEAST_BLOCKS = 200, 5000, 20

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

    def statistic(self, of: Callable[[NDArray[Any], NDArray[Any]], float]) -> Draws:
        """For a figure `of(rows, their weights)` that is no sum, and so takes a pass for each resample.

        There are fewer resamples, of some blocks only. Their spread is scaled to that of all rows.
        """
        everything = np.flatnonzero(self.weight)
        whole = of(everything, self.weight[everything])
        if len(self.counts) == 1:
            return np.array([whole])
        share = min(max(_SLOW_ROWS / len(everything), _LEAST_BLOCKS / self.n_blocks), 1)
        rows = everything[self.block[everything] < share * self.n_blocks]
        weights = (self.weight[rows] * counts[self.block[rows]] for counts in self.counts[: _SLOW_RESAMPLES + 1])
        draws = np.array([of(rows[weight > 0], weight[weight > 0]) for weight in weights])
        return whole + np.append(0, draws[1:] - draws[0]) * np.sqrt(share)


def interval(draws: Draws) -> tuple[float, float]:
    """The percentile interval, over the resamples in which the figure exists."""
    known = draws[1:][np.isfinite(draws[1:])]
    if len(known) == 0 or not np.isfinite(draws[0]):
        return np.nan, np.nan
    low, high = np.quantile(known, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
