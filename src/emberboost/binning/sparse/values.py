"""Compressed rows of feature values on a back end, for the few columns that some trees read."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from emberboost.data.table import SparseTable
from emberboost.formulas.language import Array, Real, Struct, f64, i32, i64, kernel, u32
from emberboost.runtime.backend import Backend, Buffer


class SparseValues(Struct):
    n_rows: i64
    starts: Array[i64]
    columns: Array[i32]
    values: Array[Real]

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
        backend.map(spread_row, self.n_rows, self, slots, dense, width, False, absent, cost=cost)
        return dense


@kernel
def spread_row(
    row: i64, rows: SparseValues, slots: Array[i32], dense: Array[Real], row_stride: i64, erases: bool, absent: f64
) -> None:
    """Write a row's values to their columns' slots, or make those `absent` again. An unwanted column's slot is -1."""
    for at in range(rows.starts[row], rows.starts[row + 1]):
        slot = slots[u32(rows.columns[at])]
        if slot >= 0:
            dense[row * row_stride + slot] = absent if erases else f64(rows.values[at])


def absent_cells(backend: Backend, size: int, dtype: DTypeLike, absent: float) -> Buffer:
    return backend.upload(np.full(size, absent, dtype)) if absent else backend.zeros(size, dtype)


def slots_of(backend: Backend, wanted: np.ndarray, n_columns: int) -> Buffer:
    slots = np.full(n_columns, -1, np.int32)
    slots[wanted] = np.arange(len(wanted))
    return backend.upload(slots)
