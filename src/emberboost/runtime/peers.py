"""All-reduce in compiled code, among workers that share memory.

Each copies its numbers into a row of its own, adds up one stretch of all the rows, and copies the total out. That is
two waits of a few microseconds. A tree grows without the GIL, for which one of the workers would always be waiting.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from emberboost.compiler.jit import kept_small, never_inline
from emberboost.compiler.llvm.intrinsics import atomic_read, atomic_write, copy_items, run_job
from emberboost.formulas.language import Array, Struct, i64
from emberboost.runtime.thread_pool import LINE, SPINS_BEFORE_LEAVING, spin

ROW_WORDS = 1 << 16  # Longer arrays go in several turns.
# In a worker's header: the barriers that it has reached, the size of its numbers, and whether it has given up.
N_BARRIERS, N_WORDS, HAS_FAILED = range(3)


class Peers(Struct):
    rank: i64
    n_workers: i64
    headers: Array[i64]  # [worker, LINE]
    rows: Array[i64]  # [worker + 1, ROW_WORDS]; the last is the total.
    on_delay: i64  # The address of a job that takes the late worker and the calls so far, sleeps, and may give up.


NO_PEERS = Peers(0, 1, np.zeros(LINE, np.int64), np.zeros(0, np.int64), 0)


def has_failed(peers: Peers) -> bool:
    return atomic_read(peers.headers, peers.rank * LINE + HAS_FAILED) != 0


@never_inline
def all_reduce(peers: Peers, values: Any) -> None:
    """The sums mean nothing once this worker has failed."""
    header, total = peers.headers[peers.rank * LINE :], peers.rows[peers.n_workers * ROW_WORDS :]
    for first in range(0, len(values), ROW_WORDS):
        n_words = min(len(values) - first, ROW_WORDS)
        header[N_WORDS] = len(values)
        copy_items(values, first, peers.rows, peers.rank * ROW_WORDS, n_words)
        _barrier(peers)
        if has_failed(peers):  # It must not write into the total of those that go on.
            return
        start, stop = n_words * peers.rank // peers.n_workers, n_words * (peers.rank + 1) // peers.n_workers
        for other in range(peers.n_workers):
            header[HAS_FAILED] |= peers.headers[other * LINE + N_WORDS] != len(values)
            row, kept = peers.rows[other * ROW_WORDS :], -i64(other > 0)
            for word in range(start, stop):
                total[word] = (total[word] & kept) + row[word]
        _barrier(peers)
        copy_items(total, 0, values, first, n_words)  # Nobody writes it again before all reach the next barrier.


@kept_small
def _barrier(peers: Peers) -> None:
    own = peers.rank * LINE + N_BARRIERS
    n_barriers, n_spins = peers.headers[own] + i64(not has_failed(peers)), 0
    atomic_write(peers.headers, own, n_barriers)
    for other in range(peers.n_workers):
        while atomic_read(peers.headers, other * LINE + N_BARRIERS) < n_barriers and not has_failed(peers):
            n_spins = spin(n_spins)
            if n_spins >= SPINS_BEFORE_LEAVING:
                run_job(peers.on_delay, 0, other, n_spins - SPINS_BEFORE_LEAVING)
