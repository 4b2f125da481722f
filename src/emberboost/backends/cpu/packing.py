"""Lay a table's bins out by rows, as histograms on the CPU read them.

A *lane* is one byte of every row. Features with few bins share one, as the digits of a number, so that one addition
serves up to eight of them. A *tile* holds up to 32 lanes side by side. A feature with more than 256 bins counts as
a lane after all those, but is read from its planes. Tiles double the bins' memory, so they may be left empty: all
lanes are then gathered from the planes, which is slower.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emberboost.backends.binned_rows import BinnedRows
from emberboost.formulas.language import Array, formula, i64, u8
from emberboost.memory import host_bytes

if TYPE_CHECKING:
    from emberboost.backends.cpu.backend import CpuBackend

LANE_VALUES = 256
TILE_LANES = 32
BLOCK_ROWS = 512
CACHE_LINE = 64
MAX_STREAMED_COPY = 256 << 20  # Bytes. Whoever builds a larger Dataset in passes is short of memory.


class PackedRows(NamedTuple):
    tiles: np.ndarray  # u64[tile, row * word]
    lane_starts: np.ndarray  # Of each lane's features in `members`.
    members: np.ndarray  # A lane's highest digit comes first.
    radices: np.ndarray  # [feature]: what its bin is multiplied by.
    n_narrow_lanes: int
    tile_width: int


def aligned_zeros(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """Start on a cache line, and end with a spare one that reading may run over into."""
    n_bytes = shape[0] * shape[1] * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


def layout_of(backend: CpuBackend, rows: BinnedRows, by_columns: bool | None) -> PackedRows:
    """Return the layout that is kept with the rows, making it if it is absent or of the other kind."""
    if by_columns is None:
        by_columns = rows.planes.size > (MAX_STREAMED_COPY if rows.is_streamed else host_bytes() // 3)
    kept: PackedRows | None = rows.cpu_layout
    if kept is None or (kept.n_narrow_lanes and by_columns != (kept.tiles.size == 0)):
        kept = rows.cpu_layout = _pack_rows(backend, rows, by_columns)
    return kept


def _pack_rows(backend: CpuBackend, rows: BinnedRows, by_columns: bool) -> PackedRows:
    features = rows.bins.features
    n_bins, radices = features["n_bins"].tolist(), np.ones(len(features), np.int64)
    lanes: list[list[int]] = []
    n_values = LANE_VALUES
    for f in np.argsort(n_bins, kind="stable").tolist():
        if n_values * n_bins[f] > LANE_VALUES:
            lanes.append([])
            n_values = 1
        lanes[-1].insert(0, f)
        radices[f], n_values = n_values, n_values * n_bins[f]
    n_narrow = len(lanes) - int((features["n_planes"] > 1).sum())
    n_tiles = -(-n_narrow // TILE_LANES)
    n_words = -(-n_narrow // (8 * max(n_tiles, 1)))
    lane_starts, members = np.cumsum([0, *map(len, lanes)]), np.array([f for lane in lanes for f in lane], np.int64)
    tiles = aligned_zeros((n_tiles, 0 if by_columns else rows.n_rows * n_words), np.uint64)
    source = (rows.planes, rows.n_rows, features["first_plane"].astype(np.int64), radices, lane_starts, members)
    target = (n_narrow, 8 * n_words, tiles.reshape(-1).view(np.uint8))
    if not by_columns:
        n_blocks = n_tiles * -(-rows.n_rows // BLOCK_ROWS)
        backend.map(pack_block, n_blocks, *source, *target, cost=BLOCK_ROWS * 2 * n_words)
    return PackedRows(tiles, lane_starts, members, radices, n_narrow, 8 * n_words)


@formula
def pack_block(
    i: i64,
    planes: Array[u8],
    n_rows: i64,
    first_planes: Array[i64],
    radices: Array[i64],
    lane_starts: Array[i64],
    members: Array[i64],
    n_lanes: i64,
    width: i64,
    tiles: Array[u8],
) -> None:
    n_blocks = (n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    tile, start = i // n_blocks, i % n_blocks * BLOCK_ROWS
    for lane in range(tile * width, min((tile + 1) * width, n_lanes)):
        for member in range(lane_starts[lane], lane_starts[lane + 1]):
            source, radix = first_planes[members[member]] * n_rows, radices[members[member]]
            target = tile * (n_rows - 1) * width + lane
            for row in range(start, min(start + BLOCK_ROWS, n_rows)):
                tiles[target + row * width] += i64(planes[source + row]) * radix
