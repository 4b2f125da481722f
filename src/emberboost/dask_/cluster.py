"""Waiting for Dask's futures, without ever waiting for what cannot come."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Collection
from time import monotonic
from typing import Any

from emberboost.base.errors import InputError, LightGBMError
from emberboost.dask_.connections import WorkerLostError

SECONDS_BETWEEN_CHECKS = 1.0


def find_client(client: Any) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise LightGBMError("Training on Dask needs the distributed package. Install emberboost[dask].") from error
    if client is None:
        try:
            return distributed.get_client()
        except ValueError:
            raise InputError(
                "There is no Dask client. Start one, as in distributed.Client(), or pass client=."
            ) from None
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}.")
    return client


class Cluster:
    def __init__(self, client: Any, minutes: float) -> None:
        self.client = find_client(client)
        if self.client.asynchronous:
            raise InputError("Training blocks, so it cannot run on an asynchronous Client. Use an ordinary one.")
        self.seconds = 60 * minutes  # To wait for a worker that is alive, or for the first to start.
        self.has_lost_a_worker = False

    def wait(self, futures: list[Any], workers: Collection[str] = ()) -> None:
        """Return once all are in memory, or raise the error of one. `workers` must stay in the cluster meanwhile."""
        import dask
        from distributed import wait

        grace = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        since = monotonic()
        while pending := [future for future in futures if future.status != "finished"]:
            for future in pending:
                if future.status == "error":
                    future.result()
                if future.status == "cancelled":
                    raise LightGBMError(
                        "A partition was cancelled, or lost with its worker, and Dask cannot compute it again. Load "
                        "the data by tasks instead of scattering it, or replicate it."
                    )
            try:
                wait(pending, SECONDS_BETWEEN_CHECKS)
            except concurrent.futures.CancelledError:
                continue
            except TimeoutError:
                is_starting = not self.require(workers) and not self.has_lost_a_worker
                if not self.client.run_on_scheduler(_lacks_a_worker, [future.key for future in pending]):
                    since = monotonic()
                elif monotonic() - since > (self.seconds if is_starting else grace):
                    raise LightGBMError(
                        f"For {monotonic() - since:.0f} s no worker could compute a partition: the cluster has none, "
                        "or those that the data is restricted to are lost or paused for lack of memory."
                    ) from None

    def gather(self, futures: list[Any]) -> list[Any]:
        self.wait(futures)
        return list(self.client.gather(futures))

    def require(self, workers: Collection[str]) -> Collection[str]:
        """Return all the workers in the cluster, which must include these."""
        if self.client.status != "running":
            raise LightGBMError("The Dask client was closed, or lost its scheduler, in the middle of the fit.")
        present: Collection[str] = self.client.nthreads()
        for address in workers:
            if address not in present:
                raise WorkerLostError(f"Worker {address} left the cluster.")
        return present


def _lacks_a_worker(keys: list[Any], dask_scheduler: Any) -> bool:
    """Whether one of these tasks waits for one that no worker can run."""
    unseen = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    seen = set(unseen)
    while unseen:
        task = unseen.pop()
        if task.state == "no-worker":
            return True
        unseen += (awaited := set(task.waiting_on or ()) - seen)
        seen |= awaited
    return not dask_scheduler.workers
