"""Lay a table out for a GPU's histograms (`histogram/gpu.py`), and launch what builds them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emberboost.binning.sparse.bundles import row_cells
from emberboost.binning.sparse.rows import SparseRows
from emberboost.runtime.gpu.backend import GROUP_THREADS, GpuBackend
from emberboost.tree.buffers import GrowthTask
from emberboost.tree.cells import PLANAR_WORDS
from emberboost.tree.evaluate.gpu import Lanes, count_turns
from emberboost.tree.gpu_program import MAX_PIECE_ROWS, MIN_SHARE, histogram_program
from emberboost.tree.histogram import gpu as tiles
from emberboost.tree.scale import is_over
from emberboost.tree.state import Batch

OWNED_PIECES_PER_GROUP = 16
MAX_TEAMS = 1 << 14
MIN_SAVED_BYTES = 8 << 20  # Of tiles, for joint codes to repay the launch that folds them.
SMALL_BYTES = 4 << 20  # Of bins in a round. Fewer are summed sooner in narrow tiles, as more groups share the flushing.


def _local_bytes(width: int) -> int:
    return 4 * (PLANAR_WORDS * 256 * width + GROUP_THREADS)


class HistogramBuilder:
    def __init__(self, backend: GpuBackend, task: GrowthTask) -> None:
        self._backend, self._task, rows, limits = backend, task, task.rows, backend.limits
        widest = next((width for width in (32, 16) if _local_bytes(width) + 1024 < limits.local_bytes), 8)
        # Workers add up histograms of one layout.
        widths, are_sparse = zip(*task.collective.gather((widest, isinstance(rows, SparseRows))), strict=True)
        is_small = not is_over(task.total_rows * task.n_features * task.n_trees, SMALL_BYTES)
        self.has_sparse_worker, n_builders = any(are_sparse), 1 << (min(limits.max_group, 1024).bit_length() - 1)
        self._program = partial(histogram_program, min(widths), n_builders)
        narrow = ("build_narrow", tiles.NARROW_WIDTH, GROUP_THREADS)
        self._kernel, width, self._n_threads = narrow if is_small else ("build_histograms", min(widths), n_builders)
        n_resident = min(1024 // self._n_threads, limits.local_bytes // _local_bytes(width))
        self._n_groups = limits.n_units * max(n_resident, 1)

        # Trees that sample few features get tiles of their own in each round, so that they read only those.
        whole, sampled = self._lay_out(width, task.n_features), self._lay_out(width, task.most("n_tree_features"))
        self._repacks = not self.has_sparse_worker and not task.constraints.forced_splits.size
        self._repacks &= 0 < max(3 * sampled.n_tiles, 2 * task.n_trees * sampled.n_tiles) <= 2 * whole.n_tiles
        self.layout = sampled if self._repacks else whole
        features = task.features.reshape(-1, task.n_features)
        self.features = np.resize(features, (task.n_trees if self._repacks else len(features), task.n_features))
        self.features["first_cell"] = self.layout.first_cells
        self.features["cell_stride"] = np.where(self.features["n_planes"] > 1, 1, width)
        self._row_cells = None
        if isinstance(rows, SparseRows):
            self._row_cells = row_cells(rows, rows.host, self.features[0], self.layout.n_cells, width)
        self.n_cells = (self._row_cells or self.layout).n_cells
        root_share = rows.n_rows * len(self.layout.tiles) * task.n_trees // self._n_groups
        # A histogram of so few rows is written by one group, so it needs no clearing.
        n_owned = min(max(root_share // OWNED_PIECES_PER_GROUP, MIN_SHARE), MAX_PIECE_ROWS)
        self.max_owned_rows = -1 if self._row_cells else n_owned

    def _lay_out(self, width: int, max_features: int) -> tiles.Layout:
        task, features = self._task, self._task.rows.bins.features
        apart = tiles.Layout(features, width, max_features, joins=False)
        tile_bytes = width * task.total_rows * task.n_trees
        if self.has_sparse_worker or not is_over((apart.n_tiles - 1) * tile_bytes, MIN_SAVED_BYTES):
            return apart
        joined = tiles.Layout(features, width, max_features, joins=True)
        return joined if is_over((apart.n_tiles - joined.n_tiles) * tile_bytes, MIN_SAVED_BYTES) else apart

    def allocate(self, batch_size: int) -> None:
        backend, rows, layout, cells = self._backend, self._task.rows, self.layout, self._row_cells
        key, folds = (layout.width, layout.n_tiles), layout.folds
        if cells:
            code_cells, self._packed = backend.download(cells.first_code_cells), cells.codes
            folds = tiles.sparse_folds(cells, code_cells, self.features[0], rows.bins.zero_bins)
        elif self._repacks:
            self._allocate_tiles(batch_size)
            self._ordered, self._place_cells = backend.upload(layout.order), backend.upload(layout.place_cells)
        elif key in rows.row_layouts:
            self._packed = rows.row_layouts[key]
        else:
            self._allocate_tiles(1)
            self._pack(1)
            rows.row_layouts[key] = self._packed
        self._folds = backend.upload(folds) if folds.size else None
        records = backend.upload(tiles.bundle_tiles(cells) if cells else layout.tiles)
        carries = backend.zeros(self._n_groups * 256 * layout.width, np.int64)
        packed: Any = self._packed
        as_bytes = replace(packed, dtype=np.dtype(np.uint8), size=packed.nbytes)
        self._tiles = tiles.Tiles(records, records.size, as_bytes, layout.n_tiles * self._repacks, carries)

    def _allocate_tiles(self, n_trees: int) -> None:
        rows, layout = self._task.rows, self.layout
        self._packing = tiles.upload_packing(self._backend, layout, rows.bins.features, n_trees)
        self._packed = self._backend.empty(n_trees * layout.n_tiles * rows.n_rows * layout.width // 8, np.uint64)

    def _pack(self, n_trees: int) -> None:
        rows, n_tiles = self._task.rows, n_trees * self.layout.n_tiles
        self._backend.map(
            tiles.pack_rows, n_tiles * -(-rows.n_rows // 4), rows.planes, rows.n_rows, self._packing, self._packed
        )

    def take_sample(self, launch: Callable[..., None], batch: Batch, n_trees: int, lanes: Lanes) -> None:
        if self._repacks:
            self._backend.clear(batch.gains)  # The searches pass over the features that are not sampled.
            places = (self._place_cells, self._packing.n_places, self._packing.planes)
            launch("place_sample", 1, batch, lanes, self._ordered, self._ordered.size, *places)
            self._pack(n_trees)

    def build(self, batch: Batch, n_trees: int, max_owned_rows: int, allows_wide: bool) -> None:
        backend, program, local_bytes = self._backend, self._program(allows_wide), _local_bytes(self.layout.width)
        for limb in range(1 + allows_wide):
            arguments: tuple[Any, ...] = (batch, self._tiles, n_trees, max_owned_rows, limb)
            backend.kernel(program, self._kernel)(self._n_groups, self._n_threads, *arguments, local_bytes=local_bytes)
        if self._row_cells:
            n_teams = min(batch.columns.n_rows // 4 + 1, MAX_TEAMS)
            backend.map(tiles.sum_nonzeros, n_trees * n_teams * tiles.TEAM_SIZE, batch, n_teams, self._row_cells)
        if self._folds:
            n_threads = n_trees * PLANAR_WORDS * self._folds.size
            n_turns = count_turns(batch, n_threads)
            arguments = (n_threads * n_turns, batch, self._folds, self._folds.size, n_turns)
            backend.kernel(program, "map_fold_cells")(backend.groups_for(arguments[0]), GROUP_THREADS, *arguments)
