"""Copy pageable memory to a CuPy device through pinned buffers on many threads.

The driver's own staging uses one thread, at a quarter of the speed.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from emberboost.formulas.language import Array, i64, kernel, u8
from emberboost.runtime.backend import Fill
from emberboost.runtime.cpu import WAKE_COST, CpuBackend
from emberboost.runtime.gpu.runtime import STAGE_BYTES
from emberboost.runtime.threads import available_cores, start_on_thread

MAX_THREADS = 8  # More only wait for the GIL.
PIECES_PER_NEW_STAGE = 5  # Pinning a stage's memory takes as long as filling it this many times.
STREAMED_BYTES = 8 << 20  # Of the pieces that all threads fill together.
BLOCK_BYTES = 64 << 10


@kernel
def copy_block(block: i64, source: Array[u8], target: Array[u8], n_bytes: i64) -> None:
    for i in range(block * BLOCK_BYTES, min((block + 1) * BLOCK_BYTES, n_bytes)):
        target[i] = source[i]


def copy_on_threads(target: np.ndarray, source: np.ndarray) -> None:
    """Between flat uint8 arrays. The pool's threads wait in compiled code, so they never queue for the GIL."""
    cpu = CpuBackend(min(available_cores(), MAX_THREADS))
    cpu.map(copy_block, -(-source.size // BLOCK_BYTES), source, target, source.size, cost=WAKE_COST)


class Write(NamedTuple):
    address: int  # On the device.
    n_bytes: int
    fill: Fill
    unit: int = 1  # Bytes that one piece should not split.

    def piece_bytes(self, room: int) -> int:
        return room // self.unit * self.unit or room

    @classmethod
    def of(cls, address: int, source: np.ndarray, copy: Callable[..., None] = np.copyto) -> Write:
        return cls(address, source.size, lambda start, piece: copy(piece, source[start : start + piece.size]))


class Stager:
    def __init__(self, cupy: Any, index: int, queue: Any) -> None:
        """`queue` is the stream on which the copied memory is used."""
        self._cupy, self._index, self._queue = cupy, index, queue
        self._copies = cupy.cuda.Stream(non_blocking=True)
        self._idle: dict[int, list[_Stage]] = defaultdict(list)  # By the size of their buffers.

    def send(self, writes: list[Write]) -> Generator[None, None, None]:
        """Copy bytes to device addresses, and yield for each write once work that is queued next will see it."""
        pieces = deque(
            (number, write, start)
            for number, write in enumerate(writes)
            for start in range(0, write.n_bytes, write.piece_bytes(STAGE_BYTES))
        )
        n_unsent = Counter(piece[0] for piece in pieces)
        news: SimpleQueue[int | BaseException | None] = SimpleQueue()  # A sent piece's write, or how a thread ended.
        n_repaid = max(len(self._idle[STAGE_BYTES]), -(-len(pieces) // PIECES_PER_NEW_STAGE))
        n_running = min(available_cores(), MAX_THREADS, len(pieces), n_repaid)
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

    def stream(self, writes: list[tuple[int, np.ndarray]]) -> Generator[None, None, None]:
        """As `send`, but steered by the calling thread alone. That fills the bus, at the cost of a compile."""
        self._order(self._queue, self._copies)
        for address, source in writes:
            try:
                with self._stage(STREAMED_BYTES, 3) as stage:
                    for start in range(0, source.size, STREAMED_BYTES):
                        stage.send(Write.of(address, source, copy_on_threads), start)
            finally:
                self._order(self._copies, self._queue)
            yield

    @contextmanager
    def sending(self, write: Write, n_first: int) -> Iterator[None]:
        """Work that is queued inside the block sees the first bytes, and later work all."""
        address, n_bytes, fill, unit = write
        rest = Write(address + n_first, n_bytes - n_first, lambda start, piece: fill(n_first + start, piece), unit)
        with closing(self.send([write._replace(n_bytes=n_first), rest])) as arrivals:
            next(arrivals)
            yield
            next(arrivals)

    def _order(self, earlier: Any, later: Any) -> None:
        with self._cupy.cuda.Device(self._index):
            later.wait_event(earlier.record())

    def _send_pieces(self, pieces: deque[tuple[int, Write, int]], news: SimpleQueue[Any]) -> None:
        with self._stage(STAGE_BYTES, 2) as stage:
            for number, write, start in _drained(pieces):
                stage.send(write, start)
                news.put(number)

    @contextmanager
    def _stage(self, n_bytes: int, n_buffers: int) -> Iterator[_Stage]:
        with self._cupy.cuda.Device(self._index):
            try:
                stage = self._idle[n_bytes].pop()
            except IndexError:
                stage = _Stage(self._cupy, self._copies, n_bytes, n_buffers)
            yield stage
            self._idle[n_bytes].append(stage)


def _drained(shared: deque[Any]) -> Iterator[Any]:
    with suppress(IndexError):
        while True:
            yield shared.popleft()


class _Stage:
    """A ring of pinned buffers: one is filled while the others are sent."""

    def __init__(self, cupy: Any, stream: Any, n_bytes: int, n_buffers: int) -> None:
        self._api, self._stream = cupy.cuda.runtime, stream
        pinned = [np.frombuffer(cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes) for _ in range(n_buffers)]
        self._ring = deque((each, each.ctypes.data, cupy.cuda.Event(disable_timing=True)) for each in pinned)

    def send(self, write: Write, start: int) -> None:
        self._ring.rotate()
        pinned, address, sent = self._ring[0]
        piece = pinned[: min(write.n_bytes - start, write.piece_bytes(len(pinned)))]
        sent.synchronize()
        write.fill(start, piece)
        self._api.memcpyAsync(write.address + start, address, piece.size, self._api.memcpyDefault, self._stream.ptr)
        sent.record(self._stream)
