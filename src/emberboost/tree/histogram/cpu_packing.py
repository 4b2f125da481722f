"""Lay a table's bins out by rows, as histograms on the CPU read them.

A feature *group* is one byte of every row. Features with few bins share one, as the *digits* of a number, so that one
addition serves up to eight of them. Features that are never past their first bin in the same row, such as one-hot
columns, share a digit. A *tile* holds up to 32 groups side by side. A feature with more than 256 bins counts as a group
after all those, but is read from its planes. Tiles double the bins' memory, so they may be left empty: all groups are
then gathered from the planes, which is slower. Trees that sample few features each pack their own.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from emberboost.base.memory import host_bytes
from emberboost.binning.binned_rows import BinnedRows
from emberboost.compiler.jit import inline, jit, kept_small, never_inline
from emberboost.compiler.llvm.intrinsics import job_of
from emberboost.formulas.language import Array, Record, Struct, device_function, i64, u8, u64
from emberboost.tree.buffers import GrowthTask
from emberboost.tree.constraints.feature_choice import sample_of
from emberboost.tree.cpu_workspace import TASKS_PER_THREAD, Workspace, aligned_zeros, clear, divide_up, run
from emberboost.tree.state import tree_of

GROUP_VALUES = 256
TILE_GROUPS = 32
TILE_WORDS = TILE_GROUPS // 8
GROUPS_PER_SWEEP = 4  # Their cells fill half of a first-level cache.
BLOCK_ROWS = 2048  # That are packed or staged at once.
GLANCE_ROWS = 4096  # Most features that clash do so within the first rows.
MAX_STREAMED_COPY = 256 << 20  # Bytes. Whoever builds a larger Dataset in passes is short of memory.


class Member(Record):
    """How a feature lies in its group."""

    feature: i64
    first_plane: i64
    radix: i64  # What its digit is multiplied by.
    n_values: i64  # Of its digit.
    offset: i64  # Added to each bin but the first.


class Shape(Record):
    n_groups: i64
    n_narrow_groups: i64
    n_sweeps: i64
    n_tiles: i64  # They share the sweeps out evenly, as threads share the tiles.
    n_words: i64  # Of a row in a tile.
    is_filled: i64


class PackedRows(Struct):
    is_sampled: bool
    has_tiles: bool
    digit_starts: Any  # Of each digit's features in `histogram_order`.
    group_starts: Any  # Of each group's features in `members`.
    members: Any  # Digits rise within a group, and offsets within a digit.
    shape: Shape
    tiles: Any  # u8[tile, row, group], flat, and TILE_GROUPS more: a row is read as if it had that many.
    tile_words: Any = 0  # The same memory as 64-bit words.


def layout_of(task: GrowthTask) -> PackedRows:
    """Return the layout that is kept with the rows, or one for the samples. Tiles take memory once they are filled."""
    rows, by_columns, n_sampled = task.rows, task.by_columns, task.most("n_tree_features")
    if by_columns is None:
        by_columns = rows.planes.size > (MAX_STREAMED_COPY if rows.is_streamed else host_bytes() // 3)
    kept: PackedRows | None = rows.row_layouts.get("cpu")
    if kept is None or kept.has_tiles == by_columns:
        members, starts = np.zeros(task.n_features, Member.dtype), np.zeros(task.n_features + 1, np.int64)
        kept = PackedRows(False, not by_columns, _find_digits(rows), starts, members, cast(Shape, Shape.single()), 0)
        _arrange_all(kept, rows.bins.features, histogram_order(rows.bins.features), np.ones(task.n_features, np.uint8))
        kept = rows.row_layouts["cpu"] = _with_tiles(kept, rows.n_rows, task.n_features)
    n_groups = cast(np.ndarray, kept.shape)["n_narrow_groups"][0]
    is_few = 2 * n_sampled <= min(task.n_features, 4 * n_groups) and n_groups > TILE_GROUPS
    if by_columns or not is_few or task.constraints.forced_splits.size:
        return kept
    copies = {name: getattr(kept, name).copy() for name in ("group_starts", "members", "shape")}
    return _with_tiles(replace(kept, is_sampled=True, **copies), rows.n_rows, n_sampled)


def _with_tiles(packed: PackedRows, n_rows: int, n_features: int) -> PackedRows:
    n_groups = min(int(cast(np.ndarray, packed.shape)["n_narrow_groups"][0]), n_features)
    n_words = divide_up(n_groups, TILE_GROUPS) * TILE_WORDS if n_groups > TILE_GROUPS else divide_up(n_groups, 8)
    tiles = aligned_zeros((1, packed.has_tiles * n_rows * 8 * n_words + TILE_GROUPS), np.uint8)[0]
    return replace(packed, tiles=tiles, tile_words=tiles.view(np.uint64))


def histogram_order(features: np.ndarray) -> np.ndarray:
    """Features that share a group are neighbours in this order, which is the same on every worker."""
    return np.argsort(features["n_bins"], kind="stable")


def _find_digits(rows: BinnedRows) -> np.ndarray:
    features, planes = rows.bins.features, rows.planes.reshape(rows.bins.n_planes, rows.n_rows)
    starts, n_values, taken = [], GROUP_VALUES, planes[0]
    for at, (plane, n_bins) in enumerate(features[["first_plane", "n_bins"]][histogram_order(features)].tolist()):
        if n_values + n_bins - 1 > GROUP_VALUES or _clash(taken, planes[plane]):
            starts.append(at)
            n_values, taken = n_bins, planes[plane]
        else:
            n_values, taken = n_values + n_bins - 1, taken | planes[plane]
    return np.array([*starts, len(features)])


def _clash(a: np.ndarray, b: np.ndarray) -> bool:
    return any(np.minimum(a[:stop], b[:stop]).any() for stop in (GLANCE_ROWS, None))


@kept_small
def _arrange(packed: PackedRows, features: Any, order: Any, flags: Any) -> None:
    """Put the flagged features into groups."""
    shape, n_members, radix = packed.shape, 0, GROUP_VALUES
    shape.n_groups, shape.n_narrow_groups = 0, 0
    for digit in range(len(packed.digit_starts) - 1):
        first, n_values = n_members, 1
        for f in order[packed.digit_starts[digit] : packed.digit_starts[digit + 1]]:
            if flags[f]:
                member = packed.members[n_members]
                member.feature, member.first_plane, member.offset = f, features[f].first_plane, n_values - 1
                n_members, n_values = n_members + 1, n_values + features[f].n_bins - 1
        if radix * n_values > GROUP_VALUES and n_members > first:
            packed.group_starts[shape.n_groups], radix = first, 1
            shape.n_groups += 1
            shape.n_narrow_groups += n_values <= GROUP_VALUES
        for member in packed.members[first:n_members]:
            member.radix, member.n_values = radix, n_values
        radix *= n_values
    packed.group_starts[shape.n_groups] = n_members
    shape.n_sweeps = divide_up(shape.n_narrow_groups, GROUPS_PER_SWEEP)
    shape.n_tiles = divide_up(shape.n_narrow_groups, TILE_GROUPS)
    shape.n_words = divide_up(shape.n_narrow_groups, 8 * max(shape.n_tiles, 1))


_arrange_all = jit(_arrange)


def fill_tiles(work: Workspace, job_state: Any) -> None:
    """Growers that fill shared tiles at the same time all write the same words."""
    packed, tree = work.rows.packed, tree_of(work.batch, 0)
    if packed.is_sampled:
        _arrange(packed, tree.features, work.feature_order, sample_of(tree))
    if packed.has_tiles and (packed.is_sampled or not packed.shape.is_filled):
        n_blocks = packed.shape.n_tiles * divide_up(len(work.row_list), BLOCK_ROWS)
        n_jobs = min(n_blocks, TASKS_PER_THREAD * work.n_threads)
        run(work, job_state, n_jobs, job_of(_fill_blocks, (work, n_blocks, n_jobs)))
        packed.shape.is_filled = 1


@never_inline
def _fill_blocks(data: Any, job: int, thread: int) -> None:
    work, n_blocks, n_jobs = data
    packed, n_rows, columns = work.rows.packed, len(work.row_list), work.rows.staged_bins[thread]
    n_words, n_tile_blocks = packed.shape.n_words, divide_up(n_rows, BLOCK_ROWS)
    for block in range(n_blocks * job // n_jobs, n_blocks * (job + 1) // n_jobs):
        tile, start = block // n_tile_blocks, block % n_tile_blocks * BLOCK_ROWS
        size = min(BLOCK_ROWS, n_rows - start)
        for word in range(n_words):
            first = first_group(packed.shape, tile, packed.shape.n_tiles) + 8 * word
            clear(columns[: 8 * BLOCK_ROWS])
            for group in range(first, min(first + 8, packed.shape.n_narrow_groups)):
                for member in members_of(packed, group):
                    plane = work.batch.columns.bins[member.first_plane * n_rows + start :]
                    _add_terms(size, plane, member.radix, member.offset, columns[(group - first) * BLOCK_ROWS :])
            words, target = (
                work.rows.staged_cells[thread],
                packed.tile_words[(tile * n_rows + start) * n_words + word :],
            )
            _join_columns(columns, words[:size])
            for row in range(size):
                target[row * n_words] = words[row]


@never_inline
@device_function
def _add_terms(n_rows: i64, bins: Array[u8], radix: u8, offset: u8, column: Array[u8]) -> None:
    """With bytes for arguments, a vector holds 32 rows."""
    for row in range(n_rows):
        column[row] += group_term(bins[row], radix, offset)


@never_inline
def _join_columns(columns: Any, words: Any) -> None:
    for row in range(len(words)):
        word = u64(0)
        for byte in range(8):
            word |= u64(columns[byte * BLOCK_ROWS + row]) << 8 * byte
        words[row] = word


def first_group(shape: Any, piece: int, n_pieces: int) -> int:
    """Where a tile starts, or one of the equal slices of all tiles."""
    first: int = min(shape.n_sweeps * piece // n_pieces * GROUPS_PER_SWEEP, shape.n_narrow_groups)
    return first


@inline
def members_of(packed: PackedRows, group: int) -> Any:
    return packed.members[packed.group_starts[group] : packed.group_starts[group + 1]]


@device_function
def group_term(b: u8, radix: u8, offset: u8) -> u8:
    return (b + offset if b > 0 else 0) * radix
