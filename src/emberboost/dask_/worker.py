"""A worker's side of the client's calls. They come through `Client.run`, and so take no slot of Dask's thread pool.

As tasks, the workers of two fits could each hold the slots that the other waits for, and Dask would run a dead
worker's task again, alone.
"""

from __future__ import annotations

import asyncio
import pickle
import threading
import traceback
from concurrent.futures import Future
from typing import Any

from emberboost.base import log
from emberboost.base.errors import LightGBMError
from emberboost.dask_.allreduce import DaskCollective, partners
from emberboost.dask_.connections import Connection, Timeout, WorkerLostError, connection_over
from emberboost.dask_.shared_memory import SharedMemory
from emberboost.dask_.worker_fit import WorkerFit

SECONDS_BETWEEN_CHECKS = 2.0

_parts: dict[tuple[str, str], Part] = {}  # By the attempt's token and the worker: several may share a process.


async def serve(token: str, step: str, arguments: bytes, dask_worker: Any) -> bytes:
    """Return (None, the result) or (an error, its traceback), pickled. Raising would have Dask log the arguments."""
    import cloudpickle

    key = token, dask_worker.address
    try:
        result = None
        if step == "open":
            _parts[key] = Part(token, dask_worker, *pickle.loads(arguments))
        elif key not in _parts:
            raise WorkerLostError(f"Worker {dask_worker.address} no longer holds its rows.")
        elif step == "connect":
            await _parts[key].connect()
        elif step == "close":
            _parts[key].close()
        else:
            result = await _parts[key].work(step, arguments)
        return cloudpickle.dumps((None, result))
    except Exception as error:  # noqa: BLE001 - the client raises it
        return cloudpickle.dumps((_portable(error), "".join(traceback.format_exception(error))))


def reserve(token: str) -> None:
    """A task that lasts as long as the attempt, outside Dask's thread pool.

    The scheduler counts only tasks as work. Without one it would retire this worker, or shut the cluster down as idle.
    """
    from distributed import get_worker, secede

    if part := _parts.get((token, get_worker().address)):
        secede()
        part.timeout.is_over.wait()


def _portable(error: Exception) -> Exception:
    import cloudpickle

    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:  # noqa: BLE001 - a user's exception may fail in any way
        return LightGBMError(f"{type(error).__name__}: {error}")
    return error


class Part:
    """One worker's part in an attempt at a fit. It lives on the event loop."""

    def __init__(self, token: str, worker: Any, addresses: list[str], keys: list[list[Any]], seconds: float) -> None:
        """`keys` are those of this worker's pieces of each set."""
        try:
            self._pieces = [[worker.data[key] for key in own] for own in keys]
        except KeyError:
            raise WorkerLostError(f"Worker {worker.address} no longer holds its rows.") from None
        self._token, self._worker, self._addresses = token, worker, addresses
        self._keys = [key for own in keys for key in own]
        self._rank = addresses.index(worker.address)
        self.timeout = Timeout(seconds)
        self._connections: dict[int, Connection] = {}
        self._fit: WorkerFit | None = None
        self._closed = asyncio.Event()
        worker.handlers[token] = self._accept
        self._close_if_orphaned()

    def _close_if_orphaned(self) -> None:
        """Dask drops the pieces when their client goes away."""
        if self._worker.status.name != "closed" and any(key in self._worker.data for key in self._keys):
            self._timer = asyncio.get_running_loop().call_later(SECONDS_BETWEEN_CHECKS, self._close_if_orphaned)
        else:
            self.close()

    async def connect(self) -> None:
        """Connect to the partners of lower rank, on their own Dask ports. The others connect to this worker."""
        from distributed.comm import connect

        for rank in partners(self._rank, len(self._addresses)):
            if rank < self._rank:
                address = self._addresses[rank]
                try:
                    comm = await connect(address, **self._worker.connection_args)
                    await comm.write({"op": self._token, "rank": self._rank})
                    if await comm.read() != "connected" or self._closed.is_set():
                        comm.abort()
                        raise ConnectionRefusedError("the fit has ended there")
                except OSError as error:
                    raise WorkerLostError(f"Worker {self._worker.address} cannot reach {address}: {error}.") from error
                self._connections[rank] = connection_over(comm, address, self.timeout)

    async def _accept(self, comm: Any, rank: int) -> Any:
        from distributed.core import Status

        await comm.write("connected")
        self._connections[rank] = connection_over(comm, self._addresses[rank], self.timeout)
        await self._closed.wait()  # Dask would read from the connection again once this returned.
        comm.abort()
        return Status.dont_reply

    async def work(self, step: str, arguments: bytes) -> tuple[Any, list[tuple[str, str]]]:
        """Run a method of the WorkerFit on a thread. Return its result and what it logged."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                with log.captured() as messages:
                    outcome.set_result((self._call(step, pickle.loads(arguments)), messages))
            except BaseException as error:  # noqa: BLE001 - a user's function may raise SystemExit
                outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        threading.Thread(target=run, name="emberboost-fit", daemon=True).start()
        return await asyncio.wrap_future(outcome)

    def _call(self, step: str, arguments: tuple[Any, ...]) -> Any:
        if (fit := self._fit) is None:
            collective = DaskCollective(self._rank, len(self._addresses), self._connections)
            if collective.n_workers > 1:
                collective.shared_memory = SharedMemory.open(collective, self._addresses, self.timeout)
            fit = self._fit = WorkerFit(self._pieces, collective, self._worker.state.nthreads, self.timeout)
        return getattr(fit, step)(*arguments)

    def close(self) -> None:
        _parts.pop((self._token, self._worker.address), None)
        self._worker.handlers.pop(self._token, None)
        self._timer.cancel()
        self.timeout.is_over.set()
        self._closed.set()
        for connection in self._connections.values():
            connection.comm.abort()
        self._fit, self._pieces = None, []
