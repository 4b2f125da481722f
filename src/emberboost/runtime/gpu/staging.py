"""Copy pageable memory to a CuPy device through pinned buffers on many threads.

The driver's own staging uses one thread, at a quarter of the speed.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from emberboost.runtime.backend import Fill
from emberboost.runtime.gpu.runtime import STAGE_BYTES
from emberboost.runtime.threads import available_cores, start_on_thread

MAX_THREADS = 8


class Write(NamedTuple):
    address: int  # On the device.
    n_bytes: int
    fill: Fill

    @classmethod
    def of(cls, address: int, source: np.ndarray) -> Write:
        return cls(address, source.size, lambda start, piece: np.copyto(piece, source[start : start + piece.size]))


class Stager:
    def __init__(self, cupy: Any, index: int, queue: Any) -> None:
        """`queue` is the stream on which the copied memory is used."""
        self._cupy, self._index, self._queue = cupy, index, queue
        self._copies = cupy.cuda.Stream(non_blocking=True)
        self._idle: list[_Stage] = []

    def send(self, writes: list[Write]) -> Generator[None, None, None]:
        """Copy bytes to device addresses, and yield for each write once work that is queued next will see it."""
        pieces = deque(
            (number, write, start)
            for number, write in enumerate(writes)
            for start in range(0, write.n_bytes, STAGE_BYTES)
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

    @contextmanager
    def sending(self, write: Write, n_first: int) -> Iterator[None]:
        """Work that is queued inside the block sees the first bytes, and later work all."""
        address, n_bytes, fill = write
        rest = Write(address + n_first, n_bytes - n_first, lambda start, piece: fill(n_first + start, piece))
        with closing(self.send([Write(address, n_first, fill), rest])) as arrivals:
            next(arrivals)
            yield
            next(arrivals)

    def _order(self, earlier: Any, later: Any) -> None:
        with self._cupy.cuda.Device(self._index):
            later.wait_event(earlier.record())

    def _send_pieces(self, pieces: deque[tuple[int, Write, int]], news: SimpleQueue[Any]) -> None:
        with self._cupy.cuda.Device(self._index):
            try:
                stage = self._idle.pop()
            except IndexError:
                stage = _Stage(self._cupy, self._copies)
            for number, write, start in _drained(pieces):
                stage.send(write, start)
                news.put(number)
            self._idle.append(stage)


def _drained(shared: deque[Any]) -> Iterator[Any]:
    with suppress(IndexError):
        while True:
            yield shared.popleft()


class _Stage:
    """Two pinned buffers: one is filled while the other is sent."""

    def __init__(self, cupy: Any, stream: Any) -> None:
        self._api, self._stream = cupy.cuda.runtime, stream
        pinned = [np.frombuffer(cupy.cuda.alloc_pinned_memory(STAGE_BYTES), np.uint8, STAGE_BYTES) for _ in range(2)]
        self._halves = [(half, half.ctypes.data, cupy.cuda.Event(disable_timing=True)) for half in pinned]

    def send(self, write: Write, start: int) -> None:
        self._halves.reverse()
        pinned, address, sent = self._halves[0]
        piece = pinned[: min(write.n_bytes - start, STAGE_BYTES)]
        sent.synchronize()
        write.fill(start, piece)
        self._api.memcpyAsync(write.address + start, address, piece.size, self._api.memcpyDefault, self._stream.ptr)
        sent.record(self._stream)
