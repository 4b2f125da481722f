"""Target statistics: the mean target among rows with the same key, where no row sees its own label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emberboost.features.task import Floats, Fold, Rows, Task, total
from emberboost.model.derived import as_keys

LEAST_PRIOR_ROWS, MOST_PRIOR_ROWS = 0.5, 50.0


class Keys(NamedTuple):
    of_row: Rows
    table: Floats  # [key, input], in rising order

    @classmethod
    def of(cls, columns: Sequence[Floats]) -> Keys:
        keys = [as_keys(column) for column in columns]
        _, first_rows, ids = np.unique(keys[0], return_index=True, return_inverse=True)
        for column in keys[1:]:
            values, codes = np.unique(column, return_inverse=True)
            _, first_rows, ids = np.unique(ids * len(values) + codes, return_index=True, return_inverse=True)
        return cls(ids, np.column_stack([column[first_rows] for column in keys]))


def fit_statistics(task: Task, keys: Keys, rows: Rows) -> Floats:
    """Return [output, key]: a mean for each output, then the count. One more key, the last, is that of no row.

    Means are drawn towards the overall one, the more so the less the keys differ beyond what noise explains.
    """
    ids, weights, n_keys = keys.of_row[rows], task.weights[rows], len(keys.table) + 1
    counts = np.bincount(ids, minlength=n_keys).astype(np.float64)
    if not weights.any():
        return np.array([np.full(n_keys, np.nan)] * len(task.outputs) + [counts])
    if task.weight is not None:
        weights = weights * (len(rows) / total(weights))
    sizes = counts if task.weight is None else np.bincount(ids, weights, n_keys)
    means, sums, spread, between = [], [], 0.0, 0.0
    for output in task.outputs:
        values = output[rows]
        means.append(total(weights * values) / len(rows))
        centred = values - means[-1]
        sums.append(np.bincount(ids, weights * centred, n_keys))
        spread += total(weights * centred * centred)
        between += total(sums[-1] * sums[-1] / np.where(sizes > 0, sizes, 1.0))
    # A one-way analysis of variance gives the noise within keys and the true variance between them.
    n_seen = int(np.count_nonzero(counts))
    noise = (spread - between) / max(len(rows) - n_seen, 1)
    signal = (between - (n_seen - 1) * noise) / max(len(rows) - total(sizes * sizes) / len(rows), 1.0)
    is_known = signal > 0 and n_seen < len(rows)
    prior_rows = min(max(noise / signal, LEAST_PRIOR_ROWS), MOST_PRIOR_ROWS) if is_known else MOST_PRIOR_ROWS
    return np.array([*(mean + own / (sizes + prior_rows) for mean, own in zip(means, sums, strict=True)), counts])


def fold_statistics(task: Task, keys: Keys, fold: Fold, blocks: Rows) -> Floats:
    """Return [output, row] for the fold's training rows, then its held-out rows, whose labels reach nothing."""
    ids = keys.of_row[np.concatenate([fold.train, fold.valid])]
    values = fit_statistics(task, keys, fold.train)[:, ids]
    is_blind = task.time is not None or task.groups is not None  # A new row is not among those that it could count.
    for block in range(int(blocks.max()) + 1):
        own = np.flatnonzero(blocks == block)
        others = fit_statistics(task, keys, fold.train[blocks != block if task.time is None else blocks < block])
        kept = slice(None) if is_blind else slice(-1)
        values[kept, own] = others[kept, ids[own]]
    values[-1] = np.maximum(values[-1], 1.0)
    return values


def coarsened(values: Floats, n_levels: int) -> Floats:
    """Round to even steps. Finer ones would let trees tell the blocks apart, and learn each one's noise."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    step = (high - low) / n_levels
    return low + (np.minimum(np.floor((values - low) / step), n_levels - 1) + 0.5) * step if step > 0 else values
