"""Keep each node's rows together on the CPU: threads sort chunks of the parent's rows, then move them into place."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from emberboost.binning.binned_rows import dense_bin, first_at_least, nonzero_bin
from emberboost.compiler.jit import inline, never_inline
from emberboost.compiler.llvm.intrinsics import copy_in_order, job_of
from emberboost.formulas.language import atomic_add, bits_of_f32
from emberboost.tree.cpu_workspace import TASKS_PER_THREAD, Workspace, divide_up, run
from emberboost.tree.fixed_point import EXPONENT_COUNTS, N_EXPONENTS, exponent_of
from emberboost.tree.partition.routing import IN_FULL, bin_goes_right, left_child_of, pack_split, packed_side
from emberboost.tree.state import NO_SLOT, bitset_of, gradients_of, tree_of

CHUNK_ROWS = 4096
ROWS_PER_LABEL_JOB = 1 << 16


def count_chunks(n_rows: int) -> int:
    return max(divide_up(n_rows, CHUNK_ROWS), 1)


def list_root(work: Workspace, job_state: Any) -> None:
    """Count the exponents of each output's gradients, and list the rows of the bag."""
    n_chunks, n_rows = len(work.n_lefts) - 1, len(work.row_list)
    n_jobs = min(n_chunks, TASKS_PER_THREAD * work.n_threads)
    run(work, job_state, n_jobs, job_of(_count_exponents, (work, n_jobs)))
    work.ranges[0][0], work.ranges[0][1] = 0, n_rows
    if tree_of(work.batch, 0).params.has_bag:
        work.ranges[0][1] = _move_rows(work, job_state, 0, n_chunks)


def partition(work: Workspace, job_state: Any) -> None:
    tree = tree_of(work.batch, 0)
    if tree.tasks[0].slot != NO_SLOT:
        left, parent = tree.state.first_child, tree.nodes[tree.state.first_child].parent
        start, stop = work.ranges[parent][0], work.ranges[parent][1]
        run(work, job_state, count_chunks(stop - start), job_of(_sort_chunk, (work, parent)))
        middle = start + _move_rows(work, job_state, parent, count_chunks(stop - start))
        for side in range(2):
            limits, task = work.ranges[left + side], tree.tasks[side]
            limits[0], limits[1] = (middle, stop) if side else (start, middle)
            task.list_start, task.n_listed = limits[0], limits[1] - limits[0]


def _chunk(work: Workspace, index: int, chunk: int) -> tuple[int, int]:
    start = work.ranges[index][0] + chunk * CHUNK_ROWS
    return start, min(start + CHUNK_ROWS, work.ranges[index][1])


@never_inline
def _count_exponents(data: Any, job: int, thread: int) -> None:
    work, n_jobs = data
    counts, n_chunks, n_rows = work.cells[thread], len(work.n_lefts) - 1, len(work.row_list)
    first, last = n_chunks * job // n_jobs, n_chunks * (job + 1) // n_jobs
    for place in range(work.batch.sizes.n_outputs):
        gradients, signs = gradients_of(tree_of(work.batch, place)), 0
        for row in range(first * CHUNK_ROWS, min(last * CHUNK_ROWS, n_rows)):
            own = counts[(row & 1) * (EXPONENT_COUNTS + 8) :]  # Equal exponents in a row would wait for each other.
            own[exponent_of(gradients[2 * row])] += 1
            own[N_EXPONENTS + exponent_of(gradients[2 * row + 1])] += 1
            signs |= bits_of_f32(gradients[2 * row + 1])
        if signs >> 31:
            work.progress.has_negative_hessians = 1
        for exponent in range(EXPONENT_COUNTS):
            twin = exponent + EXPONENT_COUNTS + 8
            if counts[exponent] + counts[twin]:
                atomic_add(work.batch.exponents, place * EXPONENT_COUNTS + exponent, counts[exponent] + counts[twin])
                counts[exponent], counts[twin] = 0, 0
    params, row_list = tree_of(work.batch, 0).params, work.row_list
    node_of_row, spare = work.node_of_row, work.spare_rows
    for chunk in range(first, last):
        start, stop = chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, n_rows)
        if params.has_bag:
            left, in_bag = start, work.batch.in_bag[params.bag_start :]
            for row in range(start, stop):
                node_of_row[row], spare[left] = 0, row
                left += in_bag[row] != 0
            work.n_lefts[chunk + 1] = left - start
        else:
            for row in range(start, stop):
                row_list[row] = row


@never_inline
def _sort_chunk(data: Any, chunk: int, thread: int) -> None:
    """Sort a chunk of a node's rows to the two ends of its spare room."""
    work, index = data
    tree, columns, (start, stop) = tree_of(work.batch, 0), work.batch.columns, _chunk(work, index, chunk)
    node, bitset, rows = tree.nodes[index], bitset_of(tree, index), work.row_list[start:stop]
    feature, spare, n_right = tree.features[node.feature], work.spare_rows[start:stop], 0
    if columns.is_sparse:
        zero_side = bin_goes_right(node, feature, bitset, columns.zero_bins[node.feature])
        nonzeros, end = columns.rows, columns.starts[node.feature + 1]
        at = first_at_least(nonzeros, columns.starts[node.feature], end, rows[0] if len(rows) else 0)
        for i in range(len(rows)):
            while at < end and nonzeros[at] < rows[i]:
                at += 1
            side = zero_side
            if at < end and nonzeros[at] == rows[i]:
                side = bin_goes_right(node, feature, bitset, nonzero_bin(columns, at))
            n_right = _deal(rows, i, side, spare, n_right)
    elif feature.n_planes > 1:
        for i in range(len(rows)):
            side = bin_goes_right(node, feature, bitset, dense_bin(columns, feature, rows[i]))
            n_right = _deal(rows, i, side, spare, n_right)
    else:
        sides = _list_sides(node, feature, bitset, work.bin_flags[thread])
        n_right = _deal_by_eights(rows, columns.bins[feature.first_plane * columns.n_rows :], sides, work.deals, spare)
    work.n_lefts[chunk + 1] = len(rows) - n_right


