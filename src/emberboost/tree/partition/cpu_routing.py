"""Send dense rows down finished trees on the CPU: a block at a time, so that no branch depends on a row's path."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.binning.binned_rows import Columns
from emberboost.compiler.jit import jit, never_inline
from emberboost.compiler.llvm.intrinsics import job_of
from emberboost.formulas.language import Array, device_function, i64, u8
from emberboost.runtime.cpu import BRIEF_COST
from emberboost.runtime.thread_pool import ThreadPool, parallel_for
from emberboost.tree.partition.routing import IN_FULL, NO_BIN, PLANE_SHIFT, left_child_of, side_of
from emberboost.tree.state import NodeTables

BLOCK_ROWS = 2048
MIN_THREAD_COST = 20_000
SWEPT_NODES = 128  # Later ones hold too few of the rows to repay a look at all of them.


def add_by_blocks(backend: Any, n_rows: int, *arguments: object, cost: int) -> None:
    """Do what a map of `add_leaf_values` does."""
    n_blocks = -(-n_rows // BLOCK_ROWS)
    n_threads = max(min(backend.n_threads, n_blocks, n_rows * cost // MIN_THREAD_COST), 1)
    scratch = np.empty((n_threads, 2 * BLOCK_ROWS), np.int32), np.empty((n_threads, BLOCK_ROWS), np.uint8)
    with ThreadPool.acquire() as threads:
        threads.wake(1 if _add_blocks.is_new else n_threads)  # None stands by for the compiler.
        _add_blocks(threads.job_state, n_threads, n_blocks, (*scratch, *arguments), is_brief=n_rows * cost < BRIEF_COST)


@jit
def _add_blocks(job_state: Any, n_threads: int, n_blocks: int, data: Any) -> None:
    parallel_for(job_state, n_threads, n_blocks, job_of(_add_block, data))


def _add_block(data: Any, block: int, thread: int) -> None:
    words, all_tops, tables, columns, n_trees, n_shared, n_outputs, node_of_row, resumes, scores = data
    n_rows, start = columns.n_rows, block * BLOCK_ROWS
    labels, moving = words[thread][: min(BLOCK_ROWS, n_rows - start)], words[thread][BLOCK_ROWS:]
    for first in range(0, n_trees, n_shared):
        root, tops = first * tables.capacity, all_tops[thread][: len(labels)]
        if resumes:
            _descend(tables, columns, root, start, node_of_row[first // n_shared * n_rows + start :], labels, moving)
        else:
            _sweep_top(tables, columns, first, start, tops)
            _descend(tables, columns, root, start, tops, labels, moving)
        for tree in range(first, first + n_shared):
            values, own_scores = tables.values[tree * tables.capacity :], scores[tree % n_outputs * n_rows + start :]
            for row in range(len(labels)):
                own_scores[row] += values[labels[row]]


def _sweep_top(tables: NodeTables, columns: Columns, tree: int, start: int, tops: Any) -> None:
    """Take the first splits one by one, each for all rows in a vector loop. Parents come first."""
    for row in range(len(tops)):
        tops[row] = 0
    for index in range(min(tables.states[tree].n_nodes, SWEPT_NODES)):
        split = tables.packed_splits[tree * tables.capacity + index]
        if split & IN_FULL == 0 and 0 < left_child_of(split) < SWEPT_NODES:
            plane = columns.bins[(split >> PLANE_SHIFT) * columns.n_rows + start :]
            _sweep(len(tops), tops, plane, index, left_child_of(split), split, split >> 8, split >> 8 & NO_BIN == 0)


@never_inline
@device_function
def _sweep(
    n: i64, tops: Array[u8], bins: Array[u8], index: u8, left: u8, threshold: u8, odd: u8, has_odd: bool
) -> None:
    """The odd bin goes against the threshold. With bytes for arguments, a vector holds 32 rows."""
    for row in range(n):
        side = (bins[row] > threshold) != ((bins[row] == odd) & has_odd)
        tops[row] ^= (index ^ u8(left + side)) * (tops[row] == index)


@never_inline
def _descend(tables: Any, columns: Any, root: int, start: int, firsts: Any, labels: Any, moving: Any) -> None:
    """Label rows with the nodes that they rest in. Those that are still moving go down a level at a time."""
    splits, n_moving = tables.packed_splits[root:], 0
    for row in range(len(labels)):
        index = labels[row] = firsts[row]
        moving[n_moving] = row
        n_moving += splits[index] != 0
    while n_moving > 0:
        rows, n_moving = moving[:n_moving], 0
        for row in rows:
            index, split = labels[row], splits[labels[row]]
            index = labels[row] = left_child_of(split) + side_of(tables, columns, root + index, split, start + row)
            moving[n_moving] = row
            n_moving += splits[index] != 0
