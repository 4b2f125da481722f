"""Where each feature's bins lie in a GPU's histograms, and the row-major tiles that they are summed from.

A *tile* holds one byte of every row for up to 32 *lanes*. Its cells lie by bin and then by lane, as in local memory. A
lane holds one feature, or the *joint code* of several with few bins; their own cells are then *folded* from the lane's.
A feature with more than 256 bins has cells of its own, and is read from its planes.
"""

from __future__ import annotations

import numpy as np

from emberboost.binning.sparse.bundles import N_CODES, RowCells
from emberboost.formulas.language import Array, Record, Struct, atomic_add, i32, i64, kernel, u8, u64
from emberboost.runtime import Backend
from emberboost.tree.cells import COUNT_BITS, PLANAR_WORDS, has_hessians_apart, slot_start
from emberboost.tree.fixed_point import row_sums
from emberboost.tree.state import Batch, count_tasks, gradients_of, listed_row, tree_of

NARROW_WIDTH = 8
TEAM_SIZE = 16  # Neighbouring threads that share a sparse row.
MAX_JOINT_CODES, MAX_JOINED = 128, 5
FOLDED_BINS = 32  # Of a sparse feature, for one thread.


class Tile(Record):
    """Cells that are built in one sweep over the rows."""

    first_cell: i64
    n_cells: i32
    feature: i32  # One with more than 256 bins, or -1.
    first_bin: i32  # Such a feature takes several tiles if its bins do not fit one.


class Tiles(Struct):
    tiles: Array[Tile]  # The ones with lanes first.
    n_tiles: i64
    bins: Array[u8]  # [tile, row, lane]
    n_per_tree: i64  # In `bins`, or 0 if all trees share them.
    carries: Array[i64]  # [group, cell], zero between launches.


class Fold(Record):
    """Sums cells, `stride` apart, into another. After each `run` of them it passes over `gap`."""

    target: i32
    source: i32
    stride: i32
    n_terms: i32
    run: i32
    gap: i32
    sign: i32  # With which the sum is added, or 0 if it is stored.


