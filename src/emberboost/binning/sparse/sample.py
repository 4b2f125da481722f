"""Sort a sparse table's sampled values by column, without their zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.sparse.nonzeros import MIN_PART_ENTRIES, ByColumn, cut_evenly
from emberboost.compiler.jit import jit
from emberboost.data.table import SparseTable
from emberboost.formulas.language import i64, u64
from emberboost.runtime.cpu import CpuBackend

SHORT_COLUMN = 48  # Values. Up to here insertion is the fastest sort, and then counting by bytes.
LONG_COLUMN = 4096  # Longer ones repay a call to NumPy's sort, and taking the GIL for it.
SORT_COST = 3  # Of one value, in the units of `Backend.map`.


def sort_by_column(
    host: CpuBackend, table: SparseTable, rows: np.ndarray, in_full: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's sorted values in these distinct rows, NaNs last, and where they start and end.

    Zero and NaN have bins of their own, so one absent cell stands for all. Only the columns `in_full` get every one.
    """
    is_sampled = np.zeros(table.n_rows, bool)
    is_sampled[rows] = True
    stored = ByColumn(host, table, np.arange(table.n_features), is_sampled)
    sizes = np.where(in_full, len(rows), np.minimum(stored.sizes + 1, len(rows)))
    starts = np.concatenate([[0], np.cumsum(sizes)])
    values = np.empty(starts[-1], table.dtype)
    stored.deal(starts, values, np.empty(0, np.int32))
    runs, bits = cut_evenly(sizes, len(values) // MIN_PART_ENTRIES + 1).tolist(), values.view(f"u{values.itemsize}")

    def sort_runs(start: int, stop: int) -> None:
        first, end = runs[start], runs[stop]
        scratch = (np.empty(LONG_COLUMN, bits.dtype), np.empty(256 * bits.itemsize, np.int32))
        _complete_columns(first, end, starts, stored.sizes, float(table.absent), values, bits, *scratch)
        for column in (first + np.flatnonzero(sizes[first:end] > LONG_COLUMN)).tolist():
            values[starts[column] : starts[column + 1]].sort()

    host.run_ranges(len(runs) - 1, SORT_COST * MIN_PART_ENTRIES, sort_runs)
    return values, starts


@jit
def _complete_columns(
    first: int, stop: int, starts: Any, n_stored: Any, absent: float, values: Any, bits: Any, spare: Any, counts: Any
) -> None:
    """Add the absent cells, and sort the columns that are not long. `bits` is the memory of `values`."""
    for column in range(first, stop):
        start, end = starts[column], starts[column + 1]
        for at in range(start + n_stored[column], end):
            values[at] = absent
        if end - start <= SHORT_COLUMN:
            _sort_by_insertion(values[start:end])
        elif end - start <= LONG_COLUMN:
            _sort_by_bytes(values[start:end], bits[start:end], spare, counts)


def _sort_by_insertion(values: Any) -> None:
    for last in range(1, len(values)):
        value, at = values[last], last
        while at > 0 and value == value and not values[at - 1] <= value:
            values[at] = values[at - 1]
            at -= 1
        values[at] = value


def _sort_by_bytes(values: Any, bits: Any, spare: Any, counts: Any) -> None:
    n, n_bytes = len(values), len(counts) >> 8
    top, ones = u64(1) << (8 * n_bytes - 1), ~u64(0) >> (64 - 8 * n_bytes)
    for at in range(len(counts)):
        counts[at] = 0
    for at in range(n):  # Keys order as their floats do.
        word = u64(bits[at])
        key = ones if values[at] != values[at] else word ^ (ones if word & top else top)
        bits[at] = key
        for byte in range(n_bytes):
            counts[256 * byte + i64((key >> (8 * byte)) & 255)] += 1
    for byte in range(0, n_bytes, 2):
        _deal_by_byte(bits, spare, n, byte, counts[256 * byte :])
        _deal_by_byte(spare, bits, n, byte + 1, counts[256 * (byte + 1) :])
    for at in range(n):
        key = u64(bits[at])
        bits[at] = key ^ (top if key & top else ones)


def _deal_by_byte(source: Any, target: Any, n: int, byte: int, places: Any) -> None:
    total = 0
    for digit in range(256):
        places[digit], total = total, total + places[digit]
    for at in range(n):
        digit = i64((source[at] >> (8 * byte)) & 255)
        place = places[digit]
        target[place], places[digit] = source[at], place + 1
