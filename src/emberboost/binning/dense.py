"""Bin a dense table: in one piece where the back end has room for it, and otherwise tile by tile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard

import numpy as np

from emberboost.base.memory import require_room
from emberboost.binning.binned_rows import BinnedRows
from emberboost.binning.bins import Bins
from emberboost.binning.blocks import is_in_memory, is_viewed, place, placed_type, placing_sample_first, tiles_of
from emberboost.binning.edge_search import find_bins, sampled_rows
from emberboost.data.schema import Schema
from emberboost.data.streamed import bands_of
from emberboost.data.table import ArrayTable, StackedTable, Table
from emberboost.params import Params
from emberboost.runtime.backend import Backend
from emberboost.runtime.collective import Collective
from emberboost.runtime.cpu import CpuBackend

MIN_PART_CELLS = 1 << 16
COPIED_BLOCK_BYTES = 128 << 20  # For tables whose blocks have to be assembled first.
STREAMED_BLOCKS_PER_COPIED = 4  # Smaller ones where memory is the point.
THREAD_TILE_CELLS = (1 << 15, 1 << 19)  # The least and the most that one CPU thread converts and bins at once.
LONG_ROW_BYTES = 512  # Such rows are gathered about as fast as a stretch of them is copied.
LONG_SEARCH_CELLS = 1 << 25


def bin_dense(
    backend: Backend, table: Table, bins: Bins | None, schema: Schema, params: Params, shards: Collective
) -> BinnedRows:
    """Find the bins too, unless they are given."""
    # The CPU would gain nothing from a copy of a table that its threads can read by tiles.
    is_whole = backend.pick(cpu=is_viewed(table) or not is_in_memory(table), gpu=True)
    is_whole &= table.n_rows * table.n_features <= _block_cells(backend, table) and len(_large_parts(table)) == 1
    whole = sampled = None
    if is_whole and bins is None and shards.n_workers == 1 and _has_long_search(table, backend, params):
        sampled = sampled_rows(backend, table.n_rows, params)
        with placing_sample_first(backend, table, backend.download(sampled)) as whole:
            bins = find_bins(backend, table, replace(whole, n_rows=sampled.size), schema, params, shards)
    else:
        whole = place(backend, table, range(table.n_rows), range(table.n_features)) if is_whole else None
        bins = bins or find_bins(backend, table, whole, schema, params, shards)
    if backend.device_type == "cpu":
        require_room_for_planes(bins, table.n_rows, "Use fewer rows or columns, or pass a sparse matrix.")
    rows = BinnedRows(backend, bins, table.n_rows)
    rows.is_streamed = table.is_streamed
    fill = rows.filler(sampled)
    if whole:
        fill(backend, whole, 0, range(table.n_features))
    for first_column, band in [] if whole else bands_of(table):
        first_row = 0
        for part in _large_parts(band):
            _fill_by_tiles(backend, part, fill, first_row, first_column)
            first_row += part.n_rows
    if table.on_device:
        backend.download(rows.planes, 0, 1)  # The caller may change or free its array once we return.
    return rows


def _block_cells(backend: Backend, table: Table) -> int:
    """How many of a table's cells the back end holds at once."""
    dtype = placed_type(table)
    is_free = is_viewed(table) and backend.pick(cpu=True, gpu=dtype.kind == "f" or dtype.itemsize == 1)
    n_bytes = backend.max_block_bytes if is_free else min(backend.max_block_bytes, COPIED_BLOCK_BYTES)
    return n_bytes // (STREAMED_BLOCKS_PER_COPIED if table.is_streamed else 1) // dtype.itemsize


def _has_long_search(table: Table, backend: Backend, params: Params) -> TypeGuard[ArrayTable]:
    """Whether it repays sending the sampled rows first, to find the edges while the others travel."""
    if not (backend.runs_ahead and isinstance(table, ArrayTable)) or table.on_device or table.is_column_major:
        return False
    n_sampled, row_bytes = params.bin_construct_sample_cnt, table.n_features * placed_type(table).itemsize
    return (
        table.n_rows > n_sampled and row_bytes >= LONG_ROW_BYTES and n_sampled * table.n_features >= LONG_SEARCH_CELLS
    )


def _fill_by_tiles(backend: Backend, part: Table, fill: Callable[..., None], first_row: int, first_column: int) -> None:
    def fill_tiles(worker: Backend, start: int, stop: int) -> None:
        for rows, columns in tiles[start:stop]:
            in_table = range(first_column + columns.start, first_column + columns.stop)
            fill(worker, place(worker, part, rows, columns), first_row + rows.start, in_table)

    if isinstance(backend, CpuBackend) and is_in_memory(part) and not is_viewed(part):
        n_cells = int(np.clip(part.n_rows * part.n_features // (4 * backend.n_threads), *THREAD_TILE_CELLS))
        tiles = tiles_of(part, n_cells)
        backend.run_ranges(len(tiles), 3 * n_cells, partial(fill_tiles, CpuBackend(1)))
    else:
        tiles = tiles_of(part, _block_cells(backend, part))
        fill_tiles(backend, 0, len(tiles))


def _large_parts(table: Table) -> Sequence[Table]:
    """A block across two parts would be a copy, which only small parts repay."""
    if isinstance(table, StackedTable) and table.n_rows * table.n_features >= MIN_PART_CELLS * len(table.parts):
        return table.parts
    return [table]


def require_room_for_planes(bins: Bins, n_rows: int, advice: str) -> None:
    require_room(bins.n_planes * n_rows, f"Binning {n_rows:,} rows of {len(bins.features):,} usable columns", advice)