class Layout:
    """The byte-sized features take *places* by falling number of bins. So a sample of them fits the first places."""

    def __init__(self, features: np.ndarray, width: int, max_features: int, joins: bool) -> None:
        self.width = width
        narrow = np.flatnonzero(features["n_planes"] == 1)
        self.order = narrow[np.argsort(-features["n_bins"][narrow], kind="stable")].astype(np.int32)
        self.placed = self.order[:max_features]
        bins = features["n_bins"][self.placed].astype(np.int64)
        n_alone = int(np.count_nonzero(bins**2 > MAX_JOINT_CODES)) if joins else len(bins)
        self.lanes, self.weights, n_codes = _join(bins, n_alone)
        self.n_tiles = -(-len(n_codes) // width)
        lane_cells, sizes = _tile(n_codes, width, 0)
        tiles = [(start, size, -1, 0) for start, size in zip(lane_cells[::width], sizes, strict=True)]
        joined_cells, joined_sizes = _tile(bins[n_alone:], width, sum(sizes))
        self.place_cells, n_cells = np.concatenate([lane_cells[:n_alone], joined_cells]), sum(sizes + joined_sizes)
        place, b = _count_up(bins * (np.arange(len(bins)) >= n_alone))
        run, lane = self.weights[place], self.lanes[place]
        terms = (n_codes[lane] // bins[place], run, run * (bins[place] - 1))
        self.folds = _folds(self.place_cells[place] + b * width, lane_cells[lane] + b * run * width, width, *terms, 0)
        self.first_cells = np.zeros(len(features), np.int64)
        self.first_cells[self.placed] = self.place_cells
        for f in np.flatnonzero(features["n_planes"] > 1).tolist():
            self.first_cells[f], size, most = n_cells, int(features["n_bins"][f]), 256 * width
            tiles += [(n_cells + first, min(most, size - first), f, first) for first in range(0, size, most)]
            n_cells += size
        self.tiles, self.n_cells = np.array(tiles, Tile.dtype), -(-n_cells // 16) * 16  # Sums start on cache lines.


def _join(bins: np.ndarray, n_alone: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each place's lane and what its bin counts in that lane's code, and each lane's number of codes."""
    lanes, weights, n_codes, n_joined = np.arange(len(bins)), np.ones_like(bins), bins[:n_alone].tolist(), MAX_JOINED
    for place, n_bins in enumerate(bins[n_alone:].tolist(), n_alone):
        if n_joined == MAX_JOINED or n_codes[-1] * n_bins > MAX_JOINT_CODES:
            n_joined = 0
            n_codes.append(1)
        lanes[place], weights[place], n_joined = len(n_codes) - 1, n_codes[-1], n_joined + 1
        n_codes[-1] *= n_bins
    return lanes, weights, np.array(n_codes, np.int64)


def _tile(n_bins: np.ndarray, width: int, start: int) -> tuple[np.ndarray, list[int]]:
    """Return each lane's first cell, and each tile's number of cells."""
    sizes = width * np.append(n_bins, np.zeros(-len(n_bins) % width, np.int64)).reshape(-1, width).max(axis=1)
    return ((start + sizes.cumsum() - sizes)[:, None] + np.arange(width)).ravel()[: len(n_bins)], sizes.tolist()


def _count_up(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every i and j with j < counts[i]."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _folds(*fields: np.ndarray | int) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(*fields)).astype(np.int32).view(Fold.dtype).ravel()


class Packing(Struct):
    """A tile's row is words of eight lanes, each the sum of some places' bins times their factors."""

    word_starts: Array[i32]  # [word + 1]: its first place.
    factors: Array[u64]  # [place]
    planes: Array[i32]  # [tree, place]; -1 for a place without a feature.
    n_places: i64
    n_tiles: i64
    n_words: i64  # Of a tile.


def upload_packing(backend: Backend, layout: Layout, features: np.ndarray, n_trees: int) -> Packing:
    starts = np.searchsorted(layout.lanes, np.arange(0, layout.n_tiles * layout.width + 1, 8)).astype(np.int32)
    planes = np.tile(features["first_plane"][layout.placed], n_trees)
    factors, upload = (layout.weights << 8 * (layout.lanes % 8)).astype(np.uint64), backend.upload
    return Packing(upload(starts), upload(factors), upload(planes), len(factors), layout.n_tiles, layout.width // 8)


@kernel
def pack_rows(i: i64, bins: Array[u8], n_rows: i64, packing: Packing, packed: Array[u64]) -> None:
    """A thread takes a row from each quarter of one tile, and reads without a branch, so that its reads overlap."""
    quarter, last = (n_rows + 3) >> 2, n_rows - 1
    row, tile, n_words = i % quarter, i // quarter, packing.n_words
    second, third, fourth = min(row + quarter, last), min(row + 2 * quarter, last), min(row + 3 * quarter, last)
    planes = packing.planes[tile // packing.n_tiles * packing.n_places :]
    starts, words = packing.word_starts[tile % packing.n_tiles * n_words :], packed[tile * n_rows * n_words :]
    for word in range(n_words):
        a, b, c, d = u64(0), u64(0), u64(0), u64(0)
        for place in range(starts[word], starts[word + 1]):
            plane, factor = (
                bins[max(i64(planes[place]), 0) * n_rows :],
                packing.factors[place] * u64(planes[place] >= 0),
            )
            a, b = a + factor * u64(plane[row]), b + factor * u64(plane[second])
            c, d = c + factor * u64(plane[third]), d + factor * u64(plane[fourth])
        words[row * n_words + word] = a
        if row + quarter <= last:
            words[second * n_words + word] = b
        if row + 2 * quarter <= last:
            words[third * n_words + word] = c
        if row + 3 * quarter <= last:
            words[fourth * n_words + word] = d


@kernel
def fold_cells(i: i64, batch: Batch, folds: Array[Fold], n_folds: i64, n_turns: i64) -> None:
    """A thread takes one word of one fold, in every n-th task."""
    fold, word, turn = folds[i % n_folds], i // n_folds % PLANAR_WORDS, i // n_folds // PLANAR_WORDS
    tree = tree_of(batch, turn // n_turns)
    for number in range(turn % n_turns, count_tasks(tree), n_turns):
        task = tree.tasks[number]
        if task.is_built != 0 and (word < 2 or has_hessians_apart(tree, tree.nodes[task.node])):
            cells = batch.pool[PLANAR_WORDS * slot_start(tree, task.slot) + word * batch.sizes.n_cells :]
            total, at, n_left, run, stride = 0, i64(fold.source), i64(fold.run), i64(fold.run), i64(fold.stride)
            leap = stride * (fold.gap + 1)
            for _ in range(fold.n_terms):
                total += cells[at]
                at, n_left = at + (leap if n_left == 1 else stride), run if n_left == 1 else n_left - 1
            if fold.sign == 0:
                cells[fold.target] = total
            elif total != 0:
                atomic_add(cells, fold.target, fold.sign * total)


# Sparse rows. Their bundles are summed as tiles, and the other non-zeros by atomic additions.


def bundle_tiles(layout: RowCells) -> np.ndarray:
    size = N_CODES * layout.code_stride
    return np.array([(first, size, -1, 0) for first in range(layout.bundle_start, layout.n_cells, size)], Tile.dtype)


def sparse_folds(layout: RowCells, code_cells: np.ndarray, features: np.ndarray, zero_bins: np.ndarray) -> np.ndarray:
    """Fetch bins from their bundles, and give zero's bin what the others leave of the total."""
    by_cell = np.argsort(features["first_cell"])
    features, code_cells, zero_bins = features[by_cell], code_cells[by_cell], zero_bins[by_cell]
    first, stride, n_others = features["first_cell"], features["cell_stride"], features["n_bins"] - 1
    zero_cells, is_bundled = first + zero_bins * stride, code_cells >= 0
    f, code = _count_up(n_others * is_bundled)
    fetched = (first[f] + (code + (code >= zero_bins[f])) * stride[f], code_cells[f] + code * layout.code_stride)
    folds = [_folds(*fetched, 0, 1, 1, 0, 0), _folds(zero_cells, layout.total_cell, 0, 1, 1, 0, 1)]
    step, n_below = np.where(is_bundled, layout.code_stride, stride), np.where(is_bundled, n_others, zero_bins)
    below, above = (np.where(is_bundled, code_cells, first), n_below), (zero_cells + stride, n_others - n_below)
    for start, n_bins in (below, above):
        for b in range(0, n_bins.max(), FOLDED_BINS):
            f = np.flatnonzero(n_bins > b)
            n_terms = np.minimum(n_bins[f] - b, FOLDED_BINS)
            folds.append(_folds(zero_cells[f], start[f] + b * step[f], step[f], n_terms, 1, 0, -1))
    return np.concatenate(folds)


@kernel
def sum_nonzeros(i: i64, batch: Batch, n_teams: i64, layout: RowCells) -> None:
    tree, team = tree_of(batch, i // (TEAM_SIZE * n_teams)), i // TEAM_SIZE % n_teams
    gradients, n_cells = gradients_of(tree), batch.sizes.n_cells
    for number in range(count_tasks(tree)):
        task = tree.tasks[number]
        if task.is_built != 0:
            cells, node = batch.pool[PLANAR_WORDS * slot_start(tree, task.slot) :], tree.nodes[task.node]
            for place in range((team - task.list_start) % n_teams, task.n_listed, n_teams):  # Teams take turns.
                row, is_apart = listed_row(tree, task, place), has_hessians_apart(tree, node)
                if row >= 0:
                    own = row_sums(tree.state, gradients[2 * row], gradients[2 * row + 1])
                    for at in range(layout.starts[row] + i % TEAM_SIZE, layout.starts[row + 1], TEAM_SIZE):
                        cell = i64(layout.cells[at])
                        atomic_add(cells, cell, own.gradient)
                        atomic_add(cells, n_cells + cell, (own.hessian << COUNT_BITS) + 1)
                        if is_apart:
                            atomic_add(cells, 2 * n_cells + cell, own.hessian)
