"""What the threads that grow a tree share, beside its batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.compiler.jit import never_inline
from emberboost.formulas.language import Record, Struct, i64
from emberboost.runtime.peers import Peers
from emberboost.runtime.thread_pool import parallel_for
from emberboost.tree.state import Batch

CACHE_LINE = 64
ROWS_AHEAD = 48
TASKS_PER_THREAD = 4


class Progress(Record):
    n_builds: i64
    has_negative_hessians: i64  # So far, or for all that this worker knows.


class Workspace(Struct):
    batch: Batch
    peers: Peers
    n_threads: i64
    n_feature_cells: i64  # Of a histogram. Any after them are this worker's own.
    floats_per_bin: i64  # Of `scratch`, for each output.
    progress: Progress
    rows: Any  # DenseRows or StripedRows.
    feature_order: Any  # As their cells lie.
    node_of_row: Any  # [row], of the batch's first tree.
    row_list: Any  # Each node's rows lie together, in rising order. Prefetching reads ROWS_AHEAD past its end.
    spare_rows: Any  # Where a chunk's rows wait to move: left ones from its start up, right ones from its end down.
    deals: Any  # From `list_deals`.
    n_lefts: Any  # [chunk + 1]: the rows that go left in each chunk, then in all before it.
    ranges: Any  # [node, 2]: where its rows start and stop in the list.
    leading_gains: Any  # [task]: the bits of the highest gain among its candidates so far.
    # [thread, ...]
    cells: Any  # Zero between jobs.
    left_cells: Any
    gains: Any  # [thread, 4 * bin]
    scratch: Any
    bin_flags: Any  # 1 if it goes right at the node being partitioned, or has rows in the node being skimmed.


def aligned_zeros(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """Start on a cache line."""
    memory = np.zeros(shape[0] * shape[1] * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def run(work: Workspace, job_state: Any, n_jobs: int, job: Any) -> None:
    parallel_for(job_state, work.n_threads, n_jobs, job)


@never_inline
def clear(items: Any) -> None:
    for i in range(len(items)):
        items[i] = 0


def divide_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor
