"""Sparse bins on the host, feature by feature. An *entry* is a row whose bin is not the one that zero falls in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emberboost.binning.bins import Bins
from emberboost.binning.cpu import BLOCK_ROWS, bin_column
from emberboost.binning.features import Feature
from emberboost.binning.kernels import store_bin
from emberboost.compiler.jit import jit
from emberboost.data.table import MAX_ROWS, SparseTable
from emberboost.formulas.language import Array, Code, i32, i64, kernel, u8

if TYPE_CHECKING:
    from emberboost.runtime.cpu import CpuBackend

ENTRY_COST = 8  # Of moving one entry to a place that is not in the cache, in the units of `Backend.map`.
MIN_PART_ENTRIES = 1 << 16


class Entries(NamedTuple):
    n_rows: int
    starts: np.ndarray  # i64[feature + 1]
    rows: np.ndarray  # i32, rising within a feature.
    bins: np.ndarray  # Of `bin_type`.

    def take(self, rows: np.ndarray) -> Entries:
        """Return the entries of these rows, which may come in any order and more than once."""
        order = np.argsort(rows, kind="stable")
        row_starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=self.n_rows))])
        source, starts = (self.starts, self.rows, self.bins, row_starts, order), np.zeros_like(self.starts)
        _take(*source, starts, self.rows[:0], self.bins[:0])
        taken = Entries(len(rows), starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], self.bins.dtype))
        _take(*source, *taken[1:])
        if (np.diff(rows) < 0).any():
            order = np.lexsort((taken.rows, np.repeat(np.arange(len(starts) - 1), np.diff(starts))))
            return Entries(len(rows), starts, taken.rows[order], taken.bins[order])
        return taken

    def beside(self, other: Entries) -> Entries:
        starts = np.concatenate([self.starts, self.starts[-1] + other.starts[1:]])
        return Entries(
            self.n_rows, starts, np.concatenate([self.rows, other.rows]), np.concatenate([self.bins, other.bins])
        )

    def to_planes(self, host: CpuBackend, bins: Bins) -> np.ndarray:
        planes = np.empty(bins.n_planes * self.n_rows, np.uint8)
        host.map(fill_planes, len(bins.features), *self, bins.features, bins.zero_bins, planes, cost=self.n_rows)
        return planes

    @classmethod
    def from_planes(cls, planes: np.ndarray, bins: Bins) -> Entries:
        """`planes` is u8[plane, row]."""
        rows, found = [np.zeros(0, np.int32)], [np.zeros(0, bin_type(bins))]
        places = bins.features[["first_plane", "n_planes"]].tolist()
        for (first, n_planes), zero_bin in zip(places, bins.zero_bins.tolist(), strict=True):
            column = np.sum([planes[first + byte].astype(np.int64) << (8 * byte) for byte in range(n_planes)], axis=0)
            rows.append(np.flatnonzero(column != zero_bin).astype(np.int32))
            found.append(column[rows[-1]].astype(found[0].dtype))
        return cls(planes.shape[1], np.cumsum(list(map(len, rows))), np.concatenate(rows), np.concatenate(found))

    def fault(self, bins: Bins) -> str:
        """Say what is wrong with entries that were read from a file, if anything."""
        n_rows, starts, rows, found = self
        is_typed = starts.dtype == np.int64 and rows.dtype == np.int32 and found.dtype == bin_type(bins)
        is_shaped = starts.shape == (len(bins.features) + 1,) and rows.ndim == 1 and rows.shape == found.shape
        if not (is_typed and is_shaped and 0 < n_rows <= MAX_ROWS):
            return "their entries have the wrong shape"
        if starts[0] != 0 or starts[-1] != rows.size or (starts[1:] < starts[:-1]).any():
            return "their entries do not add up"
        f = _first_faulty(*self, bins.features, bins.zero_bins)
        return "" if f < 0 else f"column {bins.features['column'][f]} has an entry with an impossible row or bin"


def bin_type(bins: Bins) -> type[np.integer[Any]]:
    return np.uint8 if bins.n_planes == len(bins.features) else np.uint32


def _row_parts(host: CpuBackend, table: SparseTable) -> list[int]:
    """Cut the rows into a part for each thread, but no more than repay a counter for every column."""
    n_entries = len(table.values)
    n_parts = max(min(host.n_threads, n_entries // max(2 * table.n_features, MIN_PART_ENTRIES)), 1)
    return [0, *table.starts.searchsorted(np.arange(1, n_parts) * n_entries // n_parts).tolist(), table.n_rows]


class ByColumn:
    """Sorts the stored values of some columns, in the chosen rows, by column: it counts them, and then deals them."""

    def __init__(self, host: CpuBackend, table: SparseTable, columns: np.ndarray, is_chosen: np.ndarray) -> None:
        self._host, self._table, self._is_chosen, self._cuts = host, table, is_chosen, _row_parts(host, table)
        self._slots = np.full(table.n_features, -1, np.int32)
        self._slots[columns] = np.arange(len(columns))
        self._counts = np.zeros((len(self._cuts) - 1, len(columns)), np.int64)  # [part, slot]
        self._pass_over(_count)
        self.sizes: np.ndarray = self._counts.sum(axis=0)

    def deal(self, starts: np.ndarray, values: np.ndarray, rows: np.ndarray) -> None:
        """Write each column's values from its start on, and their rows unless `rows` is empty. Call it once."""
        places = starts[:-1].copy()
        for part in self._counts:
            places += part
            np.subtract(places, part, out=part)
        self._pass_over(_deal, values, rows)

    def _pass_over(self, work: Callable[..., object], *arguments: Any) -> None:
        def run(start: int, stop: int) -> None:
            for part in range(start, stop):
                for row, piece in self._table.pieces(self._cuts[part], self._cuts[part + 1]):
                    entries = (piece.starts, piece.features, piece.values)
                    work(row, entries, self._is_chosen, self._slots, self._counts[part], *arguments)

        self._host.run_ranges(len(self._counts), ENTRY_COST * len(self._table.values) // len(self._counts), run)


def bin_entries(host: CpuBackend, table: SparseTable, bins: Bins) -> Entries:
    """Sort the stored values by feature in one counting pass, then bin each while its edges are in the cache."""
    n_features, stored = len(bins.features), ByColumn(host, table, bins.features["column"], np.ones(table.n_rows, bool))
    starts = np.concatenate([[0], np.cumsum(stored.sizes)])
    rows, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], table.dtype)
    stored.deal(starts, values, rows)
    found, n_kept = np.empty(len(rows), bin_type(bins)), np.zeros(n_features, np.int64)
    runs = cut_evenly(np.diff(starts), len(rows) // MIN_PART_ENTRIES + 1).tolist()

    def bin_runs(start: int, stop: int) -> None:
        tables = (bins.features, bins.edges, bins.category_bins, bins.zero_bins)
        scratch = (np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS, np.uint32))
        _bin_features(runs[start], runs[stop], starts, rows, values, *tables, *scratch, found, n_kept)

    host.run_ranges(len(runs) - 1, 3 * MIN_PART_ENTRIES, bin_runs)
    if (n_entries := int(n_kept.sum())) < len(rows):
        _close_gaps(starts, n_kept, rows, found)
        is_wasteful = 5 * n_entries < 4 * len(rows)
        rows, found = (np.array(array[:n_entries], copy=is_wasteful) for array in (rows, found))
    return Entries(table.n_rows, starts, rows, found)


