"""One attempt at a fit, as the client steers it: calls to a fixed group of workers."""

from __future__ import annotations

import asyncio
import concurrent.futures
import pickle
import uuid
from collections.abc import Mapping
from typing import Any

from emberboost.dask_ import worker
from emberboost.dask_.cluster import SECONDS_BETWEEN_CHECKS, Cluster
from emberboost.dask_.connections import WorkerLostError
from emberboost.dask_.serialization import dumps

SECONDS_TO_CLOSE = 2.0


class Attempt:
    def __init__(self, cluster: Cluster, pieces: Mapping[str, list[list[Any]]]) -> None:
        """`pieces` are futures, by worker and set. The workers keep their rows for as long as these are held."""
        self._cluster, self._pieces = cluster, pieces
        self._token = f"emberboost-{uuid.uuid4().hex}"
        self._reservations: list[Any] = []

    def open(self) -> None:
        addresses, client = list(self._pieces), self._cluster.client
        keys = {address: [[piece.key for piece in pieces] for pieces in own] for address, own in self._pieces.items()}
        self._call_each("open", {address: dumps((addresses, keys[address], self._cluster.seconds)) for address in keys})
        self._reservations = [
            client.submit(worker.reserve, self._token, workers=[address], priority=1 << 30, pure=False)
            for address in addresses
        ]
        self.call("connect")

    def call(self, step: str, *arguments: Any) -> list[Any]:
        """Run a step on every worker, and return their results by rank. The first to fail decides the error."""
        return self._call_each(step, dict.fromkeys(self._pieces, dumps(arguments)))

    def close(self) -> None:
        """End it on the workers that are left. One that misses this notices when its pieces are dropped."""
        if self._cluster.client.status == "running":
            present = self._cluster.client.nthreads()
            calls = [self._send("close", address, b"") for address in self._pieces if address in present]
            for call in concurrent.futures.wait(calls, SECONDS_TO_CLOSE).not_done:
                call.cancel()
        self._pieces, self._reservations = {}, []

    def _call_each(self, step: str, arguments: Mapping[str, bytes]) -> list[Any]:
        calls = {self._send(step, address, own): address for address, own in arguments.items()}
        results, pending = {}, set(calls)
        try:
            while pending:
                done, pending = concurrent.futures.wait(pending, SECONDS_BETWEEN_CHECKS, "FIRST_COMPLETED")
                if not done:
                    self._cluster.require(arguments)
                for call in done:
                    try:
                        error, results[calls[call]] = pickle.loads(call.result()[calls[call]])
                    except OSError as broken:
                        raise WorkerLostError(f"Worker {calls[call]} stopped answering.") from broken
                    if error is not None:
                        raise error from RuntimeError(f"On worker {calls[call]}:\n{results[calls[call]]}")
        finally:
            for call in pending:
                call.cancel()
        return [results[address] for address in arguments]

    def _send(self, step: str, address: str, arguments: bytes) -> concurrent.futures.Future[Any]:
        client = self._cluster.client

        async def send() -> Any:
            return await client.run(worker.serve, self._token, step, arguments, workers=[address])

        return asyncio.run_coroutine_threadsafe(send(), client.loop.asyncio_loop)
