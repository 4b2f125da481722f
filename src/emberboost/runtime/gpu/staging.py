"""Copy pageable memory to a CuPy device through pinned buffers on many threads.

The driver's own staging uses one thread, at a quarter of the speed.
"""

from __future__ import annotations

import ctypes
from collections import Counter, deque
from collections.abc import Generator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from emberboost.runtime.threads import available_cores, start_on_thread

STAGE_BYTES = 4 << 20
MAX_THREADS = 8


class Stager:
    def __init__(self, cupy: Any, index: int, queue: Any) -> None:
        """`queue` is the stream on which the copied memory is used."""
        self._cupy, self._index, self._queue = cupy, index, queue
        self._copies = cupy.cuda.Stream(non_blocking=True)
        self._idle: list[_Stage] = []

    def send(self, writes: list[tuple[int, np.ndarray]]) -> Generator[None, None, None]:
        """Copy bytes to device addresses, and yield for each write once work that is queued next will see it."""
        pieces = deque(
            (number, address + start, source.ctypes.data + start, min(STAGE_BYTES, source.size - start))
            for number, (address, source) in enumerate(writes)
            for start in range(0, source.size, STAGE_BYTES)
        )
        n_unsent = Counter(piece[0] for piece in pieces)
        news: SimpleQueue[int | BaseException | None] = SimpleQueue()  # A sent piece's write, or how a thread ended.
        n_running = min(available_cores(), MAX_THREADS, len(pieces))
        self._order(self._queue, self._copies)  # Queued work may still use this memory.
        for _ in range(n_running):
            start_on_thread(lambda: self._send_pieces(pieces, news), news.put)
        try:
            for number in range(len(writes)):
                while n_unsent[number]:
                    item = news.get()
                    if isinstance(item, int):
                        n_unsent[item] -= 1
                        continue
                    n_running -= 1
                    if item is not None:
                        raise item
                self._order(self._copies, self._queue)
                yield
        finally:
            pieces.clear()
            while n_running:  # They read the sources, which the caller may free.
                n_running -= not isinstance(news.get(), int)
            self._order(self._copies, self._queue)

    def _order(self, earlier: Any, later: Any) -> None:
        with self._cupy.cuda.Device(self._index):
            later.wait_event(earlier.record())

    def _send_pieces(self, pieces: deque[tuple[int, int, int, int]], news: SimpleQueue[Any]) -> None:
        with self._cupy.cuda.Device(self._index):
            try:
                stage = self._idle.pop()
            except IndexError:
                stage = _Stage(self._cupy, self._copies)
            with suppress(IndexError):
                while True:
                    number, *piece = pieces.popleft()
                    stage.send(*piece)
                    news.put(number)
            self._idle.append(stage)


class _Stage:
    """Two pinned buffers: one is filled while the other is sent."""

    def __init__(self, cupy: Any, stream: Any) -> None:
        self._api, self._stream = cupy.cuda.runtime, stream
        self._halves = [
            (cupy.cuda.alloc_pinned_memory(STAGE_BYTES), cupy.cuda.Event(disable_timing=True)) for _ in range(2)
        ]

    def send(self, target: int, source: int, n_bytes: int) -> None:
        self._halves.reverse()
        pinned, sent = self._halves[0]
        sent.synchronize()
        ctypes.memmove(pinned.ptr, source, n_bytes)
        self._api.memcpyAsync(target, pinned.ptr, n_bytes, self._api.memcpyDefault, self._stream.ptr)
        sent.record(self._stream)
