"""A worker's side of the client's calls. They come through `Client.run`, and so take no slot of Dask's thread pool.

As tasks, the shards of two fits could each hold the slots that the other waits for, and Dask would run a dead
worker's task again, alone.
"""

from __future__ import annotations

import asyncio
import pickle
import threading
import traceback
from concurrent.futures import Future
from typing import Any

import cloudpickle
from distributed.comm import connect
from distributed.core import Status

from emberboost.base import log
from emberboost.base.errors import LightGBMError
from emberboost.dask_.allreduce import Butterfly, partners
from emberboost.dask_.connections import Connection, Timeout, WorkerLostError, link_over

SECONDS_BETWEEN_CHECKS = 2.0

_hosts: dict[tuple[str, str], Host] = {}  # By the attempt's token and the worker: several may share a process.


async def serve(token: str, step: str, arguments: bytes, dask_worker: Any) -> bytes:
    """Return (None, the result) or (an error, its traceback), pickled. Raising would have Dask log the arguments."""
    key = token, dask_worker.address
    try:
        result = None
        if step == "open":
            _hosts[key] = Host(token, dask_worker, *pickle.loads(arguments))
        elif key not in _hosts:
            raise WorkerLostError(f"Worker {dask_worker.address} no longer holds its rows.")
        elif step == "link":
            await _hosts[key].link()
        elif step == "close":
            _hosts[key].close()
        else:
            result = await _hosts[key].work(step, arguments)
        return cloudpickle.dumps((None, result))
    except Exception as error:  # noqa: BLE001 - the client raises it
        return cloudpickle.dumps((_portable(error), "".join(traceback.format_exception(error))))


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:  # noqa: BLE001 - a user's exception may fail in any way
        return LightGBMError(f"{type(error).__name__}: {error}")
    return error


class Host:
    """One attempt at a fit, on one worker. It lives on the event loop."""

    def __init__(self, token: str, worker: Any, addresses: list[str], keys: list[list[Any]], seconds: float) -> None:
        """`keys` are those of this worker's pieces of each set."""
        try:
            self._pieces = [[worker.data[key] for key in own] for own in keys]
        except KeyError:
            raise WorkerLostError(f"Worker {worker.address} no longer holds its rows.") from None
        self._token, self._worker, self._addresses = token, worker, addresses
        self._keys = [key for own in keys for key in own]
        self._rank = addresses.index(worker.address)
        self._patience = Timeout(seconds)
        self._links: dict[int, Connection] = {}
        self._shard: Any = None
        self._closed = asyncio.Event()
        worker.handlers[token] = self._accept
        self._close_if_orphaned()

    def _close_if_orphaned(self) -> None:
        """Dask drops the pieces when their client goes away."""
        if self._worker.status != Status.closed and any(key in self._worker.data for key in self._keys):
            self._timer = asyncio.get_running_loop().call_later(SECONDS_BETWEEN_CHECKS, self._close_if_orphaned)
        else:
            self.close()

    async def link(self) -> None:
        """Connect to the partners of lower rank, on their own Dask ports. The others connect to this worker."""
        for rank in partners(self._rank, len(self._addresses)):
            if rank < self._rank:
                address = self._addresses[rank]
                try:
                    comm = await connect(address, **self._worker.connection_args)
                    await comm.write({"op": self._token, "rank": self._rank})
                    if await comm.read() != "linked" or self._closed.is_set():
                        comm.abort()
                        raise ConnectionRefusedError("the fit has ended there")
                except OSError as error:
                    raise WorkerLostError(f"Worker {self._worker.address} cannot reach {address}: {error}.") from error
                self._links[rank] = link_over(comm, address, self._patience)

    async def _accept(self, comm: Any, rank: int) -> Any:
        await comm.write("linked")
        self._links[rank] = link_over(comm, self._addresses[rank], self._patience)
        await self._closed.wait()  # Dask would read from the connection again once this returned.
        comm.abort()
        return Status.dont_reply

    async def work(self, step: str, arguments: bytes) -> tuple[Any, list[tuple[str, str]]]:
        """Run a method of the Shard on a thread. Return its result and what it logged."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                with log.captured() as messages:
                    outcome.set_result((self._call(step, pickle.loads(arguments)), messages))
            except BaseException as error:  # noqa: BLE001 - a user's function may raise SystemExit
                outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        threading.Thread(target=run, name="emberboost-shard", daemon=True).start()
        return await asyncio.wrap_future(outcome)

    def _call(self, step: str, arguments: tuple[Any, ...]) -> Any:
        if (shard := self._shard) is None:
            from emberboost.dask_.shard import Shard

            collective = Butterfly(self._rank, len(self._addresses), self._links)
            shard = self._shard = Shard(self._pieces, collective, self._worker.state.nthreads, self._patience)
        return getattr(shard, step)(*arguments)

    def close(self) -> None:
        _hosts.pop((self._token, self._worker.address), None)
        self._worker.handlers.pop(self._token, None)
        self._timer.cancel()
        self._patience.is_over.set()
        self._closed.set()
        for link in self._links.values():
            link.comm.abort()
        self._shard, self._pieces = None, []
