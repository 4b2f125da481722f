"""Lay sparse bins out row by row, as histograms read them.

Feature f's bin b is *cell* first_cells[f] + b, whatever the layout, so shards need not agree on one. A *bundle* is one
byte of every row, shared by features of which no row has two: its *code* names a cell, or none if it is 0. The entries
of all other features are listed as cells.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emberboost.base.errors import InputError
from emberboost.binning.bins import Bins
from emberboost.binning.sparse.nonzeros import ENTRY_COST, Entries
from emberboost.compiler.jit import jit
from emberboost.runtime.backend import Buffer
from emberboost.tree.histogram.sparse import N_CODES
from emberboost.tree.partition.sparse import first_entry_from

if TYPE_CHECKING:
    from emberboost.runtime.cpu import CpuBackend

ROWS_PER_ENTRY = 4  # A listed cell takes four bytes, so an emptier bundle would take more room than its entries.
N_OPEN_BUNDLES = 63  # The latest ones, which a feature may join. Each has a bit in a word for every row.
BLOCK_ENTRIES = 1 << 19  # Their cells stay in the cache while a block of rows is filled.
MAX_CELLS = 2**31 - 1


class RowCells(NamedTuple):
    starts: Buffer  # i64[row + 1]
    cells: Buffer  # i32, rising within a row.
    n_bundles: int
    codes: Buffer  # u8[row, bundle]
    cell_of_code: Buffer  # i32[bundle, code], or -1.


def first_cells(bins: Bins) -> np.ndarray:
    """Return each feature's first cell, and the number of all."""
    firsts = np.concatenate([[0], np.cumsum(bins.features["n_bins"], dtype=np.int64)])
    if firsts[-1] > MAX_CELLS:
        raise InputError(f"The columns have {firsts[-1]:,} bins in all; the limit is {MAX_CELLS:,}. Lower max_bin.")
    return firsts.astype(np.int32)


def find_bundles(entries: Entries, bins: Bins, may_share: bool) -> np.ndarray:
    """Return each feature's bundle, or -1. Without `may_share`, only a feature that fills one alone gets one."""
    counts, n_codes = np.diff(entries.starts), bins.features["n_bins"].astype(np.int64) - 1
    # A feature must fill its share of a bundle's codes.
    is_worthy = counts * ROWS_PER_ENTRY * (N_CODES - 1) >= np.maximum(entries.n_rows * n_codes, 1)
    members = np.flatnonzero(is_worthy & (n_codes < N_CODES))
    bundles = np.arange(len(members))
    if may_share and members.size:
        scratch = (np.zeros(entries.n_rows, np.int64), *np.zeros((3, len(members)), np.int64))
        _share(members, n_codes, entries.starts, entries.rows, bundles, *scratch)
    is_kept = np.bincount(bundles, counts[members]) * ROWS_PER_ENTRY >= entries.n_rows
    bundle_of_feature = np.full(len(counts), -1, np.int64)
    bundle_of_feature[members] = np.where(is_kept, np.cumsum(is_kept) - 1, -1)[bundles]
    return bundle_of_feature


@jit
def _share(
    members: Any, n_codes: Any, starts: Any, rows: Any, bundles: Any, taken: Any, used: Any, latest: Any, earlier: Any
) -> None:
    """Put each member into the latest bundle that has room and none of its rows, or else into a new one."""
    n_bundles = 0
    for member in range(len(members)):
        f, clashes, oldest = members[member], 0, max(n_bundles - N_OPEN_BUNDLES, 0)
        own = rows[starts[f] : starts[f + 1]]
        for at in range(len(own)):
            clashes |= taken[own[at]]
        bundle = n_bundles - 1
        while bundle >= oldest and (clashes >> bundle % N_OPEN_BUNDLES & 1 or used[bundle] + n_codes[f] >= N_CODES):
            bundle -= 1
        if bundle < oldest:
            bundle, n_bundles = n_bundles, n_bundles + 1
            latest[bundle] = -1
            closing = latest[oldest] if bundle >= N_OPEN_BUNDLES else -1
            while closing >= 0:
                _flip(rows[starts[members[closing]] : starts[members[closing] + 1]], taken, bundle)
                closing = earlier[closing]
        _flip(own, taken, bundle)
        bundles[member], earlier[member], latest[bundle] = bundle, latest[bundle], member
        used[bundle] += n_codes[f]


def _flip(rows: Any, taken: Any, bundle: int) -> None:
    bit = 1 << bundle % N_OPEN_BUNDLES
    for at in range(len(rows)):
        taken[rows[at]] ^= bit


def lay_out_rows(host: CpuBackend, entries: Entries, bins: Bins, bundles: np.ndarray) -> RowCells:
    n_rows, n_bundles, firsts = entries.n_rows, int(bundles.max(initial=-1)) + 1, first_cells(bins)
    first_codes, cell_of_code = np.zeros(len(bundles), np.int64), np.full((n_bundles, N_CODES), -1, np.int32)
    n_used = [1] * n_bundles
    for f in np.flatnonzero(bundles >= 0).tolist():
        cells, first = np.delete(np.arange(firsts[f], firsts[f + 1]), bins.zero_bins[f]), n_used[bundles[f]]
        first_codes[f], n_used[bundles[f]] = first, first + len(cells)
        cell_of_code[bundles[f], first : first + len(cells)] = cells
    starts, codes = np.zeros(n_rows + 2, np.int64), np.zeros(n_rows * n_bundles, np.uint8)
    # Each block searches every feature for its first entry, so blocks are fewer where features are many.
    n_blocks = entries.rows.size // max(BLOCK_ENTRIES, 8 * len(bundles)) + 1

    def pass_over(work: Any, *arguments: Any) -> None:
        def run(start: int, stop: int) -> None:
            for block in range(start, stop):
                work(n_rows * block // n_blocks, n_rows * (block + 1) // n_blocks, *entries[1:], bundles, *arguments)

        host.run_ranges(n_blocks, ENTRY_COST * entries.rows.size // n_blocks, run)

    pass_over(_count_cells, starts[2:])
    np.cumsum(starts, out=starts)
    cells = np.empty(starts[-1], np.int32)
    # Filling moves each row's place from its start to the next row's.
    pass_over(_fill_rows, firsts, first_codes, bins.zero_bins, starts[1:], cells, n_bundles, codes)
    return RowCells(starts[:-1], cells, n_bundles, codes, cell_of_code.reshape(-1))


@jit
def _count_cells(start: int, stop: int, starts: Any, rows: Any, bins: Any, bundles: Any, counts: Any) -> None:
    for f in range(len(bundles)):
        end = starts[f + 1] if bundles[f] < 0 else starts[f]
        at = first_entry_from(rows, starts[f], end, start)
        while at < end and rows[at] < stop:
            counts[rows[at]] += 1
            at += 1


@jit
def _fill_rows(
    start: int,
    stop: int,
    starts: Any,
    rows: Any,
    bins: Any,
    bundles: Any,
    firsts: Any,
    first_codes: Any,
    zero_bins: Any,
    places: Any,
    cells: Any,
    n_bundles: int,
    codes: Any,
) -> None:
    for f in range(len(bundles)):
        end, bundle, first_cell = starts[f + 1], bundles[f], firsts[f]
        at = first_entry_from(rows, starts[f], end, start)
        while at < end and rows[at] < stop:
            row, b = rows[at], bins[at]
            if bundle < 0:
                cells[places[row]] = first_cell + b
                places[row] += 1
            else:
                codes[row * n_bundles + bundle] = first_codes[f] + b - (b > zero_bins[f])
            at += 1
