"""Memory that the workers of one machine share, to add up their sums without a system call."""

from __future__ import annotations

import ctypes
import mmap
import os
import secrets
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from emberboost.base.errors import LightGBMError
from emberboost.compiler import debugging
from emberboost.compiler.jit import jit
from emberboost.dask_.connections import OutOfStepError, Timeout
from emberboost.runtime.collective import Collective
from emberboost.runtime.peers import HAS_FAILED, ROW_WORDS, Peers, all_reduce
from emberboost.runtime.thread_pool import LINE

LONGEST_SLEEP = 0.02
_JOB = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_all_reduce = jit(all_reduce)


class SharedMemory:
    def __init__(self, memory: mmap.mmap, rank: int, addresses: Sequence[str], timeout: Timeout) -> None:
        headers, rows = np.split(np.frombuffer(memory, np.int64), [len(addresses) * LINE])
        self._header, self._addresses, self._timeout = headers[rank * LINE :], addresses, timeout
        self._since = 0.0
        self._error: Exception = OutOfStepError()
        self._job = _JOB(self._sleep)
        self.peers = Peers(rank, len(addresses), headers, rows, ctypes.cast(self._job, ctypes.c_void_p).value or 0)

    @classmethod
    def open(cls, collective: Collective, addresses: Sequence[str], timeout: Timeout) -> SharedMemory | None:
        """None unless every worker can map the first one's memory: on Linux, as one user, in one container.

        The memory has no name in any folder, so it goes with the last worker, however that ends.
        """
        n_bytes = 8 * (collective.n_workers * LINE + (collective.n_workers + 1) * ROW_WORDS)
        name, handle, memory = f"emberboost-{secrets.token_hex(16)}", -1, None
        try:
            if collective.rank == 0 and sys.platform == "linux" and not debugging.INTERPRETS:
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
        _all_reduce(self.peers, values)
        self.check()

    def check(self) -> None:
        if self._header[HAS_FAILED]:
            raise self._error

    def _sleep(self, _: object, late: int, n_earlier_calls: int) -> None:
        """Compiled code calls this, and so it cannot raise."""
        if not n_earlier_calls:
            self._since = time.monotonic()
        try:
            self._timeout.check(self._addresses[late], self._since)  # The client calls the fit off if a worker died.
        except LightGBMError as error:
            self._error, self._header[HAS_FAILED] = error, 1
        time.sleep(min((time.monotonic() - self._since) / 32, LONGEST_SLEEP))
