"""Compressed rows of feature values on a back end, for the few columns that some trees read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from emberboost.binning.sparse.value_kernels import spread_row
from emberboost.data.table import SparseTable
from emberboost.runtime.backend import Backend, Buffer


class SparseValues(NamedTuple):
    n_rows: int
    starts: Buffer
    columns: Buffer
    values: Buffer

    @classmethod
    def upload(cls, backend: Backend, table: SparseTable) -> SparseValues:
        arrays = (
            table.starts,
            table.features.astype(np.int32, copy=False),
            table.values.astype(table.dtype, copy=False),
        )
        return cls(table.n_rows, *(backend.upload(np.asarray(array)) for array in arrays))

    def spread(self, backend: Backend, slots: Buffer, width: int, absent: float = 0.0) -> Buffer:
        """Return the wanted columns as [row, slot]."""
        dense = absent_cells(backend, self.n_rows * width, self.values.dtype, absent)
        cost = self.values.size // max(self.n_rows, 1)
        backend.map(spread_row, self.n_rows, *self[1:], slots, dense, width, False, absent, cost=cost)
        return dense


def absent_cells(backend: Backend, size: int, dtype: DTypeLike, absent: float) -> Buffer:
    return backend.upload(np.full(size, absent, dtype)) if absent else backend.zeros(size, dtype)


def slots_of(backend: Backend, wanted: np.ndarray, n_columns: int) -> Buffer:
    slots = np.full(n_columns, -1, np.int32)
    slots[wanted] = np.arange(len(wanted))
    return backend.upload(slots)
