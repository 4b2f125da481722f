"""Sum sparse entries on the CPU, where a histogram may be far larger than the caches.

A child's entries are first dealt into *stripes* of cells. Each stripe is then cleared and summed by one thread, within
its cache, so no thread needs a copy of the histogram or a lock.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.sparse.bundles import first_cells
from emberboost.binning.sparse.nonzeros import cut_evenly, first_places
from emberboost.binning.sparse.rows import SparseRows
from emberboost.compiler.jit import inline
from emberboost.compiler.llvm.intrinsics import prefetch
from emberboost.formulas.language import Array, Code, i32, i64, u8, u32
from emberboost.runtime.cpu import CpuBackend
from emberboost.tree.histogram.sparse import CELL_WORDS, N_CODES

N_ROOT_RUNS = 1024
MAX_STRIPE_BITS = 14  # Its cells take 384 KB. The other bits of a dealt word number the row.
STRIPES_PER_THREAD = 8
BATCH_ROWS = 1 << (32 - MAX_STRIPE_BITS)
BATCH_ENTRIES = 1 << 23
MIN_PART_ROWS = 256
ENTRIES_AHEAD = 48
ROWS_AHEAD = 8
LINE_CELLS = 16


class HostSums:
    """Overwrites a histogram with the sums of some rows. Those of bundles go to copies[part, bundle, code] instead."""

    def __init__(self, host: CpuBackend, rows: SparseRows, pairs: np.ndarray) -> None:
        self._host, self._rows, self._pairs, self._by_rows = host, rows, pairs, rows.by_rows(host)
        self._firsts = first_cells(rows.bins)
        self._root_runs = np.unique(cut_evenly(np.diff(rows.entries.starts), N_ROOT_RUNS))
        self._n_cells = n_cells = int(self._firsts[-1])
        self._shift = min((n_cells // (STRIPES_PER_THREAD * host.n_threads)).bit_length(), MAX_STRIPE_BITS)
        self._n_stripes = ((n_cells - 1) >> self._shift) + 1
        self._row_entries = len(self._by_rows.cells) // max(rows.n_rows, 1) + 1
        self._batch_rows = max(min(BATCH_ENTRIES // self._row_entries, BATCH_ROWS), 1)
        self._batch_pairs = np.empty(2 * min(self._batch_rows, rows.n_rows), np.int32)
        self._dealt = np.empty(0, np.uint32)

    def sum_root(self, is_wanted: np.ndarray, histogram: np.ndarray) -> None:
        """All rows are summed feature by feature, bundled or not."""
        n_runs, entries = len(self._root_runs) - 1, self._rows.entries
        arguments = (self._root_runs, *entries[1:], self._firsts, is_wanted, self._pairs, histogram)
        self._host.map(_sum_features, n_runs, *arguments, cost=(entries.rows.size + self._n_cells) // n_runs)

    def sum_rows(self, rows: np.ndarray, histogram: np.ndarray, copies: np.ndarray, n_copies: int) -> None:
        launch, by_rows = self._host.map, self._by_rows
        for first in range(0, max(len(rows), 1), self._batch_rows):
            batch = rows[first : first + self._batch_rows]
            n_parts = min(len(batch) // MIN_PART_ROWS + 1, n_copies)
            places = np.zeros((n_parts, self._n_stripes + LINE_CELLS), np.int64)  # Padded, so that parts share no line.
            parts = (
                n_parts,
                batch,
                len(batch),
                by_rows.starts,
                by_rows.cells,
                self._shift,
                places.reshape(-1),
                places.shape[1],
            )
            bundles = (by_rows.n_bundles, by_rows.codes, copies)
            cost = len(batch) * (4 + self._row_entries + by_rows.n_bundles) // n_parts
            launch(_count_entries, n_parts, *parts, self._pairs, self._batch_pairs, *bundles, cost=cost)
            starts = first_places(places)
            if starts[-1] > len(self._dealt):
                self._dealt = np.empty(starts[-1] + starts[-1] // 4, np.uint32)
            launch(_deal_entries, n_parts, *parts, self._dealt, cost=cost)
            stripes = (self._shift, self._n_cells, starts, self._dealt, self._batch_pairs, first == 0, histogram)
            launch(_sum_stripe, self._n_stripes, *stripes, cost=int(starts[-1] + self._n_cells) // self._n_stripes)


@inline
def _add(cells: Any, cell: int, gradient: int, hessian_and_count: int) -> None:
    cells[CELL_WORDS * cell] += gradient
    cells[CELL_WORDS * cell + 1] += hessian_and_count >> 1
    cells[CELL_WORDS * cell + 2] += hessian_and_count & 1


@inline
def _clear(words: Any, n_cells: int) -> None:
    for word in range(CELL_WORDS * n_cells):
        words[word] = 0


@inline
def _fetch_ahead(rows: Any, place: int, stop: int, starts: Any, cells: Any) -> int:
    """Start reading the cells of a row to come, and return a still later row."""
    later, sooner = i64(rows[min(place + 2 * ROWS_AHEAD, stop - 1)]), rows[min(place + ROWS_AHEAD, stop - 1)]
    prefetch(starts, later)
    for at in range(starts[sooner], starts[sooner + 1] + LINE_CELLS - 1, LINE_CELLS):
        prefetch(cells, at)
    return later


def _sum_features(
    run: i64,
    cuts: Array[i32],
    starts: Array[i64],
    rows: Array[i32],
    bins: Array[Code],
    firsts: Array[i32],
    is_wanted: Array[u8],
    pairs: Array[i32],
    words: Array[i64],
) -> None:
    last = starts[cuts[run + 1]] - 1
    for f in range(cuts[run], cuts[run + 1]):
        cells = words[CELL_WORDS * i64(firsts[f]) :]
        _clear(cells, firsts[f + 1] - firsts[f])
        for at in range(starts[f], starts[f + 1] if is_wanted[f] else 0):
            prefetch(pairs, 2 * i64(rows[min(at + ENTRIES_AHEAD, last)]))
            row = i64(rows[at])
            _add(cells, i64(bins[at]), i64(pairs[2 * row]), i64(pairs[2 * row + 1]))


def _count_entries(
    part: i64,
    n_parts: i64,
    rows: Array[i32],
    n_rows: i64,
    starts: Array[i64],
    cells: Array[i32],
    shift: i64,
    all_counts: Array[i64],
    part_size: i64,
    pairs: Array[i32],
    batch_pairs: Array[i32],
    n_bundles: i64,
    codes: Array[u8],
    copies: Array[i64],
) -> None:
    """Count a part's entries in each stripe, gather its rows' pairs and sum their bundles."""
    counts = all_counts[part * part_size :]
    sums, stop = copies[part * n_bundles * N_CODES * CELL_WORDS :], n_rows * (part + 1) // n_parts
    for place in range(n_rows * part // n_parts, stop):
        later, row = _fetch_ahead(rows, place, stop, starts, cells), i64(rows[place])
        prefetch(pairs, 2 * later)
        prefetch(codes, later * n_bundles)
        prefetch(codes, (later + 1) * n_bundles)
        gradient, hessian_and_count, own = i64(pairs[2 * row]), i64(pairs[2 * row + 1]), codes[row * n_bundles :]
        batch_pairs[2 * place], batch_pairs[2 * place + 1] = gradient, hessian_and_count
        for bundle in range(n_bundles):
            _add(sums, bundle * N_CODES + i64(own[bundle]), gradient, hessian_and_count)
        for at in range(starts[row], starts[row + 1]):
            counts[cells[at] >> shift] += 1


def _deal_entries(
    part: i64,
    n_parts: i64,
    rows: Array[i32],
    n_rows: i64,
    starts: Array[i64],
    cells: Array[i32],
    shift: i64,
    all_places: Array[i64],
    part_size: i64,
    dealt: Array[u32],
) -> None:
    places = all_places[part * part_size :]
    stop, mask = n_rows * (part + 1) // n_parts, (1 << shift) - 1
    for place in range(n_rows * part // n_parts, stop):
        _fetch_ahead(rows, place, stop, starts, cells)
        row = rows[place]
        for at in range(starts[row], starts[row + 1]):
            cell = i64(cells[at])
            target = places[cell >> shift]
            dealt[target], places[cell >> shift] = (place << MAX_STRIPE_BITS) | (cell & mask), target + 1


def _sum_stripe(
    stripe: i64,
    shift: i64,
    n_cells: i64,
    starts: Array[i64],
    dealt: Array[u32],
    pairs: Array[i32],
    clears: bool,
    words: Array[i64],
) -> None:
    cells = words[CELL_WORDS * (stripe << shift) :]
    if clears:
        _clear(cells, min(1 << shift, n_cells - (stripe << shift)))
    for at in range(starts[stripe], starts[stripe + 1]):
        place, cell = i64(dealt[at]) >> MAX_STRIPE_BITS, i64(dealt[at]) & ((1 << MAX_STRIPE_BITS) - 1)
        _add(cells, cell, i64(pairs[2 * place]), i64(pairs[2 * place + 1]))
