"""Lay a table's bins out by rows, as histograms on the CPU read them.

A feature *group* is one byte of every row. Features with few bins share one, as the *digits* of a number, so that one
addition serves up to eight of them. Features that are never past their first bin in the same row, such as one-hot
columns, share a digit. A *tile* holds up to 32 groups side by side. A feature with more than 256 bins counts as a group
after all those, but is read from its planes. Tiles double the bins' memory, so they may be left empty: all groups are
then gathered from the planes, which is slower.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emberboost.base.memory import host_bytes
from emberboost.binning.binned_rows import BinnedRows
from emberboost.formulas.language import Array, Record, device_function, i64, kernel, u8

if TYPE_CHECKING:
    from emberboost.runtime.cpu import CpuBackend

GROUP_VALUES = 256
TILE_GROUPS = 32
BLOCK_ROWS = 512
CACHE_LINE = 64
GLANCE_ROWS = 4096  # Most features that clash do so within the first rows.
MAX_STREAMED_COPY = 256 << 20  # Bytes. Whoever builds a larger Dataset in passes is short of memory.


class Member(Record):
    """How a feature lies in its group."""

    feature: i64
    first_plane: i64
    radix: i64  # What its digit is multiplied by.
    n_values: i64  # Of its digit.
    offset: i64  # Added to each bin but the first.


class PackedRows(NamedTuple):
    tiles: np.ndarray  # u64[tile, row * word]
    group_starts: np.ndarray  # Of each group's features in `members`.
    members: np.ndarray  # Of Member. A group's highest digit comes first, and a digit's highest offset.
    n_narrow_groups: int
    tile_width: int


def aligned_zeros(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """Start on a cache line, and end with a spare one that reading may run over into."""
    item_bytes = np.dtype(dtype).itemsize
    strides = (shape[1] * item_bytes, item_bytes)  # NumPy's own would spread empty rows out, past the spare line.
    memory = np.zeros(shape[0] * strides[0] + 2 * CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE, strides)


def layout_of(backend: CpuBackend, rows: BinnedRows, by_columns: bool | None) -> PackedRows:
    """Return the layout that is kept with the rows, making it if it is absent or of the other kind."""
    if by_columns is None:
        by_columns = rows.planes.size > (MAX_STREAMED_COPY if rows.is_streamed else host_bytes() // 3)
    kept: PackedRows | None = rows.row_layouts.get("cpu")
    if kept is None or (kept.n_narrow_groups and by_columns != (kept.tiles.size == 0)):
        kept = rows.row_layouts["cpu"] = _pack_rows(backend, rows, by_columns)
    return kept


def histogram_order(features: np.ndarray) -> np.ndarray:
    """Features that share a group are neighbours in this order, which is the same on every worker."""
    return np.argsort(features["n_bins"], kind="stable")


def _digits(rows: BinnedRows) -> Iterator[tuple[list[tuple[int, int, int]], int]]:
    """Yield each digit's features, with their planes and offsets, and its number of values."""
    features, planes = rows.bins.features, rows.planes.reshape(rows.bins.n_planes, rows.n_rows)
    order, n_values = histogram_order(features), 0
    digit: list[tuple[int, int, int]] = []
    for f, (plane, n_bins) in zip(order.tolist(), features[["first_plane", "n_bins"]][order].tolist(), strict=True):
        if not digit:
            taken = planes[plane]
        elif n_values + n_bins - 1 > GROUP_VALUES or _clash(taken, planes[plane]):
            yield digit, n_values
            digit, taken = [], planes[plane]
        else:
            taken = taken | planes[plane]
        offset = n_values - 1 if digit else 0
        digit.append((f, plane, offset))
        n_values = offset + n_bins
    yield digit, n_values


def _clash(a: np.ndarray, b: np.ndarray) -> bool:
    return any(np.minimum(a[:stop], b[:stop]).any() for stop in (GLANCE_ROWS, None))


def _pack_rows(backend: CpuBackend, rows: BinnedRows, by_columns: bool) -> PackedRows:
    features, radix = rows.bins.features, GROUP_VALUES
    groups: list[list[tuple[int, ...]]] = []
    for digit, n_values in _digits(rows):
        if radix * n_values > GROUP_VALUES:
            groups.append([])
            radix = 1
        groups[-1][:0] = [(f, plane, radix, n_values, offset) for f, plane, offset in reversed(digit)]
        radix *= n_values
    n_narrow = len(groups) - int((features["n_planes"] > 1).sum())
    n_tiles = -(-n_narrow // TILE_GROUPS)
    n_words = -(-n_narrow // (8 * max(n_tiles, 1)))
    group_starts = np.cumsum([0, *map(len, groups)])
    members = np.array([member for group in groups for member in group], Member.dtype)
    tiles = aligned_zeros((n_tiles, 0 if by_columns else rows.n_rows * n_words), np.uint64)
    source = (rows.planes, rows.n_rows, group_starts, members)
    target = (n_narrow, 8 * n_words, tiles.reshape(-1).view(np.uint8))
    if not by_columns:
        n_blocks = n_tiles * -(-rows.n_rows // BLOCK_ROWS)
        backend.map(pack_block, n_blocks, *source, *target, cost=BLOCK_ROWS * 2 * n_words)
    return PackedRows(tiles, group_starts, members, n_narrow, 8 * n_words)


@device_function
def group_term(b: i64, radix: i64, offset: i64) -> i64:
    return (b + offset if b > 0 else 0) * radix


@kernel
def pack_block(
    i: i64,
    planes: Array[u8],
    n_rows: i64,
    group_starts: Array[i64],
    members: Array[Member],
    n_groups: i64,
    width: i64,
    tiles: Array[u8],
) -> None:
    n_blocks = (n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    tile, start = i // n_blocks, i % n_blocks * BLOCK_ROWS
    for group in range(tile * width, min((tile + 1) * width, n_groups)):
        for member in range(group_starts[group], group_starts[group + 1]):
            source, radix, offset = members[member].first_plane * n_rows, members[member].radix, members[member].offset
            target = tile * (n_rows - 1) * width + group
            for row in range(start, min(start + BLOCK_ROWS, n_rows)):
                tiles[target + row * width] += group_term(i64(planes[source + row]), radix, offset)