@never_inline
def _list_sides(node: Any, feature: Any, bitset: Any, sides: Any) -> Any:
    """Say for each bin whether it goes right."""
    split = pack_split(node, feature, False)
    if split & IN_FULL:
        for b in range(feature.n_bins):
            sides[b] = bin_goes_right(node, feature, bitset, b)
    else:
        for b in range(feature.n_bins):
            sides[b] = packed_side(split, b)
    return sides


@inline
def _deal(rows: Any, i: int, side: int, spare: Any, n_right: int) -> int:
    """Write a row to both ends, which takes no branch, and return how many have gone right."""
    spare[i - n_right] = spare[len(rows) - 1 - n_right] = rows[i]
    return n_right + side


@never_inline
def _deal_by_eights(rows: Any, plane: Any, sides: Any, deals: Any, spare: Any) -> int:
    """The odd rows go first. The room between the ends is then a multiple of eight, so no copy spoils the other."""
    n_right = 0
    for i in range(len(rows) & 7):
        n_right = _deal(rows, i, sides[plane[rows[i]]], spare, n_right)
    for i in range(len(rows) & 7, len(rows), 8):
        pattern = 0
        for lane in range(8):
            pattern = 2 * pattern + sides[plane[rows[i + lane]]]
        deal = deals[16 * pattern :]
        copy_in_order(rows[i:], deal, spare, i - n_right)
        copy_in_order(rows[i:], deal, spare, len(rows) - 8 - n_right)
        n_right += deal[8]
    return n_right


@cache
def list_deals() -> np.ndarray:
    """Return u8[pattern, 16]: the order that puts eight rows at their ends, and then how many go right."""
    deals = np.zeros((256, 16), np.uint8)
    sides = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    deals[:, :8], deals[:, 8] = np.argsort(np.where(sides, 16 - np.arange(8), np.arange(8))), sides.sum(axis=1)
    return deals.reshape(-1)


def _move_rows(work: Workspace, job_state: Any, index: int, n_chunks: int) -> int:
    """Bring a node's sorted chunks back into the list, and return how many rows went left."""
    for chunk in range(n_chunks):
        work.n_lefts[chunk + 1] += work.n_lefts[chunk]
    run(work, job_state, n_chunks, job_of(_move_chunk, (work, index, work.n_lefts[n_chunks])))
    return work.n_lefts[n_chunks]


@never_inline
def _move_chunk(data: Any, chunk: int, thread: int) -> None:
    work, index, all_left = data
    (start, stop), n_before = _chunk(work, index, chunk), work.n_lefts[chunk]
    spare, n_left = work.spare_rows[start:stop], work.n_lefts[chunk + 1] - n_before
    lefts, rights = work.row_list[work.ranges[index][0] + n_before :], work.row_list[start + all_left - n_before :]
    for i in range(n_left):
        lefts[i] = spare[i]
    for i in range(len(spare) - n_left):
        rights[i] = spare[len(spare) - 1 - i]


def label_rows(work: Workspace, job_state: Any) -> None:
    """Tell dense rows in which node of the finished tree they are."""
    n_jobs = max(len(work.row_list) // ROWS_PER_LABEL_JOB, min(work.n_threads, len(work.n_lefts) - 1))
    run(work, job_state, 0 if work.batch.columns.is_sparse else n_jobs, job_of(_label_range, (work, n_jobs)))


@never_inline
def _label_range(data: Any, job: int, thread: int) -> None:
    """Threads that took a node each would share cache lines."""
    work, n_jobs = data
    tree, n_rows, node_of_row = tree_of(work.batch, 0), len(work.row_list), work.node_of_row
    start, stop = n_rows * job // n_jobs, n_rows * (job + 1) // n_jobs
    for index in range(tree.state.n_nodes):
        node = tree.nodes[index]
        if node.slot != NO_SLOT and (node.left == 0 or tree.nodes[node.left].slot == NO_SLOT):
            first, last = work.ranges[index][0], work.ranges[index][1]
            first = first_at_least(work.row_list, first, last, start)
            rows = work.row_list[first : first_at_least(work.row_list, first, last, stop)]
            split = pack_split(node, tree.features[node.feature], False) if node.commit else IN_FULL
            if split & IN_FULL:
                for row in rows:
                    node_of_row[row] = index
            else:  # Its split needed no partition. Taking it here needs no branch, as it would in the score update.
                plane = work.batch.columns.bins[tree.features[node.feature].first_plane * n_rows :]
                for row in rows:
                    node_of_row[row] = left_child_of(split) + packed_side(split, plane[row])
