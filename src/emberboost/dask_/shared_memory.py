"""All-reduce among the workers of one machine, in memory that they share.

Each copies its numbers into a row of its own, adds up one stretch of all the rows, and copies the total out. That is
two waits of a few microseconds, where sockets take a system call and a wake-up for each of several steps.
"""

from __future__ import annotations

import mmap
import os
import secrets
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from emberboost.compiler.jit import jit
from emberboost.compiler.llvm.intrinsics import atomic_read, atomic_write, relax, yield_core
from emberboost.dask_.connections import OutOfStepError, Timeout
from emberboost.runtime.collective import Collective

ROW_WORDS = 1 << 16  # Longer arrays go in several turns.
LINE = 16  # Words of a worker's header. Processors fetch cache lines in pairs.
N_BARRIERS, N_WORDS = range(2)  # In a header: the barriers that it has reached, and the size of its numbers.
SPINS_BEFORE_YIELD = 200
SPINS_BEFORE_SLEEP = 4000  # A millisecond or two.
LONGEST_SLEEP = 0.02


class SharedMemory:
    def __init__(self, memory: mmap.mmap, rank: int, addresses: Sequence[str], timeout: Timeout) -> None:
        words, n_workers = np.frombuffer(memory, np.int64), len(addresses)
        self._headers, rows = words[: n_workers * LINE], words[n_workers * LINE :].reshape(n_workers + 1, ROW_WORDS)
        self._rows, self._total = rows[:-1], rows[-1]
        self._rank, self._addresses, self._timeout = rank, addresses, timeout
        self._n_barriers = 0

    @classmethod
    def open(cls, collective: Collective, addresses: Sequence[str], timeout: Timeout) -> SharedMemory | None:
        """None unless every worker can map the first one's memory: on Linux, as one user, in one container.

        The memory has no name in any folder, so it goes with the last worker, however that ends.
        """
        n_bytes = 8 * (collective.n_workers * LINE + (collective.n_workers + 1) * ROW_WORDS)
        name, handle, memory = f"emberboost-{secrets.token_hex(16)}", -1, None
        try:
            if collective.rank == 0 and sys.platform == "linux":
                with suppress(OSError, AttributeError):
                    os.ftruncate(handle := os.memfd_create(name), n_bytes)
            name, path = collective.gather((name, f"/proc/{os.getpid()}/fd/{handle}"))[0]
            with suppress(OSError, ValueError):
                if name in os.readlink(path):  # On another machine the path is some other file, or none.
                    with open(path, "r+b") as file:
                        memory = mmap.mmap(file.fileno(), n_bytes)
            is_shared = all(collective.gather(memory is not None))
        finally:
            if handle >= 0:
                os.close(handle)
        return cls(memory, collective.rank, addresses, timeout) if memory is not None and is_shared else None

    def all_reduce(self, values: np.ndarray) -> None:
        n_workers, rank = len(self._rows), self._rank
        for first in range(0, values.size, ROW_WORDS):
            own = values[first : first + ROW_WORDS]
            self._rows[rank, : own.size], self._headers[rank * LINE + N_WORDS] = own, values.size
            self._barrier()
            if not _add_rows(self._headers, self._rows, self._total, own.size, rank, n_workers):
                raise OutOfStepError
            self._barrier()
            own[:] = self._total[: own.size]  # Nobody writes it again before all have reached the next barrier.

    def _barrier(self) -> None:
        self._n_barriers += 1
        since, spins = time.monotonic(), SPINS_BEFORE_SLEEP
        while (late := _wait(self._headers, self._rank, self._n_barriers, spins)) >= 0:
            self._timeout.check(self._addresses[late], since)  # The client calls the fit off if a worker has died.
            time.sleep(min((time.monotonic() - since) / 32, LONGEST_SLEEP))
            spins = 1


@jit
def _wait(headers: Any, rank: int, n_barriers: int, most_spins: int) -> int:
    """Say that this worker has reached the barrier. Return -1 once all have, or else the rank of one that has not."""
    atomic_write(headers, rank * LINE + N_BARRIERS, n_barriers)
    spins = 0
    for other in range(len(headers) // LINE):
        while atomic_read(headers, other * LINE + N_BARRIERS) < n_barriers:
            spins += 1
            if spins > most_spins:
                return other
            if spins < SPINS_BEFORE_YIELD:
                relax()
            else:
                yield_core()
    return -1


@jit
def _add_rows(headers: Any, rows: Any, total: Any, n_words: int, rank: int, n_workers: int) -> bool:
    """Sum this worker's stretch of the rows. False if the workers brought different amounts."""
    start, stop = n_words * rank // n_workers, n_words * (rank + 1) // n_workers
    for word in range(start, stop):
        total[word] = 0
    for other in range(n_workers):
        if headers[other * LINE + N_WORDS] != headers[rank * LINE + N_WORDS]:
            return False
        for word in range(start, stop):
            total[word] += rows[other, word]
    return True
