"""Every worker's rows in one order, for losses and metrics in which each row depends on all others."""

from __future__ import annotations

import numpy as np

from emberboost.base.errors import InputError
from emberboost.numerics.sorting import MAX_ITEMS
from emberboost.runtime import Backend, Buffer, Collective


class AllRows:
    """The rows are in the order of their global ids, so results do not depend on who holds which."""

    def __init__(self, backend: Backend, collective: Collective, n_own: int) -> None:
        self._backend, self._collective = backend, collective
        self.n_rows = collective.total_rows(n_own)
        if self.n_rows > MAX_ITEMS // 2:
            raise InputError(f"Survival is limited to {MAX_ITEMS // 2:,} rows in all, not {self.n_rows:,}.")
        self.own: np.ndarray | slice = slice(None)  # Where this worker's rows lie among all.
        if collective.n_workers > 1:
            own_ids = collective.row_ids(np.arange(n_own))
            ids = np.concatenate(collective.gather(own_ids))
            self._by_id = np.argsort(ids, kind="stable")
            self.own = np.searchsorted(ids[self._by_id], own_ids)
            self._scores = backend.empty(self.n_rows, np.float64)

    def column(self, own: np.ndarray) -> np.ndarray:
        if self._collective.n_workers == 1:
            return own
        joined: np.ndarray = np.concatenate(self._collective.gather(own))[self._by_id]
        return joined

    def weights(self, own: np.ndarray | None, n_own: int) -> np.ndarray:
        return self.column(np.ones(n_own, np.float32) if own is None else own)

    def scores(self, own: Buffer) -> Buffer:
        if self._collective.n_workers == 1:
            return own
        self._backend.write(self._scores, self.column(self._backend.download(own)))
        return self._scores


def time_keys(times: np.ndarray) -> np.ndarray:
    """Integers below 2^31 that order as these float32 times do, none of which is negative."""
    return (times + np.float32(0)).view(np.uint32).astype(np.int64)  # Adding zero drops the sign of -0.
