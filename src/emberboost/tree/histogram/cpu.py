"""Sum dense rows into histograms on the CPU. A job takes a slice of a tile's feature groups and a part of the rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.binned_rows import dense_bin
from emberboost.compiler.jit import kept_small, never_inline
from emberboost.compiler.llvm.intrinsics import (
    add_pair,
    atomic_read,
    atomic_replace,
    copy_items,
    job_of,
    prefetch,
    read_pair,
)
from emberboost.formulas.language import Struct
from emberboost.runtime.thread_pool import spin
from emberboost.tree.cells import COUNT_BITS, COUNT_MASK, MAX_PACKED_ROWS
from emberboost.tree.cpu_workspace import ROWS_AHEAD, TASKS_PER_THREAD, Workspace, aligned_zeros, divide_up, run
from emberboost.tree.evaluate.cpu import search_feature
from emberboost.tree.fixed_point import fixed_gradient, fixed_hessian
from emberboost.tree.histogram.cpu_cells import Cell, flush_feature, needed_features, row_cell, sum_cells
from emberboost.tree.histogram.cpu_packing import (
    BLOCK_ROWS,
    GROUPS_PER_SWEEP,
    TILE_GROUPS,
    PackedRows,
    fill_tiles,
    first_group,
    group_term,
    members_of,
)
from emberboost.tree.histogram.cpu_skimming import can_skim, skim
from emberboost.tree.histogram.cpu_sweeps import GROUP_CELLS, GROUP_WORDS, sweep
from emberboost.tree.state import Tree, gradients_of, tree_of

FOLD_START = TILE_GROUPS * GROUP_WORDS  # A thread's cells end with room for one digit, and for one of its features.
THREAD_WORDS = FOLD_START + 2 * GROUP_WORDS
CACHED_BYTES = 16 << 20  # Smaller tiles arrive soon enough without prefetching a block ahead.
MIN_SINGLE_ROWS = 1024  # Fewer do not repay turning single words into cells.
LOCKED = -1  # A group's flush state is otherwise the number of the last build that filled it.

# What building histograms costs a thread, in nanoseconds.
GATHER_COST = 8  # Of a row, for each job that reads it. Adding it to a group costs 1.
FLUSH_COST = 1000  # Of a group, for each part of the rows.
SEARCH_COST = 2000  # Of a feature, in both children.
HAND_OFF_COST = 5000  # With the waiting at its end.
AMPLE_PART_ROWS = 1 << 15  # Parts of this size lose nothing to flushing, and more of them even out slow threads.


class DenseRows(Struct):
    packed: PackedRows
    flush_states: Any  # [output * child, group]
    # [thread, ...]
    groups: Any
    staged_bins: Any
    staged_gradients: Any
    staged_cells: Any
    singles: Any  # Where all hessians are equal, one word holds a gradient sum above a count. Zero between jobs.


def dense_rows(packed: PackedRows, n_outputs: int, n_threads: int) -> DenseRows:
    return DenseRows(
        packed,
        flush_states=np.zeros((2 * n_outputs, len(packed.group_starts)), np.int64),
        groups=aligned_zeros((n_threads, TILE_GROUPS), np.int64),
        staged_bins=aligned_zeros((n_threads, (BLOCK_ROWS + 2) * TILE_GROUPS), np.uint8),  # Sweeps read a row ahead.
        staged_gradients=aligned_zeros((n_threads, 2 * BLOCK_ROWS), np.float32),
        staged_cells=aligned_zeros((n_threads, 2 * BLOCK_ROWS), np.int64),
        singles=aligned_zeros((n_threads, TILE_GROUPS * GROUP_CELLS), np.int64),
    )


def build_dense(work: Workspace, job_state: Any, n_rows: int, may_search: bool) -> bool:
    """Return whether the jobs have also searched what they built, while it was in their cache."""
    if tree_of(work.batch, 0).state.first_child == 0:
        fill_tiles(work, job_state)
    shape = work.rows.packed.shape
    n_slices, n_parts = _cut_build(work, shape, n_rows)
    searches, n_jobs = may_search and n_parts == 1, _count_pieces(shape, n_slices) * n_parts
    work.progress.n_builds += 1
    run(work, job_state, n_jobs, job_of(_build_piece, (work, n_slices, n_parts, searches)))
    return searches


def _count_pieces(shape: Any, n_slices: int) -> int:
    return shape.n_tiles * n_slices + shape.n_groups - shape.n_narrow_groups


@kept_small
def _cut_build(work: Workspace, shape: Any, n_rows: int) -> tuple[int, int]:
    """Return the quickest cut into slices and parts. Each slice gathers the rows again, and each part flushes."""
    n_threads, n_features = work.n_threads, work.rows.packed.group_starts[shape.n_groups]
    n_sweeps, best, least = max(divide_up(shape.n_sweeps, shape.n_tiles), 1), (1, 1), 1 << 62
    for n_slices in range(1, n_sweeps + 1):
        n_groups, n_pieces = GROUPS_PER_SWEEP * divide_up(n_sweeps, n_slices), _count_pieces(shape, n_slices)
        n_ample = max(min(TASKS_PER_THREAD * n_threads // n_pieces, n_rows // AMPLE_PART_ROWS), 1)
        for n_parts in (n_ample, 1, max(n_threads // n_pieces, 1), max(2 * n_threads // n_pieces, 1), n_threads):
            job = n_rows // n_parts * (GATHER_COST + n_groups) + n_groups * FLUSH_COST
            if n_parts == 1:
                cost = divide_up(n_pieces, n_threads) * (job + divide_up(n_features, n_pieces) * SEARCH_COST)
            else:
                cost = divide_up(n_pieces * n_parts, n_threads) * job
                cost += HAND_OFF_COST + divide_up(n_features, n_threads) * SEARCH_COST
            if cost < least - (least >> 5):  # Near ties go to the earlier, which even out better.
                best, least = (n_slices, n_parts), cost
    return best


@kept_small
def _build_piece(data: Any, job: int, thread: int) -> None:
    """Sum one part of the rows of each built child, for a slice of a tile or for one wide feature."""
    work, n_slices, n_parts, searches = data
    packed, shape, piece, part = work.rows.packed, work.rows.packed.shape, job // n_parts, job % n_parts
    n_narrow = shape.n_tiles * n_slices
    first, last = first_group(shape, piece, n_narrow), first_group(shape, piece + 1, n_narrow)
    if piece >= n_narrow:
        first, last = shape.n_narrow_groups + piece - n_narrow, shape.n_narrow_groups + piece - n_narrow + 1
    for place in range(work.batch.sizes.n_outputs):
        tree = tree_of(work.batch, place)
        for task in range(tree.state.n_children):
            if tree.tasks[task].is_built:
                groups = _needed_groups(work, first, last, work.rows.groups[thread])
                _sum_part(work, thread, tree, task, groups, part, n_parts, searches and can_skim(work, tree, task))
    for member in range(packed.group_starts[first], packed.group_starts[last] if searches else 0):
        search_feature(work, thread, packed.members[member].feature)


def _needed_groups(work: Workspace, first: int, last: int, groups: Any) -> Any:
    (flags, needs_all), n_groups = needed_features(tree_of(work.batch, 0)), 0
    for group in range(first, last):
        is_needed = needs_all
        for member in members_of(work.rows.packed, group):
            is_needed |= flags[member.feature] != 0
        groups[n_groups] = group
        n_groups += is_needed
    return groups[:n_groups]


def _sum_part(
    work: Workspace, thread: int, tree: Tree, task: int, groups: Any, part: int, n_parts: int, skims: bool
) -> None:
    packed, cells, gradients = work.rows.packed, work.cells[thread], gradients_of(tree)
    start, stop = work.ranges[tree.tasks[task].node][0], work.ranges[tree.tasks[task].node][1]
    start, stop = start + (stop - start) * part // n_parts, start + (stop - start) * (part + 1) // n_parts
    turn = part * len(groups) // n_parts  # Parts start flushing apart, so that they rarely wait.
    for first in range(start, max(stop, start + 1) if len(groups) else 0, MAX_PACKED_ROWS):
        last = min(first + MAX_PACKED_ROWS, stop)
        for limb in range(1 + tree.state.is_wide):
            if groups[0] < packed.shape.n_narrow_groups:
                groups = _sum_narrow(work, thread, tree, task, first, last, groups, limb, skims)
            else:
                feature = tree.features[members_of(packed, groups[0])[0].feature]
                for row in work.row_list[first:last]:
                    b = dense_bin(work.batch.columns, feature, row)
                    add_pair(cells, 2 * b, row_cell(tree.state, gradients, row, limb))
            for step in range(len(groups)):
                place = (step + turn) % len(groups)
                _flush_group(work, tree, task, groups[place], cells[place * GROUP_WORDS :], cells[FOLD_START:], limb)


@kept_small
def _sum_narrow(
    work: Workspace, thread: int, tree: Tree, task: int, start: int, stop: int, groups: Any, limb: int, skims: bool
) -> Any:
    """Gather a block of rows, then sweep it for a few groups at a time. Return the groups that have been summed."""
    dense, packed, shape, state = work.rows, work.rows.packed, work.rows.packed.shape, tree.state
    number = ((groups[0] // GROUPS_PER_SWEEP + 1) * shape.n_tiles - 1) // shape.n_sweeps
    base, width = first_group(shape, number, shape.n_tiles), 8 * shape.n_words if packed.has_tiles else 0
    gradients = gradients_of(tree)
    tile, sums = packed.tiles[number * width * len(work.row_list) :], dense.staged_cells[thread]
    is_single = tree.params.is_constant_hessian != 0 and not state.is_wide and stop - start >= MIN_SINGLE_ROWS
    cells, group_size = (dense.singles[thread], GROUP_CELLS) if is_single else (work.cells[thread], GROUP_WORDS)
    for first in range(start, stop, BLOCK_ROWS):
        rows, n_rows = work.batch.row_lists[first:], min(BLOCK_ROWS, stop - first)
        bins, gathered = tile[rows[0] * width :], gradients[2 * rows[0] :]
        if rows[n_rows - 1] - rows[0] >= n_rows or width < TILE_GROUPS or skims:  # Neighbours are read where they lie.
            bins, gathered = dense.staged_bins[thread], dense.staged_gradients[thread]
            _stage(rows, n_rows, tile, width, gradients, bins, gathered)
        if is_single:
            _round_singles(n_rows, gathered, state.gradient_scale, sums)
        elif state.is_wide:
            _round_limb(n_rows, gathered, state, limb, sums)
        else:
            _round(n_rows, gathered, state.gradient_scale, state.hessian_scale, sums)
        for group in groups[: 0 if width else len(groups)]:
            _stage_column(work, rows, n_rows, group, bins[group - base :])
        if skims:
            groups = skim(work, thread, tree, task, groups, base)
        later = work.row_list[first + BLOCK_ROWS : stop if len(packed.tiles) > CACHED_BYTES else 0]
        for place in range(0, len(groups), GROUPS_PER_SWEEP):
            coming = later[place * BLOCK_ROWS // TILE_GROUPS :], tile, width, gradients
            sweep(is_single, n_rows, bins, sums, groups[place:], base, cells[place * group_size :], coming)
    if is_single:
        word = (fixed_hessian(gradients[2 * work.row_list[start] + 1], state.hessian_scale) << COUNT_BITS) + 1
        _spread_singles(cells[: len(groups) * GROUP_CELLS], word, work.cells[thread])
    return groups


@never_inline
def _stage(rows: Any, n_rows: int, tile: Any, width: int, gradients: Any, bins: Any, gathered: Any) -> None:
    for i in range(n_rows):
        row, later = rows[i], rows[i + ROWS_AHEAD]
        prefetch(tile, later * width)
        prefetch(gradients, 2 * later)
        copy_items(tile, row * width, bins, i * TILE_GROUPS, TILE_GROUPS)
        copy_items(gradients, 2 * row, gathered, 2 * i, 2)


@never_inline
def _round(n_rows: int, gradients: Any, gradient_scale: float, hessian_scale: float, sums: Any) -> None:
    for i in range(n_rows):
        sums[2 * i] = fixed_gradient(gradients[2 * i], gradient_scale)
        sums[2 * i + 1] = (fixed_hessian(gradients[2 * i + 1], hessian_scale) << COUNT_BITS) + 1


@never_inline
def _round_singles(n_rows: int, gradients: Any, scale: float, sums: Any) -> None:
    for i in range(n_rows):
        sums[i] = (fixed_gradient(gradients[2 * i], scale) << COUNT_BITS) + 1


@never_inline
def _spread_singles(singles: Any, row_word: int, cells: Any) -> None:
    for b in range(len(singles)):
        cells[2 * b], cells[2 * b + 1], singles[b] = singles[b] >> COUNT_BITS, (singles[b] & COUNT_MASK) * row_word, 0


@kept_small
def _round_limb(n_rows: int, gradients: Any, state: Any, limb: int, sums: Any) -> None:
    for i in range(n_rows):
        sums[2 * i], sums[2 * i + 1] = row_cell(state, gradients, i, limb)


@kept_small
def _stage_column(work: Workspace, rows: Any, n_rows: int, group: int, bins: Any) -> None:
    kept = 0
    for member in members_of(work.rows.packed, group):
        plane = work.batch.columns.bins[member.first_plane * len(work.row_list) :]
        radix, offset = member.radix, member.offset
        for i in range(n_rows):
            prefetch(plane, rows[i + ROWS_AHEAD])
            bins[i * TILE_GROUPS] = (bins[i * TILE_GROUPS] & kept) + group_term(plane[rows[i]], radix, offset)
        kept = -1


@kept_small
def _flush_group(work: Workspace, tree: Tree, task: int, group: int, cells: Any, spare: Any, limb: int) -> None:
    """Move a group's cells into a histogram that other threads may be adding to, and leave them zero."""
    members, number = members_of(work.rows.packed, group), work.progress.n_builds
    states = work.rows.flush_states[2 * tree.place + task]
    state, n_spins = atomic_read(states, group), 0
    while state == LOCKED or not atomic_replace(states, group, state, LOCKED):
        n_spins = spin(n_spins)
        state = atomic_read(states, group)
    digit, total, is_new_digit = cells, (0, 0), True
    for at in range(len(members) - 1, -1, -1):
        member, feature = members[at], tree.features[members[at].feature]
        if is_new_digit:
            digit = spare if member.radix > 1 else cells
            if member.radix > 1:
                _fold_digit(cells, member.n_values, member.radix, digit)
            total = sum_cells(digit, member.n_values) if member.offset else (0, 0)
        source, is_new_digit = spare[GROUP_WORDS:] if member.offset else digit, member.offset == 0
        if member.offset:
            _take_feature(digit, total, member.offset, feature.n_bins, source)
        flush_feature(tree, task, feature.first_cell, source[: 2 * feature.n_bins], state == number, limb)
    atomic_replace(states, group, LOCKED, number)


def _fold_digit(cells: Any, n_values: int, radix: int, digit_cells: Any) -> None:
    """Sum a shared group's cells by their highest digit, and leave them summed by the other digits."""
    for b in range(n_values):
        gradient, hessian_and_count = 0, 0
        for rest in range(radix):
            at = 2 * (b * radix + rest)
            pair = read_pair(cells, at)
            cells[at], cells[at + 1] = 0, 0
            add_pair(cells, 2 * rest, pair)
            gradient, hessian_and_count = gradient + pair[0], hessian_and_count + pair[1]
        digit_cells[2 * b], digit_cells[2 * b + 1] = gradient, hessian_and_count


@kept_small
def _take_feature(digit: Any, total: Cell, offset: int, n_bins: int, own: Any) -> None:
    """Take one feature's cells out of a shared digit. Its rows are in the first bin of all the others."""
    for word in range(2, 2 * n_bins):
        own[word], digit[2 * offset + word] = digit[2 * offset + word], 0
    taken = sum_cells(own[2:], n_bins - 1)
    add_pair(digit, 0, taken)
    own[0], own[1] = total[0] - taken[0], total[1] - taken[1]
