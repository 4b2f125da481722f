"""Lay sparse bins out row by row, as histograms read them.

A *bundle* is one byte of every row, shared by features of which no row has two non-zeros: its *code* names a bin of one
of them, or none if it is 0. The non-zeros of all other features are listed as histogram cells. One more bundle is
always 0, so that its first cell sums all rows; what a feature's other bins leave of that belongs to zero's bin.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.binning.binned_rows import first_at_least
from emberboost.binning.bins import Bins
from emberboost.binning.sparse.nonzeros import ENTRY_COST, Entries
from emberboost.binning.sparse.rows import SparseRows
from emberboost.compiler.jit import jit
from emberboost.formulas.language import Array, Struct, i32, i64, u8

if TYPE_CHECKING:
    from emberboost.runtime.cpu import CpuBackend

N_CODES = 256
ROWS_PER_ENTRY = 4  # A listed cell takes four bytes, so an emptier bundle would take more room than its entries.
N_OPEN_BUNDLES = 63  # The latest ones, which a feature may join. Each has a bit in a word for every row.
BLOCK_ENTRIES = 1 << 19  # Their cells stay in the cache while a block of rows is filled.
MAX_CELLS = 2**31 - 1


class RowCells(Struct):
    starts: Array[i64]  # [row + 1]
    cells: Array[i32]
    n_bundles: i64
    codes: Array[u8]  # [tile, row, bundle]
    first_code_cells: Array[i64]  # [feature]: the cell of its first code, or -1 if it is in no bundle.
    code_stride: i64  # From one code's cell to the next.
    bundle_start: i64  # The bundles' cells follow the features'.
    total_cell: i64
    n_cells: i64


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


def row_cells(rows: SparseRows, host: CpuBackend, features: np.ndarray, n_cells: int, width: int = 0) -> RowCells:
    """`features` place their bins among `n_cells` cells. Bundles lie in tiles of `width` as on a GPU, or in one."""
    if width not in rows.row_layouts:
        rows.row_layouts[width] = _lay_out_rows(rows, host, features, n_cells, width)
    layout: RowCells = rows.row_layouts[width]
    return layout


def _lay_out_rows(rows: SparseRows, host: CpuBackend, features: np.ndarray, bundle_start: int, width: int) -> RowCells:
    if bundle_start > MAX_CELLS:
        raise InputError(f"The columns have {bundle_start:,} bins in all; the limit is {MAX_CELLS:,}. Lower max_bin.")
    entries, n_rows, bundles = rows.entries, rows.n_rows, find_bundles(rows.entries, rows.bins, rows.may_bundle)
    n_bundles, members = int(bundles.max(initial=-1)) + 2, np.flatnonzero(bundles >= 0)
    log.debug(f"{len(members)} of {len(bundles)} sparse features lie in {n_bundles - 1} bundles")
    first_codes, n_used = np.zeros(len(bundles), np.int64), [1] * n_bundles
    for f in members.tolist():
        first_codes[f] = n_used[bundles[f]]
        n_used[bundles[f]] += int(features["n_bins"][f]) - 1
    row_width, code_stride = width or n_bundles, width or 1
    n_columns, numbers = -(-n_bundles // row_width) * row_width, np.arange(n_bundles)
    bundle_cells = bundle_start + numbers // code_stride * code_stride * N_CODES + numbers % code_stride
    code_starts = (numbers // row_width * n_rows * row_width + numbers % row_width)[bundles]
    starts, codes = np.zeros(n_rows + 2, np.int64), np.zeros(n_rows * n_columns, np.uint8)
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
    bundled = (first_codes, rows.bins.zero_bins, code_starts, row_width, codes)
    pass_over(_fill_rows, features, starts[1:], cells, bundled)
    upload, first_code_cells = (
        rows.backend.upload,
        np.where(bundles < 0, -1, bundle_cells[bundles] + first_codes * code_stride),
    )
    return RowCells(
        upload(starts[:-1]),
        upload(cells),
        n_bundles,
        upload(codes),
        upload(first_code_cells),
        code_stride,
        bundle_start,
        int(bundle_cells[-1]),
        bundle_start + n_columns * N_CODES,
    )


@jit
def _count_cells(start: int, stop: int, starts: Any, rows: Any, bins: Any, bundles: Any, counts: Any) -> None:
    for f in range(len(bundles)):
        end = starts[f + 1] if bundles[f] < 0 else starts[f]
        at = first_at_least(rows, starts[f], end, start)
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
    features: Any,
    places: Any,
    cells: Any,
    bundled: Any,
) -> None:
    first_codes, zero_bins, code_starts, row_width, codes = bundled
    for f in range(len(bundles)):
        end, first_cell, stride = starts[f + 1], features[f].first_cell, features[f].cell_stride
        at = first_at_least(rows, starts[f], end, start)
        while at < end and rows[at] < stop:
            row, b = rows[at], bins[at]
            if bundles[f] < 0:
                cells[places[row]] = first_cell + b * stride
                places[row] += 1
            else:
                codes[code_starts[f] + row * row_width] = first_codes[f] + b - (b > zero_bins[f])
            at += 1
