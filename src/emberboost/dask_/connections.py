"""A connection that Dask made between two workers, used from the thread that trains."""

from __future__ import annotations

import asyncio
import concurrent.futures
import selectors
import ssl
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from emberboost.base.errors import LightGBMError

SECONDS_BETWEEN_CHECKS = 0.2
HEADER_BYTES = 8  # The length of what follows.
MOST_BYTES_JOINED = 1 << 19  # Copying this much behind the header is cheaper than a second packet.
MOST_BYTES_AT_ONCE = 1 << 24  # OpenSSL takes an int.


class WorkerLostError(LightGBMError):
    """A worker died, left or cannot be reached. The fit can go on without it."""


class OutOfStepError(LightGBMError):
    def __str__(self) -> str:
        return "The workers are out of step. Install the same version of Emberboost on all of them."


@dataclass
class Timeout:
    seconds: float
    is_over: threading.Event = field(default_factory=threading.Event)  # Set when the fit is called off.

    def check(self, peer: str = "", since: float = np.inf) -> None:
        if self.is_over.is_set():
            raise WorkerLostError("A worker gave up its part of the fit.")
        if monotonic() - since > self.seconds:
            raise LightGBMError(
                f"Worker {peer} sent nothing for {self.seconds / 60:g} minutes. Look at its log, or raise time_out."
            )


class Scratch:
    """Memory to use again: fresh pages for a histogram cost more than sending it."""

    def __init__(self) -> None:
        self._kept = np.empty(HEADER_BYTES + MOST_BYTES_JOINED, np.uint8)

    def take(self, n_bytes: int) -> np.ndarray:
        return self._kept[:n_bytes] if n_bytes <= self._kept.size else np.empty(n_bytes, np.uint8)


class Connection(ABC):
    def __init__(self, comm: Any, peer: str, timeout: Timeout) -> None:
        """Call this on the worker's event loop."""
        self.comm, self._peer, self._timeout = comm, peer, timeout
        self.n_bytes_sent = 0

    def swap(self, payload: np.ndarray) -> np.ndarray:
        """Send bytes and return the peer's, which last until the next swap.

        Both happen at once: with full buffers, two senders would wait for each other.
        """
        self.n_bytes_sent += HEADER_BYTES + payload.size
        try:
            return self._swap(payload)
        except (OSError, EOFError, concurrent.futures.CancelledError) as error:
            raise WorkerLostError(f"The connection to worker {self._peer} broke.") from error

    @abstractmethod
    def _swap(self, payload: np.ndarray) -> np.ndarray: ...


def connection_over(comm: Any, peer: str, timeout: Timeout) -> Connection:
    has_socket = hasattr(getattr(comm, "stream", None), "socket")
    return (SocketConnection if has_socket else CommConnection)(comm, peer, timeout)


class CommConnection(Connection):
    """Over any of Dask's transports, by way of the worker's event loop."""

    def __init__(self, comm: Any, peer: str, timeout: Timeout) -> None:
        super().__init__(comm, peer, timeout)
        self._loop = asyncio.get_running_loop()

    def _swap(self, payload: np.ndarray) -> np.ndarray:
        async def both_ways() -> bytes:
            _, message = await asyncio.gather(self.comm.write({"bytes": payload.tobytes()}), self.comm.read())
            return message["bytes"]

        since, reply = monotonic(), asyncio.run_coroutine_threadsafe(both_ways(), self._loop)
        while not concurrent.futures.wait([reply], SECONDS_BETWEEN_CHECKS).done:
            self._timeout.check(self._peer, since)
        return np.frombuffer(reply.result(), np.uint8)


class SocketConnection(Connection):
    """Over TCP or TLS. Once Dask has shaken hands, the event loop stops watching the socket and we use it directly.

    That saves two thread switches and a serialisation, which take several times as long as sending a histogram.
    Neither end may send until both have been made.
    """

    def __init__(self, comm: Any, peer: str, timeout: Timeout) -> None:
        super().__init__(comm, peer, timeout)
        self._socket = comm.stream.socket
        self._outbox, self._inbox = Scratch(), Scratch()
        comm.stream.io_loop.remove_handler(self._socket)
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._key = self._selector.register(self._socket, selectors.EVENT_READ)

    def _swap(self, payload: np.ndarray) -> np.ndarray:
        header = payload.size.to_bytes(HEADER_BYTES, "little")
        unsent = [payload.data, memoryview(header)]  # The last goes first.
        if payload.size <= MOST_BYTES_JOINED:
            unsent = [joined := self._outbox.take(HEADER_BYTES + payload.size).data]
            joined[:HEADER_BYTES], joined[HEADER_BYTES:] = header, payload.data
        received, has_header = self._inbox.take(HEADER_BYTES), False
        room = received.data
        while unsent or room:
            awaited, has_moved = 0, False
            if unsent:
                try:
                    rest = unsent[-1][self._socket.send(unsent[-1][:MOST_BYTES_AT_ONCE]) :]
                    unsent[-1:], has_moved = [rest] if rest else [], True
                except (BlockingIOError, ssl.SSLWantWriteError):
                    awaited |= selectors.EVENT_WRITE
                except ssl.SSLWantReadError:
                    awaited |= selectors.EVENT_READ
            if room:
                try:
                    if not (count := self._socket.recv_into(room[:MOST_BYTES_AT_ONCE])):
                        raise EOFError
                    room, has_moved = room[count:], True
                except (BlockingIOError, ssl.SSLWantReadError):
                    awaited |= selectors.EVENT_READ
                except ssl.SSLWantWriteError:
                    awaited |= selectors.EVENT_WRITE
                if not (room or has_header):
                    received, has_header = self._inbox.take(int.from_bytes(received.data, "little")), True
                    room = received.data
            if not has_moved:
                self._wait(awaited)
        return received

    def _wait(self, events: int) -> None:
        if events != self._key.events:
            self._key = self._selector.modify(self._socket, events)
        since = monotonic()
        while not self._selector.select(SECONDS_BETWEEN_CHECKS):
            self._timeout.check(self._peer, since)