def cut_evenly(weights: np.ndarray, n_parts: int) -> np.ndarray:
    """Return where each of `n_parts` runs of like weight starts, and the end. Some may be empty."""
    totals = np.concatenate([[0], np.cumsum(weights, dtype=np.int64)])
    return np.append(totals.searchsorted(np.arange(n_parts) * totals[-1] // n_parts), len(weights)).astype(np.int32)


@jit
def _count(first_row: int, entries: Any, is_chosen: Any, slots: Any, counts: Any) -> None:
    starts, columns, _ = entries
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + is_chosen[first_row + row]]):
            slot = slots[columns[at]]
            if slot >= 0:
                counts[slot] += 1


@jit
def _deal(first_row: int, entries: Any, is_chosen: Any, slots: Any, places: Any, values: Any, rows: Any) -> None:
    starts, columns, stored = entries
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + is_chosen[first_row + row]]):
            slot = slots[columns[at]]
            if slot >= 0:
                place = places[slot]
                values[place], places[slot] = stored[at], place + 1
                if len(rows):
                    rows[place] = first_row + row


@jit
def _bin_features(
    first: int,
    stop: int,
    starts: Any,
    rows: Any,
    values: Any,
    features: Any,
    edges: Any,
    category_bins: Any,
    zero_bins: Any,
    block_values: Any,
    block_bins: Any,
    found: Any,
    n_kept: Any,
) -> None:
    """Keep each feature's entries at the start of its stretch, and drop the values that fall in zero's bin."""
    for f in range(first, stop):
        feature, place = features[f], starts[f]
        for start in range(starts[f], starts[f + 1], BLOCK_ROWS):
            n, block = min(BLOCK_ROWS, starts[f + 1] - start), values[start:]
            bin_column(block, 1, n, feature, edges, category_bins, block_values, block_bins)
            for i in range(n):
                rows[place], found[place] = rows[start + i], block_bins[i]
                place += block_bins[i] != zero_bins[f]
        n_kept[f] = place - starts[f]


@jit
def _close_gaps(starts: Any, n_kept: Any, rows: Any, bins: Any) -> None:
    place = 0
    for f in range(len(n_kept)):
        start, starts[f] = starts[f], place
        for at in range(start, start + n_kept[f]):
            rows[place], bins[place] = rows[at], bins[at]
            place += 1
    starts[len(n_kept)] = place


@jit
def _take(
    starts: Any, rows: Any, bins: Any, row_starts: Any, order: Any, new_starts: Any, new_rows: Any, new_bins: Any
) -> None:
    """Write where each feature's entries start and, if there is room, the entries."""
    place = 0
    for f in range(len(starts) - 1):
        for at in range(starts[f], starts[f + 1]):
            for copy in range(row_starts[rows[at]], row_starts[rows[at] + 1]):
                if len(new_rows):
                    new_rows[place], new_bins[place] = order[copy], bins[at]
                place += 1
        new_starts[f + 1] = place


@jit
def _first_faulty(n_rows: int, starts: Any, rows: Any, bins: Any, features: Any, zero_bins: Any) -> int:
    for f in range(len(features)):
        last = -1
        for at in range(starts[f], starts[f + 1]):
            if not (last < rows[at] < n_rows and bins[at] < features[f].n_bins and bins[at] != zero_bins[f]):
                return f
            last = rows[at]
    return -1


@kernel
def fill_planes(
    f: i64,
    n_rows: i64,
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    features: Array[Feature],
    zero_bins: Array[i32],
    planes: Array[u8],
) -> None:
    for byte in range(features[f].n_planes):
        plane, zero = planes[(features[f].first_plane + byte) * n_rows :], (zero_bins[f] >> (8 * byte)) & 255
        for row in range(n_rows):
            plane[row] = zero
    for at in range(starts[f], starts[f + 1]):
        store_bin(planes, n_rows, features[f], i64(rows[at]), i64(bins[at]))
