"""Sort a sparse table's sampled values by column, without their zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.compiler.jit import jit
from emberboost.data.table import SparseTable
from emberboost.formulas.language import Array, Real, f64, i64, kernel
from emberboost.runtime.cpu import CpuBackend

SHORT_COLUMN = 96  # Values. Longer columns repay a call to NumPy's sort.


def sort_by_column(host: CpuBackend, table: SparseTable, in_full: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's sorted values, NaNs last, and where they start and end.

    Zero and NaN have bins of their own, so one absent cell stands for all. Only the columns `in_full` get every one.
    """
    n_rows, counts = table.n_rows, np.zeros(table.n_features, np.int64)
    pieces = [piece for _, piece in table.pieces(0, n_rows)]
    for piece in pieces:
        counts += np.bincount(piece.features, minlength=len(counts))
    sizes = np.where(in_full, n_rows, np.minimum(counts + 1, n_rows))
    starts = np.concatenate([[0], np.cumsum(sizes)])
    values, places = np.full(starts[-1], table.absent, table.dtype), starts[:-1].copy()
    for piece in pieces:
        _deal(piece.features, piece.values, places, values)
    host.map(sort_short_column, len(sizes), starts, values, cost=4 * len(values) // len(sizes))
    for column in np.flatnonzero(sizes > SHORT_COLUMN).tolist():
        values[starts[column] : starts[column + 1]].sort()
    return values, starts


@jit
def _deal(columns: Any, stored: Any, places: Any, values: Any) -> None:
    for at in range(len(columns)):
        place = places[columns[at]]
        values[place], places[columns[at]] = stored[at], place + 1


@kernel
def sort_short_column(column: i64, starts: Array[i64], all_values: Array[Real]) -> None:
    values, size = all_values[starts[column] :], starts[column + 1] - starts[column]
    for last in range(1, size if size <= SHORT_COLUMN else 0):
        value, at = f64(values[last]), last
        while at > 0 and value == value and not f64(values[at - 1]) <= value:
            values[at] = f64(values[at - 1])
            at -= 1
        values[at] = value
