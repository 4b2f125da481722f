"""Where each feature's bins lie in a GPU's histograms, and the row-major tiles that they are summed from.

A *tile* holds one byte of every row for up to 32 features, each in a *lane*. Its cells lie by bin and then by lane, as
in local memory. A feature with more than 256 bins has cells of its own, and is read from its planes.
"""

from __future__ import annotations

import numpy as np

from emberboost.binning.binned_rows import BinnedRows
from emberboost.binning.sparse.bundles import N_CODES, RowCells
from emberboost.formulas.language import Array, Record, atomic_add, device_function, i32, i64, kernel, u8, u64
from emberboost.runtime import Backend, Buffer
from emberboost.tree.cells import Cells, bin_sums, planar_cells, store_planar
from emberboost.tree.fixed_point import row_sums
from emberboost.tree.state import Batch, Sums, Tree, count_tasks, gradients_of, listed_row, minus, plus, tree_of

TEAM_SIZE = 16  # Neighbouring threads that share a sparse row.


class Tile(Record):
    """Cells that are built in one sweep over the rows."""

    first_cell: i64
    n_cells: i32
    feature: i32  # One with more than 256 bins, or -1.
    first_bin: i32  # Such a feature takes several tiles if its bins do not fit one.


class Layout:
    """Like numbers of bins share a tile. So a sample of the features, in the same order, fits the first tiles."""

    def __init__(self, features: np.ndarray, width: int, max_features: int) -> None:
        self.width = width
        narrow = np.flatnonzero(features["n_planes"] == 1)
        self.order = narrow[np.argsort(-features["n_bins"][narrow], kind="stable")].astype(np.int32)
        sizes = width * features["n_bins"][self.order[:max_features:width]].astype(np.int64)
        starts, self.n_tiles = sizes.cumsum() - sizes, len(sizes)
        self.lane_cells = (starts[:, None] + np.arange(width)).ravel()
        tiles, n_cells = [(start, size, -1, 0) for start, size in zip(starts, sizes, strict=True)], int(sizes.sum())
        self.first_cells = np.zeros(len(features), np.int64)
        for f in np.flatnonzero(features["n_planes"] > 1).tolist():
            self.first_cells[f], size, most = n_cells, int(features["n_bins"][f]), 256 * width
            tiles += [(n_cells + first, min(most, size - first), f, first) for first in range(0, size, most)]
            n_cells += size
        self.tiles, self.n_cells = np.array(tiles, Tile.dtype), -(-n_cells // 16) * 16  # Sums start on cache lines.

    def place(self, features: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """Give a tree's sampled features their cells, and return each lane's feature, or -1."""
        chosen, lanes = self.order[sample[self.order] != 0], np.full(len(self.lane_cells), -1, np.int32)
        lanes[: len(chosen)], self.first_cells[chosen] = chosen, self.lane_cells[: len(chosen)]
        features["first_cell"], features["cell_stride"] = (
            self.first_cells,
            np.where(features["n_planes"] > 1, 1, self.width),
        )
        return lanes


def pack_tiles(backend: Backend, rows: BinnedRows, lane_planes: Buffer, width: int, packed: Buffer) -> None:
    arguments = (rows.planes, rows.n_rows, lane_planes, width // 8, packed)
    backend.map(pack_row, lane_planes.size // width * rows.n_rows, *arguments)


@kernel
def pack_row(
    i: i64, planes: Array[u8], n_rows: i64, lane_planes: Array[i32], words_per_row: i64, packed: Array[u64]
) -> None:
    """Gather one row's bins of one tile, eight to a word. A lane without a feature has plane -1."""
    tile = i // n_rows
    row = i - tile * n_rows
    for word in range(words_per_row):
        bins = u64(0)
        for byte in range(8):
            plane = lane_planes[(tile * words_per_row + word) * 8 + byte]
            if plane >= 0:
                bins |= u64(planes[plane * n_rows + row]) << (8 * byte)
        packed[i * words_per_row + word] = bins


# Sparse rows. Their bundles are summed as tiles, and the other non-zeros by atomic additions.


def bundle_tiles(layout: RowCells) -> np.ndarray:
    size = N_CODES * layout.code_stride
    return np.array([(first, size, -1, 0) for first in range(layout.bundle_start, layout.n_cells, size)], Tile.dtype)


@kernel
def sum_nonzeros(i: i64, batch: Batch, n_teams: i64, layout: RowCells) -> None:
    tree, team = tree_of(batch, i // (TEAM_SIZE * n_teams)), i // TEAM_SIZE % n_teams
    gradients = gradients_of(tree)
    for number in range(count_tasks(tree)):
        task = tree.tasks[number]
        if task.is_built != 0:
            cells = planar_cells(tree, task.slot, 0, 1)
            for place in range((team - task.list_start) % n_teams, task.n_listed, n_teams):  # Teams take turns.
                row = listed_row(tree, task, place)
                if row >= 0:
                    own = row_sums(tree.state, gradients[2 * row], gradients[2 * row + 1])
                    for at in range(layout.starts[row] + i % TEAM_SIZE, layout.starts[row + 1], TEAM_SIZE):
                        atomic_add(cells.gradients, layout.cells[at], own.gradient)
                        atomic_add(cells.hessians, layout.cells[at], own.hessian)
                        atomic_add(cells.counts, layout.cells[at], 1)


@device_function
def sum_bins(cells: Cells, n_bins: i64) -> Sums:
    total = Sums(0, 0, 0)
    for b in range(n_bins):
        total = plus(total, bin_sums(cells, b))
    return total


@device_function
def complete_feature(tree: Tree, task: i64, f: i64, layout: RowCells) -> None:
    """Fetch a built feature's bins from its bundle, and give zero's bin what they leave of the total."""
    slot, feature, zero_bin = tree.tasks[task].slot, tree.features[f], tree.batch.columns.zero_bins[f]
    if tree.tasks[task].is_built != 0:
        own = planar_cells(tree, slot, feature.first_cell, feature.cell_stride)
        for code in range(feature.n_bins - 1 if layout.first_code_cells[f] >= 0 else 0):
            codes = planar_cells(tree, slot, layout.first_code_cells[f], layout.code_stride)
            store_planar(own, code + i64(code >= zero_bin), bin_sums(codes, code))
        total = bin_sums(planar_cells(tree, slot, layout.total_cell, 1), 0)
        store_planar(own, zero_bin, minus(total, sum_bins(own, feature.n_bins)))
